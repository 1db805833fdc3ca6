//! How transfers are moved.

use clap::{Args, value_parser};

use crate::plan::{CacheHint, CuMask, Tuning, WaveOrder, parse_numbers};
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

    /// G: threads in a block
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

    /// D: move the payload in many copies of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk: Option<u64>,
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
            ..Tuning::default()
        }
    }
}
