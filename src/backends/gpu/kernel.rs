//! Executors `G` and `T`: transfers as kernel launches.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::cast_slice;

use super::abi::{self, Move, Results};
use super::executor::{Task, Timing};
use super::memory::{GpuContext, StencilTable, stencil_argument};
use super::resources::{Allocation, Launch, Stream, argument};
use super::shape::{Grid, Ring, Setting};
use crate::backends::{Job, Outcome, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::plan::{ExecutorKind, MemoryKind, value_name};
use crate::system::System;

/// The body starts on a cache line, whatever the offset.
const BODY_ALIGNMENT: u64 = 128;
/// The most rows that a grid may have.
const MAX_MOVES_IN_A_LAUNCH: usize = 65_535;

/// A task for each job, or with `--single-launch` for all that can share a launch.
pub(super) fn tasks(
    context: &Arc<GpuContext>,
    jobs: &[&Job],
    system: &System,
) -> Result<Vec<Box<dyn Task>>> {
    let gpu = &context.card.gpu;
    let footprint: u64 = jobs.iter().map(|job| job.footprint()).sum();
    let (mut alone, mut together) = (Vec::new(), BTreeMap::<_, Vec<Part>>::new());
    for &job in jobs {
        let (route, tuning) = (&job.transfer.route, &job.transfer.tuning);
        let local = route.stays_on_card(gpu, system);
        // Within a launch, caches would also serve repeats of far or large buffers.
        let cached = tuning.on_chip || (local && footprint <= gpu.l2_bytes);
        let is_bulk = route.mover.kind == ExecutorKind::Bulk;
        let repeats_in_kernel = cached && !is_bulk && tuning.passes() > 1;
        let on_host = route.locations().any(|location| !location.kind.is_on_gpu());
        let over_pcie = on_host && !gpu.coherent_host_link && !gpu.integrated;
        let sharers = jobs.len() as u32 * job.transfer.xcc().and(gpu.xccs).unwrap_or(1);
        let setting = Setting { local, repeats_in_kernel, sharers, over_pcie };
        let part = Part::new(context, job, setting)?;
        match part.kernel {
            Kernel::Words(grid) if tuning.single_launch => {
                let key =
                    (route.mover.index, part.launches, grid.threads, grid.unroll, grid.word_bytes);
                together.entry(key).or_default().push(part);
            }
            _ => alone.push(vec![part]),
        }
    }
    for mut parts in together.into_values() {
        while !parts.is_empty() {
            alone.push(parts.split_off(parts.len().saturating_sub(MAX_MOVES_IN_A_LAUNCH)));
        }
    }
    alone.into_iter().map(|parts| Ok(Box::new(Launches::new(context, parts)?) as _)).collect()
}

#[derive(Clone, Copy)]
enum Kernel {
    Words(Grid),
    Bulk(Ring),
    OnChip,
}

/// One job's part in a launch.
struct Part {
    job: Job,
    kernel: Kernel,
    launches: u32,
    described: Move,
    _stencil: Option<Arc<StencilTable>>,
}

impl Part {
    fn new(context: &GpuContext, job: &Job, setting: Setting) -> Result<Self> {
        let (gpu, transfer) = (&context.card.gpu, &job.transfer);
        let stencil =
            context.stencil_table(job.stencil.as_ref().filter(|_| job.sources.is_empty()))?;
        let passes = if setting.repeats_in_kernel { transfer.tuning.passes() } else { 1 };
        let (begin, end) = (job.payload.start, job.payload.end);
        let body_begin = begin.next_multiple_of(BODY_ALIGNMENT).min(end);
        let mut described = Move {
            begin,
            body_begin,
            body_end: (end / 16 * 16).max(body_begin),
            end,
            passes,
            sources: job.sources.len() as u32,
            destinations: job.destinations.len() as u32,
            stencil: stencil_argument(stencil.as_deref()),
            xcc: transfer.xcc().unwrap_or(0),
            xccs: transfer.xcc().and(gpu.xccs).unwrap_or(0),
            ..Move::default()
        };
        for (slot, memory) in described.buffers.iter_mut().zip(job.buffers()) {
            *slot = memory.gpu_address()?;
        }
        let kernel = if transfer.route.mover.kind == ExecutorKind::Bulk {
            let ring = Ring::choose(transfer, gpu, setting);
            described.blocks = ring.blocks;
            Kernel::Bulk(ring)
        } else if transfer.tuning.on_chip {
            described.blocks = (transfer.bytes / abi::ON_CHIP_TILE_BYTES) as u32;
            Kernel::OnChip
        } else {
            let grid = Grid::choose(transfer, gpu, setting);
            (described.blocks, described.strides) = (grid.blocks, grid.strides(gpu.wave_size));
            described.stream_loads = grid.hint.streams_loads().into();
            described.stream_stores = grid.hint.streams_stores().into();
            Kernel::Words(grid)
        };
        let launches = transfer.tuning.passes() / passes;
        Ok(Self { job: job.clone(), kernel, launches, described, _stencil: stencil })
    }

    /// The lean kernel for this very route and grid, if there is one.
    fn own_kernel(&self) -> Option<String> {
        let route = match (self.job.sources.len(), self.job.destinations.len()) {
            _ if self.described.xccs > 0 => return None,
            (1, 0) => "read",
            (0, 1) => "write",
            (1, 1) => "copy",
            (2, 1) => "add",
            _ => return None,
        };
        match self.kernel {
            Kernel::Words(Grid { word_bytes: 16, unroll: unroll @ (1 | 2 | 4 | 8), .. }) => {
                Some(format!("{route}_u{unroll}"))
            }
            Kernel::Words(_) => None,
            Kernel::Bulk(_) => Some("bulk_copy".into()),
            Kernel::OnChip => Some(format!("on_chip_{route}")),
        }
    }

    /// To keep to one XCC, it launches its blocks on each.
    fn launched_blocks(&self) -> u32 {
        self.described.blocks * self.described.xccs.max(1)
    }

    /// Blocks that went to another XCC leave holes, which must not pass for lost data.
    fn check_blocks_worked(&self, results: &Results) -> Result<()> {
        let Move { blocks, xcc, xccs, .. } = self.described;
        let (worked, wanted) =
            (results.worked_blocks, u64::from(blocks) * u64::from(self.launches));
        if xccs == 0 || worked == wanted {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{worked} blocks of {} worked on XCC {xcc}, and not {wanted}: this GPU does not deal blocks to its \
         {xccs} XCCs in turn",
            self.job.transfer
        )))
    }

    fn shape(&self) -> Shape {
        let mut details = match self.kernel {
            Kernel::Words(grid) => vec![
                ("block-size", grid.threads.to_string()),
                ("unroll", grid.unroll.to_string()),
                ("word-size", grid.word_bytes.to_string()),
                ("wave-order", value_name(grid.order)),
                ("cache-hint", value_name(grid.hint)),
            ],
            Kernel::Bulk(ring) => {
                vec![
                    ("tile-bytes", ring.tile_bytes.to_string()),
                    ("stages", ring.stages.to_string()),
                ]
            }
            Kernel::OnChip => vec![("through", "shared memory".into())],
        };
        details.extend(self.job.transfer.tuning.cu_mask.map(|mask| ("cu-mask", mask.to_string())));
        details.extend(self.job.transfer.xcc().map(|xcc| ("xcc", xcc.to_string())));
        Shape::new(&self.job, Some(self.described.blocks), details)
    }
}

/// One kernel, launched once for each pass that it does not repeat itself.
struct Launches {
    context: Arc<GpuContext>,
    parts: Vec<Part>,
    launch: Launch,
    /// The parts' moves, for a kernel that reads them from memory.
    table: Option<Allocation>,
    results: Allocation,
}

impl Launches {
    fn new(context: &Arc<GpuContext>, mut parts: Vec<Part>) -> Result<Self> {
        let (card, first, count) = (&context.card, &parts[0], parts.len());
        let allocate =
            |each: usize| Allocation::new(card, MemoryKind::Device, (count * each) as u64);
        let (name, table) = match (first.own_kernel().filter(|_| count == 1), first.kernel) {
            (None, Kernel::Words(Grid { word_bytes, unroll, .. })) => {
                (format!("table_w{word_bytes}_u{unroll}"), Some(allocate(size_of::<Move>())?))
            }
            (name, _) => (name.unwrap_or_default(), None),
        };
        let (threads, shared_bytes) = match first.kernel {
            Kernel::Words(grid) => (grid.threads, 0),
            Kernel::Bulk(ring) => (
                first.job.transfer.tuning.block_size.unwrap_or(abi::BULK_THREADS),
                ring.stages * ring.tile_bytes,
            ),
            Kernel::OnChip => (abi::ON_CHIP_THREADS, 0),
        };
        let function = card.function(&name)?;
        if shared_bytes > 0 {
            // The most that it could need, since other launches share the function.
            let most = card.gpu.dynamic_shared_bytes();
            card.call("asking for shared memory", |_| {
                card.driver.dialect.allow_shared_memory(function, most)
            })?;
        }
        let blocks = parts.iter().map(Part::launched_blocks).max().unwrap_or(1);
        let results = allocate(size_of::<Results>())?;
        for (part, address) in
            parts.iter_mut().zip((results.address..).step_by(size_of::<Results>()))
        {
            part.described.checksums = address;
            part.described.clocks =
                if count > 1 { address + offset_of!(Results, not_start) as u64 } else { 0 };
        }
        let launch = Launch { function, blocks, rows: count as u32, threads, shared_bytes };
        Ok(Self { context: context.clone(), parts, launch, table, results })
    }

    /// One pass of one part, whatever else shares its launches.
    fn read_part(&self, stream: &Stream, part: &Part) -> Result<u32> {
        let described = Move { passes: 1, clocks: 0, ..part.described };
        let launch = Launch { blocks: part.launched_blocks(), rows: 1, ..self.launch };
        // SAFETY: the table has room for a move, and the part's results lie at `checksums`. The
        // argument is the kernel's, and the part keeps all that it names.
        unsafe {
            stream.set_words(described.checksums, 0, size_of::<Results>() as u64)?;
            let moves = match &self.table {
                Some(table) => {
                    self.context.upload(table.address, bytemuck::bytes_of(&described))?;
                    argument(&table.address)
                }
                None => argument(&described),
            };
            stream.launch(launch, &mut [moves])?;
            stream.finish()?;
            Ok(checksum_of(&self.context.download_value(described.checksums)?))
        }
    }

    fn leaves_results(&self) -> bool {
        let first = &self.parts[0];
        self.parts.len() > 1 || first.job.destinations.is_empty() || first.described.xccs > 0
    }
}

fn checksum_of(results: &Results) -> u32 {
    results.checksums.iter().map(|slot| slot[0]).fold(0, u32::wrapping_add)
}

impl Task for Launches {
    fn shapes(&self) -> Vec<Shape> {
        self.parts.iter().map(Part::shape).collect()
    }

    fn operations(&self) -> u64 {
        self.parts[0].launches.into()
    }

    fn takes_cu_mask(&self) -> bool {
        true
    }

    fn prepare(&mut self, stream: &Stream, contents: &[Content]) -> Result<()> {
        for part in &mut self.parts {
            part.described.key = contents[part.job.index].keys().next().unwrap_or_default();
        }
        if let Some(table) = &self.table {
            let moves: Vec<_> = self.parts.iter().map(|part| part.described).collect();
            // SAFETY: allocated for these moves.
            unsafe { self.context.upload(table.address, cast_slice(&moves)) }?;
        }
        if self.leaves_results() {
            let bytes = self.parts.len() * size_of::<Results>();
            // SAFETY: allocated for these results, and kept until the streams have finished.
            unsafe { stream.set_words(self.results.address, 0, bytes as u64) }?;
        }
        Ok(())
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        let Part { described, kernel, .. } = &self.parts[0];
        let arguments: &mut [_] = match (&self.table, kernel) {
            (Some(table), _) => &mut [argument(&table.address)],
            (None, Kernel::Bulk(ring)) => {
                &mut [argument(described), argument(&ring.tile_bytes), argument(&ring.stages)]
            }
            (None, _) => &mut [argument(described)],
        };
        // SAFETY: these are the kernel's arguments, and the parts keep all that they name.
        unsafe { stream.launch(self.launch, arguments) }
    }

    fn read_once(&self, stream: &Stream, job: &Job) -> Option<Result<u32>> {
        let part = self.parts.iter().find(|part| part.job.index == job.index)?;
        Some(self.read_part(stream, part))
    }

    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>> {
        let whole = |part: &Part| Outcome {
            job: part.job.index,
            start: timing.start,
            end: timing.end,
            ..Outcome::default()
        };
        if !self.leaves_results() {
            return Ok(vec![whole(&self.parts[0])]);
        }
        let mut results = vec![<Results as bytemuck::Zeroable>::zeroed(); self.parts.len()];
        // SAFETY: allocated for these results.
        unsafe {
            self.context.download(self.results.address, bytemuck::cast_slice_mut(&mut results))
        }?;
        self.parts
            .iter()
            .zip(&results)
            .try_for_each(|(part, results)| part.check_blocks_worked(results))?;
        let ticks_per_second = self.context.card.ticks_per_second;
        // Without a gate, the kernels' clock is tied to the events at the launch's start.
        let first_start = results.iter().map(|results| !results.not_start).min().unwrap_or(0);
        let (tick, second) =
            timing.released_at.map_or((first_start, timing.start), |tick| (tick, 0.0));
        let seconds = |ticks: u64| second + ticks.saturating_sub(tick) as f64 / ticks_per_second;
        let outcome = |(part, results): (&Part, &Results)| {
            let outcome = Outcome {
                checksum: part.job.destinations.is_empty().then(|| checksum_of(results)),
                ..whole(part)
            };
            match part.described.clocks {
                0 => outcome,
                _ => Outcome {
                    start: seconds(!results.not_start),
                    end: seconds(results.end),
                    ..outcome
                },
            }
        };
        Ok(self.parts.iter().zip(&results).map(outcome).collect())
    }
}
