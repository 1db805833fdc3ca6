//! Buffers that lie on one rank, and that a GPU of another works in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::rank_sync::RankSync;
use crate::backends::{Job, Memory, Provider, SharedHandle, Sharing};
use crate::error::{Error, Result};
use crate::integrity::{Check, Image};
use crate::plan::{ExecutorId, Transfer};
use crate::ranks::Ranks;

/// A transfer's number, and the place of a buffer among its own.
type BufferId = (usize, usize);

pub(super) fn gpu_movers(transfer: &Transfer) -> impl Iterator<Item = ExecutorId> {
    transfer.routes().map(|route| route.mover).filter(|mover| mover.kind.is_gpu())
}

/// The other ranks that map this rank's buffers of a transfer.
fn importers(transfer: &Transfer, rank: u32) -> impl Iterator<Item = u32> {
    gpu_movers(transfer).map(|mover| mover.rank).filter(move |&other| other != rank).dedup()
}

/// How this rank's buffers of a transfer are shared.
pub(super) fn sharing(transfer: &Transfer, ranks: &Ranks) -> Option<Sharing> {
    let host = |rank: u32| &ranks.members()[rank as usize].host;
    let is_near = importers(transfer, ranks.rank()).map(|other| host(other) == host(ranks.rank()));
    is_near.min().map(|all_are_near| if all_are_near { Sharing::File } else { Sharing::Fabric })
}

/// Puts mappings in the place of the far buffers that this rank's GPUs work in. All ranks call it.
pub(super) fn map_far_buffers(
    jobs: &mut [Job],
    provider: &dyn Provider,
    rank_sync: &RankSync,
) -> Result<()> {
    let letters = rank_sync.agree(export(jobs))?;
    let received = rank_sync.0.exchange(letters.into_iter().collect())?;
    let handles: HashMap<_, _> = received.into_iter().flat_map(|(_, handles)| handles).collect();
    let import = |job: &mut Job| {
        let own = gpu_movers(&job.transfer).filter(|mover| mover.rank == job.rank);
        let gpus: Vec<_> = own.map(|mover| mover.index).collect();
        let buffers =
            job.transfer.locations().zip(job.sources.iter_mut().chain(&mut job.destinations));
        for (place, (location, buffer)) in buffers.enumerate() {
            if let Some(handle) = handles.get(&(job.number, place)).filter(|_| !gpus.is_empty()) {
                let mapped = provider.import(handle, job.extent, &gpus);
                *buffer =
                    mapped.map_err(|error| error.within(format_args!("mapping {location:#}")))?;
            }
        }
        Ok(())
    };
    rank_sync.agree(jobs.iter_mut().try_for_each(import))
}

fn export(jobs: &[Job]) -> Result<BTreeMap<u32, Vec<(BufferId, SharedHandle)>>> {
    let mut letters = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        for (place, (_, memory)) in
            job.placed_buffers().enumerate().filter(|(_, (at, _))| at.rank == job.rank)
        {
            for rank in importers(&job.transfer, job.rank) {
                letters.entry(rank).or_default().push(((job.number, place), memory.export()?));
            }
        }
    }
    Ok(letters)
}

/// Keeps the place of another rank's buffer in a job.
pub(super) struct Unmapped;

fn out_of_reach<T>() -> Result<T> {
    Err(Error::failed("the buffer lies on another rank"))
}

impl Memory for Unmapped {
    fn host_address(&self) -> Option<*mut u8> {
        None
    }

    fn device_address(&self) -> Option<u64> {
        None
    }

    fn fill(&self, _: &Image) -> Result<()> {
        out_of_reach()
    }

    fn check(&self, _: &Image) -> Result<Check> {
        out_of_reach()
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Result<()> {
        out_of_reach()
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<()> {
        out_of_reach()
    }
}

impl Unmapped {
    pub(super) fn buffer() -> Arc<dyn Memory> {
        Arc::new(Self)
    }
}
