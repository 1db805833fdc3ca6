//! The kernels' arguments, laid out as in `kernels/`.

use std::sync::atomic::{AtomicU32, AtomicU64};

pub(super) const CHECKSUM_SLOTS: usize = 64;
pub(super) const CHECKSUM_SLOT_BYTES: usize = 128;
pub(super) const INTEGRITY_THREADS: u32 = 256;
pub(super) const ON_CHIP_THREADS: u32 = 512;
pub(super) const ON_CHIP_TILE_BYTES: u64 = 32 << 10;
pub(super) const BULK_THREADS: u32 = 32;
pub(super) const OPERANDS_BY_ROW: u32 = 0xFFFFFFFE;
pub(super) const OPERANDS_REDUCED: u32 = 0xFFFFFFFF;
pub(super) const SWEEP_THREADS: u32 = 512;
pub(super) const SWEEP_SAMPLES: u64 = 1024;
pub(super) const SWEEP_MOST_COUNTED: u64 = 1 << 22;

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Stencil {
    pub address: u64,
    pub units: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Image {
    pub origin: u64,
    pub extent: [u64; 2],
    pub payload: [u64; 2],
    pub stencil: Stencil,
    pub key_count: u32,
    pub uniform: u32,
    pub keys: [[u32; 4]; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Verdict {
    pub not_first: u64,
    pub last: u64,
    pub wrong_bytes: u64,
    pub checksum: u32,
    pub unused: u32,
}

#[repr(C)]
pub(super) struct Gate {
    pub open: AtomicU32,
    pub expired: AtomicU32,
    pub opened_at: AtomicU64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Strides {
    pub block: u64,
    pub wave: u64,
    pub unroll: u64,
    pub sweep: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Move {
    pub begin: u64,
    pub body_begin: u64,
    pub body_end: u64,
    pub end: u64,
    pub strides: Strides,
    pub blocks: u32,
    pub passes: u32,
    pub sources: u32,
    pub destinations: u32,
    pub stream_loads: u32,
    pub stream_stores: u32,
    pub checksums: u64,
    pub clocks: u64,
    pub key: [u32; 4],
    pub stencil: Stencil,
    pub buffers: [u64; 32],
    pub xcc: u32,
    pub xccs: u32,
}

/// What a move leaves for the host.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Results {
    pub checksums: [[u32; CHECKSUM_SLOT_BYTES / 4]; CHECKSUM_SLOTS],
    pub not_start: u64,
    pub end: u64,
    pub worked_blocks: u64,
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Timed {
    pub ticks: u64,
    pub checksum: u32,
    pub finished: u32,
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct PingPong {
    pub ours: u64,
    pub theirs: u64,
    pub source: u64,
    pub result: u64,
    pub timeout_ticks: u64,
    pub key: u32,
    pub laps: u32,
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Chase {
    pub begin: u64,
    pub result: u64,
    pub lines: u32,
    pub line_bytes: u32,
    pub steps: u32,
    pub key: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct ClockReading {
    pub first: u64,
    pub last: u64,
    pub xcc: u32,
    pub finished: u32,
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct ClockProbe {
    pub readings: u64,
    pub arrivals: u64,
    pub timeout_ticks: u64,
    pub reads: u32,
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Background {
    pub key: [u32; 4],
    pub mask: u64,
    pub is_keyed: u32,
    pub is_used: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct WrongUnit {
    pub position: u64,
    pub found: [u32; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct SweepDamage {
    pub units: u64,
    pub not_first: u64,
    pub last: u64,
    pub raised: u64,
    pub lowered: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Sweep {
    pub address: u64,
    pub position: u64,
    pub damage: u64,
    pub tile_mask: u32,
    pub first_tile: u32,
    pub tile_step: u32,
    pub unused: u32,
    pub expected: Background,
    pub written: Background,
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Operands {
    pub address: u64,
    pub count: u64,
    pub first: u64,
    pub poison: u64,
    pub double_scale: f64,
    pub single_scale: f32,
    pub key: [u32; 2],
    pub rank: u32,
    pub ranks: u32,
    pub rule: u32,
    pub encoding: u32,
    pub window: u32,
    pub masks: [u32; 2],
    pub terms: [u32; 3],
    pub tolerance: u32,
}

const _: () =
    assert!(size_of::<Timed>() == 16 && size_of::<PingPong>() == 48 && size_of::<Chase>() == 32);
const _: () =
    assert!(size_of::<Image>() == 320 && size_of::<Verdict>() == 32 && size_of::<Move>() == 400);
