//! A GPU's memory as a file, which another device's driver can map.

use std::os::fd::OwnedFd;
use std::time::Duration;

use super::card::Card;
use crate::error::Result;
use crate::system::Gpu;

pub(crate) struct DmaBuf {
    pub file: OwnedFd,
    /// Where in the file the bytes that were asked for start.
    pub offset: u64,
}

/// The driver itself refuses bytes that are not of one allocation on this GPU.
pub(crate) fn export_dma_buf(gpu: &Gpu, address: u64, bytes: u64) -> Result<DmaBuf> {
    // Nothing is queued, so nothing is waited for.
    let card = Card::open(gpu, Duration::ZERO)?;
    card.driver.dialect.export_dma_buf(&card, address, bytes)
}
