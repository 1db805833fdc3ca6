//! The transfers that failed or were too slow by themselves, and what that means for their test.

use serde::{Deserialize, Serialize};

use crate::report::{Status, Test, Transfer};

/// How many transfers there are of each kind.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Shortfalls {
    pub failed: u64,
    slow: u64,
}

impl Shortfalls {
    pub(crate) fn of(transfers: &[Transfer]) -> Self {
        let count = |is_one: fn(&&Transfer) -> bool| transfers.iter().filter(is_one).count() as u64;
        Self {
            failed: count(|one| one.has_failed()),
            slow: count(|one| one.status() == Status::Slow),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let (failed, slow) =
            (self.failed.saturating_add(other.failed), self.slow.saturating_add(other.slow));
        Self { failed, slow }
    }

    /// The reason of a test of `total` transfers, of which these are listed.
    pub(crate) fn reason(self, total: u64, listed: &[Transfer]) -> Option<String> {
        match (self.failed, self.slow) {
            (0, 0) => None,
            (1, 0) | (0, 1) => listed.iter().find_map(|one| one.reason.clone()),
            (failed, 0) => {
                let first = listed.iter().find_map(|one| one.reason.as_ref())?;
                Some(format!("{failed} of {total} transfers failed; the first: {first}"))
            }
            (0, slow) => Some(format!("{slow} of {total} transfers are under the floor")),
            (failed, slow) => Some(format!(
                "{failed} of {total} transfers failed, and {slow} more are under the floor"
            )),
        }
    }
}

/// Holds each transfer of a test that ran to its end against the floor, and lowers the test's status
/// to the worst of theirs.
pub(crate) fn settle(test: &mut Test, floor_gb_per_s: Option<f64>) {
    for transfer in &mut test.transfers {
        if let Some((rate, floor)) =
            transfer.gb_per_s.zip(floor_gb_per_s).filter(|(rate, floor)| rate < floor)
        {
            let spec = &transfer.spec;
            transfer.reason =
                Some(format!("{spec} reached {rate:.3} GB/s, under the floor of {floor} GB/s"));
        }
    }
    test.status = test.transfers.iter().map(Transfer::status).fold(test.status, Status::worse);
    test.reason =
        Shortfalls::of(&test.transfers).reason(test.transfers.len() as u64, &test.transfers);
}
