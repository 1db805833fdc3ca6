//! Executor `B`: many copies in one call of the driver.

// The struct is spelt as in the header that it is checked against.
#![allow(non_snake_case)]

use std::ffi::c_int;

use libloading::Library;

use super::dma::address;
use super::driver::{Code, Driver, Handle, functions};
use super::executor::{Task, Timing};
use super::resources::Stream;
use crate::backends::{Job, Outcome, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::system::Vendor;
use crate::units::format_size;

/// `CU_MEMCPY_SRC_ACCESS_ORDER_STREAM`, `hipMemcpySrcAccessOrderStream`
const IN_STREAM_ORDER: c_int = 1;

/// A call cannot be interrupted, so a larger batch takes several.
const MAX_ITEMS_IN_A_CALL: u64 = 1 << 16;
const ITEM_ALIGNMENT: u64 = 256;

#[repr(C)]
pub(super) struct CUmemcpyAttributes {
    srcAccessOrder: c_int,
    _rest: [u32; 5],
}

// Later drivers keep this signature of CUDA 12.8 under the same name.
functions!(Calls {
    copy: fn(*mut u64, *mut u64, *mut usize, usize, *mut CUmemcpyAttributes, *mut usize, usize, *mut usize, Handle) = "cuMemcpyBatchAsync" | "hipMemcpyBatchAsync";
});

pub(super) fn is_available(driver: &Driver) -> bool {
    Calls::bind(driver.library, driver.column()).is_ok()
}

pub(super) struct Batch {
    job: Job,
    calls: Calls,
    item_bytes: u64,
    /// The items of one destination.
    items: u64,
}

impl Batch {
    pub(super) fn new(driver: &Driver, job: &Job) -> Result<Self> {
        let (transfer, bytes) = (&job.transfer, job.transfer.bytes);
        let share = || {
            bytes.div_ceil(transfer.workers.unwrap_or(1).into()).next_multiple_of(ITEM_ALIGNMENT)
        };
        let item_bytes = transfer.tuning.chunk_bytes.unwrap_or_else(share).min(bytes);
        let calls = Calls::bind(driver.library, driver.column()).map_err(Error::failed)?;
        Ok(Self { job: job.clone(), calls, item_bytes, items: bytes.div_ceil(item_bytes) })
    }

    fn all_items(&self) -> u64 {
        self.items * self.job.destinations.len() as u64
    }

    fn calls_in_a_pass(&self) -> u64 {
        self.all_items().div_ceil(MAX_ITEMS_IN_A_CALL)
    }

    /// The destination, the source and the length of an item. They come last to first, since a
    /// driver may join one that starts where the one before it ends.
    fn item(&self, number: u64) -> (u64, u64, usize) {
        let Job { sources, destinations, payload, .. } = &self.job;
        let start = payload.start + (self.items - 1 - number % self.items) * self.item_bytes;
        let to = address(&*destinations[(number / self.items) as usize]);
        (
            to + start,
            address(&*sources[0]) + start,
            self.item_bytes.min(payload.end - start) as usize,
        )
    }
}

impl Task for Batch {
    fn shapes(&self) -> Vec<Shape> {
        vec![Shape::new(
            &self.job,
            Some(self.items as u32),
            vec![("chunk", format_size(self.item_bytes))],
        )]
    }

    fn operations(&self) -> u64 {
        self.calls_in_a_pass() * u64::from(self.job.transfer.tuning.passes())
    }

    fn may_fill_its_queue(&self) -> bool {
        true
    }

    fn prepare(&mut self, _: &Stream, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn enqueue(&self, stream: &Stream, operation: u64) -> Result<()> {
        let first = operation % self.calls_in_a_pass() * MAX_ITEMS_IN_A_CALL;
        let numbers = first..self.all_items().min(first + MAX_ITEMS_IN_A_CALL);
        let (mut to, mut from, mut sizes): (Vec<_>, Vec<_>, Vec<_>) =
            numbers.map(|number| self.item(number)).collect();
        let mut attributes = CUmemcpyAttributes { srcAccessOrder: IN_STREAM_ORDER, _rest: [0; 5] };
        let (mut first_index, mut failed) = (0, 0);
        // CUDA demands attributes, and HIP refuses them.
        let (attributes, indices, count) = match stream.card.gpu.vendor {
            Vendor::Nvidia => (&raw mut attributes, &raw mut first_index, 1),
            Vendor::Amd => (std::ptr::null_mut(), std::ptr::null_mut(), 0),
        };
        let (items, handle) = (sizes.len(), Handle(stream.raw()));
        let (to, from, sizes) = (to.as_mut_ptr(), from.as_mut_ptr(), sizes.as_mut_ptr());
        // SAFETY: the lists are equally long, and the items lie in buffers that the job keeps.
        stream.card.call("copying a batch", |_| unsafe {
            (self.calls.copy)(
                to,
                from,
                sizes,
                items,
                attributes,
                indices,
                count,
                &mut failed,
                handle,
            )
        })
    }

    fn outcomes(&self, Timing { start, end, .. }: Timing) -> Result<Vec<Outcome>> {
        Ok(vec![Outcome { job: self.job.index, start, end, ..Outcome::default() }])
    }
}
