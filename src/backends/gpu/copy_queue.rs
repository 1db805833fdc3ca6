//! Copies that a host thread queues by itself, beside its other work.

use std::sync::Arc;
use std::time::Duration;

use super::card::Card;
use super::resources::Stream;
use super::shared::{Mapped, SharedHandle};
use crate::error::Result;
use crate::system::Gpu;

pub(crate) struct CopyQueue(Stream);

/// Another process's memory, which a queue can copy from until this is dropped.
pub(crate) struct Imported(Mapped);

impl CopyQueue {
    pub(crate) fn open(gpu: &Gpu, timeout: Duration) -> Result<Self> {
        Stream::new(&Arc::new(Card::open(gpu, timeout)?)).map(Self)
    }

    /// # Safety
    /// Both ranges stay valid until [`Self::finish`] has succeeded.
    pub(crate) unsafe fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.0.copy(to, from, bytes, false) }
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.0.finish()
    }

    pub(crate) fn import(&self, handle: &SharedHandle, bytes: u64) -> Result<Imported> {
        Mapped::import(&self.0.card, handle, bytes).map(Imported)
    }
}

impl Imported {
    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }
}
