//! Host memory, and CPU threads that move it.

mod executor;
mod gate;
mod loops;
mod mapping;
mod memory;
mod numa;
mod sweeper;
mod team;

pub(crate) use executor::executors;
pub(crate) use gate::GatedTeam;
pub(crate) use mapping::{Mapping, Pages, page_bytes};
pub(crate) use memory::{HostMemory, HostSpan, Owner};
pub(crate) use numa::prefer_node_during;
pub(crate) use sweeper::swept_memory;
pub(crate) use team::Team;
