//! Telling a stale registration cache from other causes of missing or stale MPI messages.

use super::Session;
use crate::backends::transport::Transport;
use crate::engine::messages::{self, Endpoint, Tally};
use crate::error::Result;
use crate::plan::pipe::{Lifetime, Plan};
use crate::ranks::Ranks;
use crate::report::{FaultKind, Report, ReuseTrial, Status};
use crate::session::Journal;
use crate::units::SizeRange;

/// The smallest size whose damage a cache could explain, if the transport carried all sizes.
fn suspect_size(report: &Report) -> Option<u64> {
    let looks_cached = |kind| matches!(kind, FaultKind::Missing | FaultKind::Stale);
    let mut suspects = report.tests_of("mpi").filter(|test| {
        test.transfers.iter().flat_map(|pair| &pair.faults).any(|fault| looks_cached(fault.kind))
    });
    let has_finished = report.tests_of("mpi").all(|test| test.reason.is_none());
    suspects.next().filter(|_| has_finished).map(|test| test.message_bytes())
}

impl Session {
    /// All ranks call it after MPI's ladder. `remapping` is the ladder's endpoint: while it lives,
    /// the new buffers cannot get addresses that the cache already holds.
    pub(super) fn try_reused_buffers(
        &self,
        ranks: &Ranks,
        journal: &Journal<Report>,
        remapping: &mut Endpoint,
        transport: &mut dyn Transport,
    ) -> Result<Option<ReuseTrial>> {
        if self.plan.buffers != Lifetime::Remap {
            return Ok(None);
        }
        let Some(bytes) = ranks.broadcast(&journal.edit(|report| suspect_size(report)))? else {
            return Ok(None);
        };
        let range = SizeRange::only(bytes);
        let plan = Plan { range, perturb: 0, buffers: Lifetime::Reuse, ..self.plan.clone() };
        let reusing = Endpoint::new(&plan, &self.request.settings, ranks, &self.hardware);
        // Without the memory for it, the report still advises the trial.
        let Ok(mut reusing) = ranks.agree(reusing) else { return Ok(None) };
        let mut is_corrupt = |endpoint: &mut Endpoint| {
            let (tallies, outcome) = endpoint.measure(transport, bytes, false);
            let has_halted = tallies.iter().any(Tally::has_halted);
            let mut test = plan.listing(ranks.size()).swap_remove(0);
            messages::combine(&mut test, tallies, plan.mode, None);
            outcome.map(|()| (!has_halted).then_some(test.status == Status::Corrupt))
        };
        let Some(corrupt_when_reused) = is_corrupt(&mut reusing)? else { return Ok(None) };
        // A fault that struck once would otherwise look as if reuse had cured it.
        let Some(corrupt_when_remapped) = is_corrupt(remapping)? else { return Ok(None) };
        Ok(Some(ReuseTrial { bytes, corrupt_when_reused, corrupt_when_remapped }))
    }
}
