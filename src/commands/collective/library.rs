//! Starting the library of a collective on some of the ranks.

use crate::backends::Hardware;
use crate::backends::collective::{Arena, Communicator, HostArena, MpiGroup, Nccl, NcclGroups};
use crate::engine::collective::CollectiveEngine;
use crate::error::{Error, Result};
use crate::plan::collective::{Participant, Transport};
use crate::ranks::Ranks;

pub(super) struct Library<'a> {
    pub transport: Transport,
    /// `None` under MPI, and in a process that takes no part.
    pub nccl: Option<&'static Nccl>,
    pub hardware: &'a Hardware,
    pub ranks: &'a Ranks,
}

impl Library<'_> {
    /// All processes call it together. Its errors leave them in step, unless one is lost.
    pub(super) fn start<'a>(
        &'a self,
        participants: &'a [Participant],
        group_size: u32,
        arena_bytes: u64,
        seed: u32,
    ) -> Result<CollectiveEngine<'a>> {
        let Self { transport, nccl, hardware, ranks } = *self;
        let communicator: Box<dyn Communicator> = if transport == Transport::Nccl {
            let arena = |&one: &Participant| {
                Ok((one, hardware.gpu_arena(one.gpu.unwrap_or(0), arena_bytes)?))
            };
            let own = ranks.agree(participants.iter().map(arena).collect())?;
            NcclGroups::open(nccl, own, group_size, ranks)?
        } else {
            let arena = |&one: &Participant| {
                let arena: Box<dyn Arena> = match one.gpu {
                    Some(gpu) => Box::new(hardware.gpu_arena(gpu, arena_bytes)?),
                    None => Box::new(HostArena::new(arena_bytes)?),
                };
                Ok((one, arena))
            };
            let no_mpi = || Error::input("--transport mpi needs ranks that MPI has joined");
            let mpi = ranks.mpi().ok_or_else(no_mpi)?;
            let own = ranks.agree(participants.iter().map(arena).collect())?;
            Box::new(ranks.agree(MpiGroup::open(mpi, own))?)
        };
        let calls_made = 0;
        Ok(CollectiveEngine {
            communicator,
            transport,
            participants,
            arena_bytes,
            seed,
            calls_made,
            ranks,
        })
    }
}
