//! The host memory of a process in a collective.

use super::Arena;
use crate::error::{Error, Result};
use crate::integrity::operands::{Operands, Rows, WrongElements};
use crate::units::approximate_size;

/// As units, for their alignment.
pub(crate) struct HostArena(Vec<u128>);

impl HostArena {
    pub(crate) fn new(bytes: u64) -> Result<Self> {
        let (mut units, count) = (Vec::new(), bytes.div_ceil(16) as usize);
        let too_much = |_| {
            Error::failed(format!("cannot allocate {} of host memory", approximate_size(bytes)))
        };
        units.try_reserve_exact(count).map_err(too_much)?;
        units.resize(count, 0);
        Ok(Self(units))
    }

    fn bytes_from(&self, offset: u64) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[offset as usize..]
    }

    fn bytes_from_mut(&mut self, offset: u64) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[offset as usize..]
    }
}

impl Arena for HostArena {
    fn address_of(&mut self, offset: u64, length: u64) -> u64 {
        self.bytes_from_mut(offset)[..length as usize].as_mut_ptr().expose_provenance() as u64
    }

    fn fill(
        &mut self,
        offset: u64,
        operands: &Operands,
        rows: Rows,
        is_poison: bool,
    ) -> Result<()> {
        operands.fill(self.bytes_from_mut(offset), rows, is_poison);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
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
