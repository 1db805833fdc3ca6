//! The variables that all commands share, as the engine's settings.

use std::time::Duration;

use super::nics;
use super::table::Style;
use super::variables::Variables;
use crate::engine::{Length, Settings, Verify};
use crate::error::Result;
use crate::integrity::UserPattern;
use crate::plan::language::MAX_BLOCKS;
use crate::plan::{
    CacheHint, CuMask, ExecutorKind, NicOptions, Timer, Transfer, Tuning, WaveOrder,
};
use crate::system::{Gpu, System, Vendor};

/// By the value of `GFX_TEMPORAL`.
pub(super) const CACHE_HINTS: [CacheHint; 4] =
    [CacheHint::None, CacheHint::Loads, CacheHint::Stores, CacheHint::Both];
/// By the value of `GFX_WAVE_ORDER`.
pub(super) const WAVE_ORDERS: [WaveOrder; 6] = {
    use WaveOrder::*;
    [Uwc, Ucw, Wuc, Wcu, Cuw, Cwu]
};
/// TransferBench counts in floats.
pub(super) const WORD_BYTES: u32 = 4;
pub(super) const MAX_UNROLL: u32 = 32;
pub(super) const MAX_BLOCK_SIZE: u32 = 1024;
/// More iterations than any run lives to see.
const ENDLESS: u64 = 1 << 40;

/// The defaults that a preset may change.
#[derive(Clone, Copy)]
pub(super) struct Defaults {
    pub iterations: i64,
    pub warmups: u32,
    /// `None` goes by the GPU.
    pub unroll: Option<u32>,
    pub forces_single_stream: bool,
    pub ignores_variables: bool,
}

impl Defaults {
    pub(super) const USUAL: Self = Self {
        iterations: 10,
        warmups: 3,
        unroll: None,
        forces_single_stream: false,
        ignores_variables: false,
    };
}

pub(super) struct Options {
    pub settings: Settings,
    /// For executor G. The others take only the offset, the sub-iterations and the timer.
    pub kernel: Tuning,
    bulk: Tuning,
    uses_hsa: bool,
    /// For each executing GPU, the XCC for each destination GPU.
    xcc_table: Vec<Vec<u32>>,
    /// The threads in a warp, if G counts its sub-executors in warps.
    warp_size: Option<u32>,
    pub nics: NicOptions,
    pub style: Style,
    pub hides_variables: bool,
    pub shows_iterations: bool,
    pub percentiles: Vec<u32>,
    /// The bounds of a search for the best sub-executor count. An end of 0 is left to the GPU.
    pub search: (u32, u32),
    pub dump_file: Option<String>,
    /// What could not be done as asked.
    pub remarks: Vec<String>,
}

impl Options {
    /// The first rank's snapshot sets the defaults.
    pub(super) fn read(variables: &Variables, defaults: Defaults, system: &System) -> Result<Self> {
        let gpu = system.gpus.first();
        let unset = Variables::default();
        let variables = if defaults.ignores_variables { &unset } else { variables };
        let mut remarks = Vec::new();
        if variables.switch("TB_SHOW_ALL_NUMA", false)? {
            let agree = system.numa_nodes.is_sorted_by_key(|node| node.id);
            variables.require(
                agree,
                "TB_SHOW_ALL_NUMA",
                "busmark numbers this host's nodes without CPUs last",
            )?;
        }
        let counts_warps = variables.choice("GFX_SE_TYPE", 0, &[false, true])?;
        Ok(Self {
            settings: settings(variables, defaults, &mut remarks)?,
            kernel: kernel(variables, defaults, gpu, &mut remarks)?,
            bulk: Tuning {
                block_size: variables.given("TDM_BLOCK_SIZE", 1..=MAX_BLOCK_SIZE)?,
                shared_bytes: variables
                    .given("TDM_LDS_BYTES", 0..=u32::MAX)?
                    .map(|bytes| staging_bytes(bytes, gpu)),
                ..Tuning::default()
            },
            uses_hsa: variables.switch("USE_HSA_DMA", false)?,
            xcc_table: xcc_table(variables, system)?,
            warp_size: gpu.filter(|_| counts_warps).map(|gpu| gpu.wave_size.max(1)),
            nics: nics::options(variables)?,
            style: Style {
                csv: variables.switch("OUTPUT_TO_CSV", false)?,
                borders: variables.switch("SHOW_BORDERS", true)?,
            },
            hides_variables: variables.switch("HIDE_ENV", defaults.ignores_variables)?,
            shows_iterations: variables.switch("SHOW_ITERATIONS", false)?,
            percentiles: variables.list("SHOW_PERCENTILES", &[], 1..=99)?,
            search: (
                variables.number("MIN_VAR_SUBEXEC", 1, 1..=MAX_BLOCKS)?,
                variables.number("MAX_VAR_SUBEXEC", 0, 0..=MAX_BLOCKS)?,
            ),
            dump_file: variables.text("TB_DUMP_CFG_FILE").map(String::from),
            remarks,
        })
    }

    /// Lays the variables under whatever a preset has chosen for the transfer.
    pub(super) fn tune(&self, transfer: &mut Transfer) {
        let (own, usual) = (transfer.tuning, self.kernel);
        let Tuning { offset, sub_iterations, timer, .. } = usual;
        let common = Tuning { offset, sub_iterations, timer, ..own };
        transfer.tuning = match transfer.route.mover.kind {
            _ if own.probe.is_some() => own,
            _ if transfer.pong.is_some() => Tuning { timer, ..Tuning::default() },
            ExecutorKind::Kernel => Tuning {
                cache_hint: own.cache_hint.or(usual.cache_hint),
                unroll: own.unroll.or(usual.unroll),
                block_size: own.block_size.or(usual.block_size),
                word_size: own.word_size.or(usual.word_size),
                wave_order: own.wave_order.or(usual.wave_order),
                xcc: self.preferred_xcc(transfer),
                ..usual
            },
            ExecutorKind::Bulk => Tuning {
                block_size: own.block_size.or(self.bulk.block_size),
                shared_bytes: own.shared_bytes.or(self.bulk.shared_bytes),
                ..common
            },
            ExecutorKind::Dma => Tuning { hsa: own.hsa || self.uses_hsa, ..common },
            _ => common,
        };
    }

    fn preferred_xcc(&self, transfer: &Transfer) -> Option<u32> {
        let [to] = transfer.route.destinations[..] else { return None };
        let row = self
            .xcc_table
            .get(transfer.route.mover.index as usize)
            .filter(|_| to.kind.is_on_gpu())?;
        row.get(to.index as usize).copied()
    }

    /// Turns a count of warps into the blocks that have just as many.
    pub(super) fn count_in_blocks(&self, transfer: &mut Transfer) {
        let is_mover = transfer.route.mover.kind == ExecutorKind::Kernel && !transfer.is_latency();
        let (Some(warp), Some(warps), true) = (self.warp_size, transfer.workers, is_mover) else {
            return;
        };
        let most = transfer.tuning.block_size.unwrap_or(warp) / warp;
        let in_block = (1..=most).rfind(|&count| warps.is_multiple_of(count)).unwrap_or(1);
        (transfer.workers, transfer.tuning.block_size) =
            (Some(warps / in_block), Some(in_block * warp));
    }
}

/// 0 stands for all that a block may have.
pub(super) fn staging_bytes(given: u32, gpu: Option<&Gpu>) -> u32 {
    gpu.filter(|_| given == 0).map_or(given, Gpu::dynamic_shared_bytes)
}

fn xcc_table(variables: &Variables, system: &System) -> Result<Vec<Vec<u32>>> {
    let (name, gpus) = ("XCC_PREF_TABLE", system.gpus.len());
    if !variables.is_set(name) {
        return Ok(Vec::new());
    }
    let xccs = system.gpus.first().and_then(|gpu| gpu.xccs);
    let xccs = xccs.ok_or_else(|| variables.refusal(name, "it needs an AMD GPU"))?;
    let table = variables.list(name, &[], 0..=xccs.saturating_sub(1))?;
    variables.require(
        table.len() == gpus * gpus,
        name,
        format!("it needs {gpus} x {gpus} numbers"),
    )?;
    Ok(table.chunks(gpus).map(<[_]>::to_vec).collect())
}

fn settings(
    variables: &Variables,
    defaults: Defaults,
    remarks: &mut Vec<String>,
) -> Result<Settings> {
    let length = match variables.integer("NUM_ITERATIONS", defaults.iterations)? {
        0 => Length::Iterations(ENDLESS),
        count @ 1.. => Length::Iterations(count.unsigned_abs().min(ENDLESS)),
        seconds => Length::Time(Duration::from_secs(seconds.unsigned_abs())),
    };
    let verify = match variables.integer("ALWAYS_VALIDATE", 1)? {
        1.. => Verify::Every,
        0 => Verify::Last,
        _ => Verify::Off,
    };
    let warmups = variables.number("NUM_WARMUPS", defaults.warmups, 0..=u32::MAX)?.into();
    let pattern = pattern(variables, remarks)?;
    Ok(Settings { length, warmups, verify, pattern, ..Settings::default() })
}

fn pattern(variables: &Variables, remarks: &mut Vec<String>) -> Result<Option<UserPattern>> {
    let (hex, mix) = (variables.text("FILL_PATTERN"), variables.text("FILL_COMPRESS"));
    if let Some(mix) = mix {
        remarks.extend(hex.map(|_| "FILL_PATTERN has no effect beside FILL_COMPRESS".into()));
        let pattern = format!("mix:{mix}").parse();
        return pattern.map(Some).map_err(|why: String| variables.refusal("FILL_COMPRESS", why));
    }
    match hex.map(str::parse) {
        None => Ok(None),
        // It is written as a number, with the most significant byte first.
        Some(Ok(UserPattern::Hex(bytes))) => {
            Ok(Some(UserPattern::Hex(bytes.into_iter().rev().collect())))
        }
        Some(_) => {
            Err(variables.refusal("FILL_PATTERN", "it must be 1 to 4096 pairs of hex digits"))
        }
    }
}

fn kernel(
    variables: &Variables,
    defaults: Defaults,
    gpu: Option<&Gpu>,
    remarks: &mut Vec<String>,
) -> Result<Tuning> {
    let offset = variables.number("BYTE_OFFSET", 0, 0..=u32::MAX)?;
    if !offset.is_multiple_of(WORD_BYTES) {
        return Err(variables.refusal("BYTE_OFFSET", "it must be a multiple of 4"));
    }
    let words = variables.number("GFX_WORD_SIZE", 4, 1..=4)?;
    let word_size = word_bytes(variables, "GFX_WORD_SIZE", words)?;
    let block_size = variables.number("GFX_BLOCK_SIZE", 256, 1..=MAX_BLOCK_SIZE)?;
    check_block_size(variables, "GFX_BLOCK_SIZE", block_size)?;

    let usual_unroll = defaults.unroll.unwrap_or(match gpu.map(family) {
        Some("gfx906" | "gfx90a") => 8,
        Some("gfx1250") => MAX_UNROLL,
        _ => 4,
    });
    let asked = variables.number("GFX_UNROLL", usual_unroll, 1..=MAX_UNROLL)?;
    check_unroll(variables, "GFX_UNROLL", asked)?;
    // Health checks in the field ask for 32, so the nearest that there is must do.
    let unroll = (1..=asked).rfind(|&unroll| has_kernel(block_size, unroll)).unwrap_or(1);
    if unroll != asked {
        variables.record("GFX_UNROLL", unroll);
        remarks.push(format!(
            "GFX_UNROLL={asked} runs as {unroll}, the most for blocks of {block_size} threads"
        ));
    }
    Ok(Tuning {
        offset: offset.into(),
        sub_iterations: Some(variables.number("NUM_SUBITERATIONS", 1, 1..=u32::MAX)?),
        cache_hint: Some(variables.choice("GFX_TEMPORAL", 0, &CACHE_HINTS)?),
        unroll: Some(unroll),
        block_size: Some(block_size),
        word_size: Some(word_size),
        wave_order: Some(variables.choice("GFX_WAVE_ORDER", 0, &WAVE_ORDERS)?),
        cu_mask: cu_mask(variables, gpu, remarks)?,
        timer: if variables.switch("USE_HIP_EVENTS", true)? { Timer::Gated } else { Timer::Host },
        single_launch: defaults.forces_single_stream
            || variables.switch("USE_SINGLE_STREAM", true)?,
        ..Tuning::default()
    })
}

/// The architecture without its features, such as `gfx942`.
pub(super) fn family(gpu: &Gpu) -> &str {
    gpu.architecture.split(':').next().unwrap_or_default()
}

pub(super) fn has_kernel(block_size: u32, unroll: u32) -> bool {
    Tuning::UNROLLS.contains(&unroll) && block_size <= Tuning::max_block_size(unroll)
}

pub(super) fn word_bytes(variables: &Variables, name: &str, words: u32) -> Result<u32> {
    let bytes = Some(words * WORD_BYTES).filter(|bytes| Tuning::WORD_SIZES.contains(bytes));
    bytes.ok_or_else(|| variables.refusal(name, "an access has 1, 2 or 4 words"))
}

pub(super) fn check_block_size(variables: &Variables, name: &str, threads: u32) -> Result<()> {
    variables.require(threads.is_multiple_of(64), name, "a block's size is a multiple of 64")
}

pub(super) fn check_unroll(variables: &Variables, name: &str, unroll: u32) -> Result<()> {
    let is_known = matches!(unroll, 1..=8 | 16 | MAX_UNROLL);
    variables.require(is_known, name, "the unroll factors are 1 to 8, 16 and 32")
}

fn cu_mask(
    variables: &Variables,
    gpu: Option<&Gpu>,
    remarks: &mut Vec<String>,
) -> Result<Option<CuMask>> {
    let units = variables.list("CU_MASK", &[], 0..=u16::MAX.into())?;
    if units.is_empty() {
        return Ok(None);
    }
    let Some(gpu) = gpu.filter(|gpu| gpu.vendor == Vendor::Amd) else {
        remarks.push("CU_MASK has no effect without an AMD GPU".into());
        return Ok(None);
    };
    let refusal = |why: String| variables.refusal("CU_MASK", why);
    let xccs = gpu.xccs.ok_or_else(|| refusal("this GPU's number of XCCs is unknown".into()))?;
    // The runtime deals the mask's bits out to the XCCs in turn.
    let bits = units.into_iter().flat_map(|unit| unit * xccs..(unit + 1) * xccs);
    CuMask::of(bits).map(Some).map_err(refusal)
}
