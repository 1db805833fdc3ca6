//! Hands a session one test at a time, so that a tool can print as it goes.

use std::time::Duration;

use crate::engine::Settings;
use crate::error::Result;
use crate::plan::{self, RankTest, Transfer};
use crate::ranks::Ranks;
use crate::report::{self, Status};
use crate::session::{Measurement, Request, Session, Size};
use crate::system::System;
use crate::units::{SizeRange, format_size};

const SLOWEST_BYTES_PER_SECOND: u64 = 1_000_000_000;

pub(super) fn test(name: &str, transfers: Vec<Transfer>) -> plan::Test {
    plan::Test { name: name.into(), origin: Some(name.into()), transfers, ..plan::Test::default() }
}

pub(super) struct Meter {
    session: Session,
    /// The worst so far.
    pub status: Status,
    pub last_status: Status,
}

impl Meter {
    /// Checks all the tests against the hardware before any runs. Their sizes are never lowered,
    /// since thresholds are tuned to them.
    pub(super) fn new<'a>(
        system: &System,
        settings: Settings,
        tests: impl IntoIterator<Item = &'a plan::Test>,
    ) -> Result<Self> {
        Self::among(&Ranks::alone(settings.timeout)?, system, settings, tests)
    }

    /// For tests that name their ranks. All ranks make the same calls, and get the same results.
    pub(super) fn among<'a>(
        ranks: &Ranks,
        system: &System,
        mut settings: Settings,
        tests: impl IntoIterator<Item = &'a plan::Test>,
    ) -> Result<Self> {
        let tests: Vec<_> = tests.into_iter().cloned().collect();
        let transfers = || tests.iter().flat_map(|test| &test.transfers);
        // These tools have no flag for the timeout, so it grows with the longest iteration.
        let moved = transfers().map(|one| one.bytes.saturating_mul(one.tuning.passes().into()));
        settings.timeout +=
            Duration::from_secs(moved.max().unwrap_or(0) / SLOWEST_BYTES_PER_SECOND);
        let sizes = || transfers().map(|transfer| transfer.bytes);
        let (first, last) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
        let size = Size::Given(SizeRange { first, last });
        let ranks = ranks.with_timeout(settings.timeout);
        let session =
            Session::prepare(&Request::new(settings, size), &tests, system.clone(), &ranks)?;
        Ok(Self { session, status: Status::Skipped, last_status: Status::Skipped })
    }

    /// The result if the test passed. Otherwise standard error has heard why not.
    pub(super) fn measure(&mut self, test: &plan::Test) -> Result<Option<report::Test>> {
        let ranks = self.session.ranks.clone();
        let part = RankTest::of(test, ranks.rank(), ranks.size() as usize);
        let Measurement { own, whole, ending, .. } = self.session.measure(&part, &mut |_| ());
        let result = match ending {
            _ if ranks.is_alone() => own,
            Some(error) => return Err(error),
            None => ranks.broadcast(&whole.unwrap_or_default())?,
        };
        self.status = self.status.worse(result.status);
        self.last_status = result.status;
        if ranks.rank() == 0 {
            tell_trouble(&result);
        }
        crate::interrupt::check()?;
        Ok((result.status == Status::Pass).then_some(result))
    }
}

/// Says on standard error what was damaged, and why the test did not finish.
pub(super) fn tell_trouble(test: &report::Test) {
    for transfer in test.transfers.iter().filter(|transfer| transfer.corrupt_iterations > 0) {
        let mut text = format!("{}: {} corrupted the data", test.name, transfer.spec);
        for report::Fault { kind, length, offset, text: evidence, .. } in &transfer.faults {
            let (kind, length) = (kind.name(), format_size(*length));
            text += &format!("\n  {kind}: {length} at offset {offset}: {evidence}");
        }
        super::tell("error", &text);
    }
    if let Some(reason) = &test.reason {
        super::tell("error", &format!("{}: {reason}", test.name));
    }
}
