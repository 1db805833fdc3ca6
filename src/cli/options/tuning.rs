//! How transfers are moved.

use clap::{Args, value_parser};

use crate::plan::{CacheHint, CuMask, FileRoute, Tuning, WaveOrder, parse_numbers};
use crate::units::parse_size;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tuning (by default, the fastest)")]
pub(in crate::cli) struct TuningOptions {
    /// Move every buffer's payload this far off its aligned start
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    offset: Option<u64>,

    /// Passes over the payload in each iteration, for rates within a cache; only the last is
    /// checked
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    sub_iterations: Option<u32>,

    /// C and G: the accesses that go past the caches
    #[arg(long, value_enum, ignore_case = true, value_name = "ACCESSES")]
    cache_hint: Option<CacheHint>,

    /// G: accesses that each thread has in flight: 1 to 8, or 16
    #[arg(long, value_name = "N")]
    unroll: Option<u32>,

    /// G and T: threads in a block
    #[arg(long, value_name = "N")]
    block_size: Option<u32>,

    /// G: bytes in an access: 4, 8 or 16
    #[arg(long, value_name = "BYTES")]
    word_size: Option<u32>,

    /// G: how unroll step, wave and compute unit nest in the address, innermost first
    #[arg(long, value_enum, ignore_case = true, value_name = "ORDER")]
    wave_order: Option<WaveOrder>,

    /// G on AMD: use only these compute units, such as 0-15,32
    #[arg(long, value_name = "LIST", value_parser = parse_cu_mask)]
    cu_mask: Option<CuMask>,

    /// G: run all of a GPU's kernel transfers in one launch, rather than on a stream each
    #[arg(long)]
    single_launch: bool,

    /// D, B and F: move the payload in copies or blocks of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk: Option<u64>,
    /// T: the shared memory that each block stages its tiles in
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    shared_memory: Option<u64>,
    /// D on AMD: copy through the HSA runtime, and not through HIP
    #[arg(long)]
    hsa: bool,
    /// F: how a file's data reaches a GPU [default: the library if it works, or else the ring]
    #[arg(long, value_enum, ignore_case = true, value_name = "ROUTE")]
    file_route: Option<FileRoute>,
}

fn parse_cu_mask(text: &str) -> Result<CuMask, String> {
    parse_numbers(text, 1024).and_then(CuMask::of)
}

impl TuningOptions {
    pub(in crate::cli) fn tuning(&self) -> Tuning {
        Tuning {
            offset: self.offset.unwrap_or(0),
            sub_iterations: self.sub_iterations,
            cache_hint: self.cache_hint,
            unroll: self.unroll,
            block_size: self.block_size,
            word_size: self.word_size,
            wave_order: self.wave_order,
            cu_mask: self.cu_mask,
            single_launch: self.single_launch,
            chunk_bytes: self.chunk,
            shared_bytes: self.shared_memory.map(|bytes| u32::try_from(bytes).unwrap_or(u32::MAX)),
            hsa: self.hsa,
            file_route: self.file_route,
            ..Tuning::default()
        }
    }
}
