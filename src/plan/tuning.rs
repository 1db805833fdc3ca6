//! How a transfer is moved, beyond its route and worker count.

use clap::ValueEnum;

/// `None` and the defaults leave a choice to the executor, which takes the fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tuning {
    /// Bytes by which every buffer's payload is moved off its aligned start.
    pub offset: u64,
    /// Passes over the payload within one timed iteration.
    pub sub_iterations: Option<u32>,
    /// `C` and `G`: which accesses bypass the caches.
    pub cache_hint: Option<CacheHint>,
    /// `G`: accesses that a thread has in flight.
    pub unroll: Option<u32>,
    /// `G` and `T`: threads in a block.
    pub block_size: Option<u32>,
    /// `G`: bytes in an access.
    pub word_size: Option<u32>,
    /// `G`: how accesses are laid over the buffer.
    pub wave_order: Option<WaveOrder>,
    /// `G` on AMD: the compute units that may run it.
    pub cu_mask: Option<CuMask>,
    /// `G`: whether a GPU's transfers share one launch.
    pub single_launch: bool,
    /// `G`: share a launch with the GPU's next such copy, and take every second wave of it.
    pub split_waves: bool,
    /// `G`: repeat the pass in the blocks' shared memory rather than in the buffer.
    pub on_chip: bool,
    /// `G` and `T`: time one thread's chain of dependent loads from the source, in place of reading it all.
    pub chase: bool,
    /// `D`, `B` and `F`: move the payload in copies or blocks of this many bytes.
    pub chunk_bytes: Option<u64>,
    /// `D`: leave it to the runtime whether a copy engine or a kernel copies, as a program does.
    pub runtime_chooses_engine: bool,
    /// `C`: call the C library's `memcpy` in place of our own loop.
    pub libc: bool,
    /// `G` on AMD: the XCC that runs it, where the executor names none.
    pub xcc: Option<u32>,
    /// `G`: time this, and move nothing.
    pub probe: Option<Probe>,
    /// `T`: the shared memory that a block stages its tiles in.
    pub shared_bytes: Option<u32>,
    /// `D` on AMD: copy through the HSA runtime, and not through HIP.
    pub hsa: bool,
    /// `F`: how a file's data reaches a GPU.
    pub file_route: Option<FileRoute>,
    pub timer: Timer,
}

/// How a GPU's work is timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Timer {
    /// By the GPU's events, with the work queued ahead behind a gate.
    #[default]
    Gated,
    /// By the GPU's events, while the host queues the work.
    Events,
    /// By the host's clock, from queueing the work until its end is seen.
    Host,
}

/// A time of the GPU itself. Each is repeated as often as there are sub-iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    /// The launch of a kernel that does nothing.
    Launch,
    /// One reading of the clock that kernels are timed by.
    ClockRead,
    /// How far the blocks' readings of that clock lie apart.
    ClockSpread { after_barrier: bool, ignored_xccs: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum FileRoute {
    /// cuFile or hipFile
    Library,
    /// Direct I/O into pinned buffers, overlapped with copies
    Ring,
}

impl Tuning {
    pub(crate) const UNROLLS: [u32; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 16];
    pub(crate) const WORD_SIZES: [u32; 3] = [4, 8, 16];

    /// What direct I/O needs of every offset, length and address.
    pub(crate) const SECTOR_BYTES: u64 = 4096;
    /// The most that Linux moves in one call, as a power of two.
    pub(crate) const MAX_FILE_BLOCK_BYTES: u64 = 1 << 30;
    /// The bytes in one read or write of executor `F`, and how many are under way.
    pub(crate) const FILE_BLOCK_BYTES: u64 = 1 << 20;
    pub(crate) const FILE_DEPTH: u32 = 8;

    pub(crate) fn passes(&self) -> u32 {
        self.sub_iterations.unwrap_or(1)
    }

    /// The largest block whose threads have registers for `unroll` accesses each.
    pub(crate) fn max_block_size(unroll: u32) -> u32 {
        if unroll > 8 { 512 } else { 1024 }
    }
}

/// A set of compute units, by the bit numbers of the runtime's mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CuMask([u32; 12]);

impl CuMask {
    const UNITS: u32 = 12 * u32::BITS;

    pub(crate) fn of(units: impl IntoIterator<Item = u32>) -> Result<Self, String> {
        units.into_iter().try_fold(Self::default(), |mut mask, unit| {
            let word = mask.0.get_mut((unit / u32::BITS) as usize);
            *word.ok_or(format!("no GPU has a compute unit {unit}"))? |= 1 << (unit % u32::BITS);
            Ok(mask)
        })
    }

    pub(crate) fn units(self) -> impl Iterator<Item = u32> {
        (0..Self::UNITS)
            .filter(move |unit| self.0[(unit / u32::BITS) as usize] >> (unit % u32::BITS) & 1 == 1)
    }

    /// Up to the last that has a bit set.
    pub(crate) fn words(&self) -> &[u32] {
        &self.0[..=self.0.iter().rposition(|&word| word != 0).unwrap_or(0)]
    }
}

impl std::fmt::Display for CuMask {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&crate::text::ranges(self.units()))
    }
}

/// How an option's value is spelled on the command line.
pub(crate) fn value_name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// Which accesses are marked as not worth caching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum CacheHint {
    None,
    Loads,
    Stores,
    Both,
}

impl CacheHint {
    pub(crate) fn streams_loads(self) -> bool {
        matches!(self, Self::Loads | Self::Both)
    }

    pub(crate) fn streams_stores(self) -> bool {
        matches!(self, Self::Stores | Self::Both)
    }
}

/// The nesting of unroll step, wave and compute unit (block) in the address, innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum WaveOrder {
    Uwc,
    Ucw,
    Wuc,
    Wcu,
    Cuw,
    Cwu,
}
