//! Makes a peer's writes to a GPU's memory visible there.
//!
//! A completion lands in host memory, and may get there before the data gets to the GPU. A read by
//! the same NIC cannot pass its earlier writes, so one byte is read back, as NCCL does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::completion::Completion;
use super::port::Port;
use super::queues::{Capacity, CompletionQueue, Operation, QueuePair, Request};
use super::region::{Access, Region, Remote};
use crate::backends::cpu::{Mapping, Pages};
use crate::error::{Error, Result};
use crate::plan::NicOptions;

/// The queue pair, which is connected to itself, goes before the memory that it reads into.
pub(crate) struct Flusher {
    pair: QueuePair,
    region: Region,
    _scratch: Mapping,
    completions: Arc<CompletionQueue>,
    port: String,
}

impl Flusher {
    /// `None` for a port that is a full member of no partition, and so cannot reach itself.
    pub(crate) fn new(port: &Port) -> Result<Option<Self>> {
        let options =
            NicOptions { pkey: None, nic_port: Some(port.number), ..port.options.clone() };
        let port = &Port::open(&port.device.name, &options)?;
        if !port.address.pkey.is_full() {
            return Ok(None);
        }
        let (completions, scratch) =
            (CompletionQueue::new(port, 2)?, Mapping::new(1, Pages::Ordinary)?);
        let pair = QueuePair::new(port, &completions, Capacity::default())?;
        pair.connect(&port.path_to(&port.address)?, pair.number())?;
        let byte = (scratch.as_ptr() as u64, 1);
        // SAFETY: the mapping is kept for longer than the region.
        let region = unsafe { Region::register(port, byte, None, Access::OwnWrites) }?;
        let port = port.address.name.clone();
        Ok(Some(Self { pair, region, _scratch: scratch, completions, port }))
    }

    /// `written` is a place in a region of this NIC that takes a peer's data.
    pub(crate) fn flush(&self, written: Remote, longest: Duration) -> Result<()> {
        let (operation, local) = (Operation::Read(written), self.region.local(0, 1));
        let request = Request { id: 0, operation, local, signalled: true, inline: false };
        // SAFETY: nothing else uses the byte, which outlives the pair.
        unsafe { self.pair.post(std::iter::once(request)) }?;
        let (start, mut buffer) = (Instant::now(), Completion::buffer());
        let failure = loop {
            let is_late = start.elapsed() > longest;
            match self.completions.poll(&mut buffer)?.first() {
                Some(completion) => break completion.verdict().failure(),
                None if is_late => break Some("the read did not complete".into()),
                None => std::thread::yield_now(),
            }
        };
        let failed =
            |why| Error::failed(format!("{} cannot read the GPU's memory back: {why}", self.port));
        failure.map(failed).map_or(Ok(()), Err)
    }
}
