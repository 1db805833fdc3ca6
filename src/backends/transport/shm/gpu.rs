//! Shared memory between GPUs. Each rank maps its partner's send buffer, and its own GPU copies a
//! message out of it. The host's queue carries only the news of a message, and the handles.

use std::collections::BTreeMap;

use super::Shm;
use crate::backends::SharedHandle;
use crate::backends::gpu::{CopyQueue, Imported};
use crate::backends::transport::{Halt, Moved, Setup, Span, Transport};
use crate::error::{Error, Result};
use crate::plan::pipe::Mode;
use crate::system::Gpu;

pub(super) struct GpuShm {
    host: Shm,
    queue: CopyQueue,
    /// The partner's send buffer.
    mapped: Option<Imported>,
    /// These go out with the next signal.
    handles: Vec<SharedHandle>,
    receive_buffer: Span,
    /// From a slot's place in the receive buffer to its place in a send buffer. It wraps.
    shift: u64,
    /// Whether a message must have arrived before the next leaves. Otherwise copies are queued.
    waits_for_each: bool,
    is_copying: bool,
}

fn broken(error: Error) -> Halt {
    match error {
        Error::Interrupted => Halt::Fatal(error),
        _ => Halt::Broken(error.to_string()),
    }
}

impl GpuShm {
    pub(super) fn new(host: Shm, gpu: &Gpu, Setup { plan, ranks, .. }: &Setup) -> Result<Self> {
        Ok(Self {
            host,
            queue: CopyQueue::open(gpu, ranks.timeout())?,
            mapped: None,
            handles: Vec::new(),
            receive_buffer: Span::EMPTY,
            shift: plan.send_offset.wrapping_sub(plan.receive_offset),
            waits_for_each: plan.mode == Mode::Pingpong,
            is_copying: false,
        })
    }

    fn finish_copies(&mut self) -> Moved {
        if std::mem::take(&mut self.is_copying) {
            self.queue.finish().map_err(broken)
        } else {
            Ok(())
        }
    }

    /// # Safety
    /// As for [`Transport::receive`].
    unsafe fn start_copy(&mut self, into: Span) -> Result<()> {
        let mapped =
            self.mapped.as_ref().ok_or_else(|| Error::failed("the partner shared no buffer"))?;
        let offset =
            (into.address as u64 - self.receive_buffer.address as u64).wrapping_add(self.shift);
        self.is_copying = true;
        // SAFETY: both buffers have the same ring, and every lap ends by finishing its copies.
        unsafe {
            self.queue.copy(into.address as u64, mapped.address() + offset, into.length as u64)
        }
    }

    fn take_handles(&mut self, letter: &[u8]) -> Result<()> {
        let handles: Vec<SharedHandle> = serde_json::from_slice(letter)
            .map_err(|_| Error::failed("the partner's handle is damaged"))?;
        // Each holds its memory until it is taken, so those that are outdated are taken too.
        for handle in &handles {
            self.mapped = None;
            self.mapped = Some(self.queue.import(handle, self.receive_buffer.length as u64)?);
        }
        Ok(())
    }
}

impl Transport for GpuShm {
    fn maps_send_buffer(&self) -> bool {
        true
    }

    fn pass_on(&mut self, handle: SharedHandle) {
        self.handles.push(handle);
    }

    fn adopt(&mut self, [_, incoming]: [Span; 2]) -> Result<()> {
        self.receive_buffer = incoming;
        Ok(())
    }

    fn release_buffers(&mut self) {
        self.mapped = None;
    }

    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved {
        let [leaving, coming] = [from, into].map(|span| span.length.min(1));
        let mut moved = self.host.pump(&[0][..leaving], &mut [0][..coming]);
        if moved.is_ok() && coming > 0 {
            // SAFETY: the caller vouches for the span.
            moved = unsafe { self.start_copy(into) }.map_err(broken);
        }
        // What counts as received is checked even after a halt.
        if self.waits_for_each || moved.is_err() { self.finish_copies().and(moved) } else { moved }
    }

    /// It is the length of the handles that follow it.
    fn signal(&mut self) -> Moved {
        self.finish_copies()?;
        let handles = std::mem::take(&mut self.handles);
        let letter = if handles.is_empty() { Ok(Vec::new()) } else { serde_json::to_vec(&handles) };
        let letter = letter.map_err(|error| Error::failed(error.to_string()))?;
        self.host.pump(&(letter.len() as u16).to_le_bytes(), &mut [])?;
        self.host.pump(&letter, &mut [])
    }

    fn await_signal(&mut self) -> Moved {
        self.finish_copies()?;
        let mut length = [0; 2];
        self.host.pump(&[], &mut length)?;
        let mut letter = vec![0; u16::from_le_bytes(length).into()];
        self.host.pump(&[], &mut letter)?;
        if letter.is_empty() { Ok(()) } else { self.take_handles(&letter).map_err(broken) }
    }

    fn details(&self) -> BTreeMap<String, String> {
        [("moved_by".into(), "the receiving GPU, from a mapping of the sender's buffer".into())]
            .into()
    }
}
