//! GPUs of either vendor: one implementation over a thin driver.

mod abi;
mod arena;
mod batch;
mod card;
mod cards;
mod copy_queue;
mod count;
mod cuda;
mod dma;
mod dma_buf;
mod driver;
mod executor;
mod file;
mod hip;
mod hsa;
mod inventory;
mod kernel;
mod latency;
mod loader;
mod memory;
mod peers;
mod probes;
mod programs;
mod resources;
mod shape;
mod shared;
mod split;
mod sweeper;

pub(crate) use arena::GpuArena;
pub(crate) use card::any_card_is_stuck;
pub(crate) use cards::Cards;
pub(crate) use copy_queue::{CopyQueue, Imported};
pub(crate) use count::count_in_kernel;
pub(crate) use dma_buf::export_dma_buf;
pub(crate) use file::GpuFile;
pub(crate) use inventory::inventory;
pub(crate) use shared::{SharedHandle, Sharing};

/// For each [`Vendor`](crate::system::Vendor), the variable that sets its hardware queues, and their number without it.
pub(crate) const QUEUE_LIMITS: [(&str, u32); 2] =
    [("CUDA_DEVICE_MAX_CONNECTIONS", 8), ("GPU_MAX_HW_QUEUES", 4)];
