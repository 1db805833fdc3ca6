//! Files and block devices, and executor `F`, which moves their data by direct I/O.

mod executor;
mod region;
mod route;
mod volume;

pub(super) use executor::executor;
pub(crate) use region::Region;
pub(super) use volume::Volumes;
