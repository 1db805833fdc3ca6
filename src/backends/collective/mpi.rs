//! Collectives by the launcher's MPI.

use super::{Arena, Communicator};
use crate::error::Result;
use crate::plan::collective::{Case, Participant, Transport};
use crate::ranks::Ranks;
use crate::ranks::mpi::{Group, Mpi};

/// The group of the processes that take no part.
const IDLE: u32 = i32::MAX as u32;

pub(crate) struct MpiGroup {
    group: Group,
    /// None or one, with its rank.
    members: Vec<(u32, Box<dyn Arena>)>,
}

impl MpiGroup {
    /// All processes call it together.
    pub(crate) fn open(mpi: &'static Mpi, own: Vec<(Participant, Box<dyn Arena>)>) -> Result<Self> {
        let (group, rank) = own.first().map_or((IDLE, 0), |(one, _)| (one.group, one.rank));
        let members = own.into_iter().map(|(one, arena)| (one.rank, arena)).collect();
        Ok(Self { group: mpi.split(group, rank)?, members })
    }
}

impl Communicator for MpiGroup {
    fn arena(&mut self, participant: usize) -> &mut dyn Arena {
        &mut *self.members[participant].1
    }

    fn enqueue(&mut self, case: &Case, slot: u64) -> Result<()> {
        self.members.iter_mut().try_for_each(|(rank, arena)| {
            let start = arena.address_of(slot, case.slot_bytes());
            let buffers = case
                .offsets(*rank, Transport::Mpi)
                .map(|offset| std::ptr::with_exposed_provenance_mut((start + offset) as usize));
            // SAFETY: both buffers lie within the slot.
            unsafe { self.group.run(case, *rank, buffers) }
        })
    }

    fn finish(&mut self, _: &Ranks) -> Result<()> {
        self.members.iter().try_for_each(|(_, arena)| arena.finish())
    }
}
