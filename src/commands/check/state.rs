//! What the check of a node knows so far, from which a draft can be made at any time.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::judge::check::Outcome;
use crate::judge::check::amendment::Amendment;
use crate::judge::check::cause::Evidence;
use crate::judge::check::history::History;
use crate::judge::check::verdict::{self, Measurement};
use crate::plan::check::Criteria;
use crate::report::{CollectiveLibrary, Report, Test};
use crate::session::Reports;

pub(super) struct State {
    /// The report before anything was measured.
    pub blank: Report,
    criteria: Criteria,
    /// Each path as it was in its worst round.
    pub measured: Measurement,
    /// Only a burn-in reports it.
    pub history: History,
    /// The report, once every path has been judged.
    pub judged: Option<Report>,
    /// The bytes that have crossed each device's host link, by its PCI address or port.
    pub moved_bytes: BTreeMap<String, u64>,
    /// The share of the CPUs that other work took during the check.
    pub others_cpu_share: Option<f64>,
    /// What the other nodes have shown of this one.
    pub amendments: Vec<Amendment>,
}

impl State {
    pub(super) fn new(blank: Report, criteria: Criteria, outcomes: Vec<Outcome>) -> Self {
        let measured = Measurement { outcomes, ..Measurement::default() };
        let (history, judged, others_cpu_share, amendments, moved_bytes) = Default::default();
        Self {
            blank,
            criteria,
            measured,
            history,
            judged,
            moved_bytes,
            others_cpu_share,
            amendments,
        }
    }

    pub(super) fn conclude(&self) -> Report {
        self.report_of(&self.measured)
    }

    fn report_of(&self, measured: &Measurement) -> Report {
        let mut report = verdict::conclude(self.blank.clone(), measured, &self.criteria);
        if let Some(check) = report.check.as_mut().filter(|_| self.criteria.burn_in.is_some()) {
            self.history.conclude(check, &measured.outcomes);
        }
        self.amendments.iter().for_each(|one| one.clone().apply(&mut report, &self.criteria));
        report
    }

    pub(super) fn set_collective_library(&mut self, library: Option<CollectiveLibrary>) {
        self.blank.collective_library = library;
    }

    pub(super) fn count(&mut self, test: &Test) {
        let checked = &mut self.measured.checked_bytes;
        *checked = checked.saturating_add(test.checked_bytes());
    }

    /// The report as it would be if `why` ended the check now.
    pub(super) fn draft(&self, why: &Error) -> Reports {
        let report = self.judged.clone().unwrap_or_else(|| {
            let mut measured = Measurement { ending: Some(why.clone()), ..self.measured.clone() };
            Evidence::default().explain_all(&mut measured.outcomes, &self.blank.system);
            self.report_of(&measured)
        });
        Reports::of_one(report, None)
    }

    pub(super) fn keep_if_worse(&mut self, index: usize, latest: &Outcome) {
        let worst = &mut self.measured.outcomes[index];
        if latest.is_worse_than(worst) || worst.path.attempts == 0 || self.measured.rounds == 0 {
            *worst = latest.clone();
            self.history.set_worst_round(&latest.path.name, self.measured.rounds + 1);
        }
    }
}
