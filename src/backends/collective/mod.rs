//! The libraries that run collectives, and the memory that they work in.

mod host;
pub(crate) mod log;
mod mpi;
mod nccl;
mod nccl_library;

pub(crate) use host::HostArena;
pub(crate) use mpi::MpiGroup;
pub(crate) use nccl::NcclGroups;
pub(crate) use nccl_library::Nccl;

use crate::error::Result;
use crate::integrity::operands::{Operands, Rows, WrongElements};
use crate::plan::collective::Case;
use crate::ranks::Ranks;

/// The memory of one participant. Offsets are multiples of 16.
pub(crate) trait Arena {
    /// Where a library finds these bytes.
    fn address_of(&mut self, offset: u64, length: u64) -> u64;
    fn fill(&mut self, offset: u64, operands: &Operands, rows: Rows, is_poison: bool)
    -> Result<()>;
    /// Waits for the fills.
    fn finish(&self) -> Result<()>;
    fn check(&self, offset: u64, operands: &Operands, rows: Rows) -> Result<Option<WrongElements>>;
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;
}

/// This process's participants in their groups.
pub(crate) trait Communicator {
    fn arena(&mut self, participant: usize) -> &mut dyn Arena;
    /// Starts one call on every participant, in the slot at this offset.
    fn enqueue(&mut self, case: &Case, slot: u64) -> Result<()>;
    /// Waits for all fills and calls.
    fn finish(&mut self, ranks: &Ranks) -> Result<()>;
}
