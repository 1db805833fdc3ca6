//! Collectives by the launcher's MPI, in host memory.

use super::{Arena, Communicator};
use crate::error::{Error, Result};
use crate::integrity::operands::{Operands, Rows, WrongElements};
use crate::plan::collective::{Case, Participant, Transport};
use crate::ranks::Ranks;
use crate::ranks::mpi::{Group, Mpi};
use crate::units::approximate_size;

pub(crate) struct MpiGroup {
    group: Group,
    rank: u32,
    /// As units, for their alignment.
    units: Vec<u128>,
}

impl MpiGroup {
    /// All ranks call it together.
    pub(crate) fn open(mpi: &'static Mpi, own: Participant, bytes: u64) -> Result<Self> {
        let (group, mut units, count) =
            (mpi.split(own.group, own.rank)?, Vec::new(), bytes.div_ceil(16) as usize);
        let too_much = |_| {
            Error::failed(format!("cannot allocate {} of host memory", approximate_size(bytes)))
        };
        units.try_reserve_exact(count).map_err(too_much)?;
        units.resize(count, 0);
        Ok(Self { group, rank: own.rank, units })
    }

    fn bytes_from(&self, offset: u64) -> &[u8] {
        &bytemuck::cast_slice(&self.units)[offset as usize..]
    }
}

impl Arena for MpiGroup {
    fn fill(
        &mut self,
        offset: u64,
        operands: &Operands,
        rows: Rows,
        is_poison: bool,
    ) -> Result<()> {
        operands.fill(
            &mut bytemuck::cast_slice_mut(&mut self.units)[offset as usize..],
            rows,
            is_poison,
        );
        Ok(())
    }

    fn check(&self, offset: u64, operands: &Operands, rows: Rows) -> Result<Option<WrongElements>> {
        Ok(operands.check(self.bytes_from(offset), rows))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.bytes_from(offset)[..bytes.len()]);
        Ok(())
    }
}

impl Communicator for MpiGroup {
    fn arena(&mut self, _: usize) -> &mut dyn Arena {
        self
    }

    fn enqueue(&mut self, case: &Case, slot: u64) -> Result<()> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.units);
        let start = bytes[slot as usize..][..case.slot_bytes() as usize].as_mut_ptr();
        let buffers = case
            .offsets(self.rank, Transport::Mpi)
            .map(|offset| start.wrapping_add(offset as usize));
        // SAFETY: both buffers lie within the slot.
        unsafe { self.group.run(case, self.rank, buffers) }
    }

    fn finish(&mut self, _: &Ranks) -> Result<()> {
        Ok(())
    }
}
