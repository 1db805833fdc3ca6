//! Which GPUs take part, and starting their runtime for a plan.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;

use super::queues::{self, Raised};
use crate::backends::gpu;
use crate::error::Result;
use crate::plan::{MemoryKind, NicOptions, Transfer, parse_numbers};
use crate::report::Note;
use crate::session::{Session, Size, Workload};
use crate::system::System;
use crate::units::SizeRange;

const MAX_LOGICAL_GPUS: usize = 256;

#[derive(Args, Clone, Debug, Default)]
pub(in crate::cli) struct GpuOptions {
    /// Use only these GPUs, numbered in this order, such as 2,3 or 0-3. Naming one twice makes
    /// logical GPUs of it
    #[arg(long, value_name = "LIST", value_parser = parse_gpus)]
    gpus: Option<GpuList>,
}

#[derive(Clone, Debug)]
struct GpuList(Vec<u32>);

fn parse_gpus(text: &str) -> Result<GpuList, String> {
    parse_numbers(text, MAX_LOGICAL_GPUS).map(GpuList)
}

impl GpuOptions {
    /// The snapshot with the GPUs and the NICs that the flags leave.
    pub(in crate::cli) fn discover_with(&self, nics: &NicOptions) -> Result<System> {
        let mut system = self.select(System::discover())?;
        nics.filter(&mut system).map(|()| system)
    }

    pub(in crate::cli) fn is_given(&self) -> bool {
        self.gpus.is_some()
    }

    /// Has the report say so if the flag was given, and no transfer uses a GPU.
    pub(in crate::cli) fn mention_if_idle(&self, session: &mut Session) {
        let rank_tests = &session.plan.rank_tests;
        // A rank that lacks some of the transfers cannot tell, and `stress` plans as it goes.
        let is_known =
            !rank_tests.is_empty() && (session.ranks.size() == 1 || session.plan.replicated);
        let transfers = rank_tests.iter().flat_map(|rank_test| &rank_test.test.transfers);
        let uses_gpu = transfers.flat_map(Transfer::routes).any(|route| {
            route.mover.kind.is_gpu()
                || route
                    .locations()
                    .any(|at| at.kind.is_on_gpu() || at.kind == MemoryKind::NearestPinned)
        });
        if self.is_given() && is_known && !uses_gpu {
            let text = "--gpus has no effect: no transfer here uses a GPU";
            session.report.notes.push(Note::new(Note::NO_EFFECT, text));
        }
    }

    pub(in crate::cli) fn select(&self, mut system: System) -> Result<System> {
        if let Some(GpuList(chosen)) = &self.gpus {
            system.select_gpus(chosen)?;
        }
        Ok(system)
    }

    /// Gives the process the hardware queues that a plan needs. It must come before discovery,
    /// and so before this rank knows its number: it plans for the first rank and the last.
    pub(in crate::cli) fn raise_queues(
        &self,
        ranks: Option<u32>,
        size: Size,
        workload: &dyn Workload,
    ) -> Raised {
        let named = self.gpus.iter().flat_map(|list| &list.0).max();
        let counts = match named {
            Some(&last) => vec![last.min(MAX_LOGICAL_GPUS as u32) + 1],
            None => queues::gpu_counts(gpu::count_in_kernel(Path::new("/"))),
        };
        let (ranks, sample) = (ranks.unwrap_or(2), workload.sample());
        let (workload, sizes) =
            (sample.as_deref().unwrap_or(workload), SizeRange::only(size.range().last));
        // A plan that fails here is planned again for the real host, which reports why.
        let needed = counts.into_iter().find_map(|count| {
            let systems = vec![self.select(queues::typical_node(count)).ok()?; ranks as usize];
            let mut tests = Vec::new();
            for rank in BTreeSet::from([0, ranks.saturating_sub(1)]) {
                let rank_tests = workload.plan(&systems, rank, sizes).ok()?.rank_tests;
                tests.extend(rank_tests.into_iter().map(|rank_test| rank_test.test));
            }
            Some(queues::needed(&tests, &systems[0]))
        });
        queues::raise_to(needed.unwrap_or(0))
    }
}
