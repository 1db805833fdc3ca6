//! The pattern in a transport's damage.

use itertools::Itertools;

use super::Flags;
use super::commands::Rerun;
use crate::report::{Corruption, Report, Status};

/// The ladder's rungs are multiples of this from 4 bytes on, and their usual neighbours are not.
const ALIGNMENT: u64 = 4;

pub(super) fn describe(report: &Report, transport: &str, flags: &Flags) -> Option<Corruption> {
    let with = |status| report.tests_of(transport).filter(move |test| test.status == status);
    let sizes = |status| with(status).map(|test| test.message_bytes()).collect::<Vec<_>>();
    let failed = sizes(Status::Corrupt);
    let smallest_bytes = *failed.first()?;
    let faults = with(Status::Corrupt).flat_map(|test| &test.transfers).flat_map(|one| &one.faults);
    let kinds: Vec<_> = faults.map(|fault| fault.kind).sorted().dedup().collect();
    let transports = report.pipe.iter().flat_map(|pipe| &pipe.transports);
    let was_tried =
        transports.clone().any(|one| one.transport == transport && one.reuse_trial.is_some());
    let is_clean = |name: &&String| report.tests_of(name).all(|test| test.status == Status::Pass);
    let rerun = Rerun::new(report, transport, smallest_bytes, flags);
    Some(Corruption {
        smallest_bytes,
        failed_sizes: failed.len() as u64,
        only_aligned_sizes: only_aligned(&failed, &sizes(Status::Pass)),
        clean_transports: transports.map(|one| &one.transport).filter(is_clean).cloned().collect(),
        reproduce: rerun.command(),
        // The kinds call for a trial with reused buffers, which may have been run already.
        try_next: rerun.experiments(if was_tried { &[] } else { &kinds }),
        kinds,
    })
}

fn only_aligned(failed: &[u64], passed: &[u64]) -> Option<bool> {
    if failed.iter().any(|bytes| bytes % ALIGNMENT != 0) {
        return Some(false);
    }
    passed
        .iter()
        .any(|bytes| bytes % ALIGNMENT != 0 && Some(bytes) > failed.first())
        .then_some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alignment_is_blamed_only_if_a_larger_unaligned_size_passed() {
        assert_eq!(only_aligned(&[393_216], &[393_213, 393_219]), Some(true));
        assert_eq!(only_aligned(&[393_216, 393_219], &[393_213]), Some(false));
        assert_eq!(only_aligned(&[393_216], &[3, 524_288]), None);
    }
}
