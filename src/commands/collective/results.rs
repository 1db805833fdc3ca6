//! From the processes' tallies to the reports of `collective`.

use serde::{Deserialize, Serialize};

use super::blame;
use crate::engine::collective::Tally;
use crate::error::Error;
use crate::plan::collective::{Case, Participant};
use crate::plan::value_name;
use crate::report::{CollectiveCalls, Culprit, Note, Place, Report, Status, Test, Transfer};
use crate::session::Reports;
use crate::stats::gb_per_s;
use crate::system::System;
use crate::units::format_size;

/// What a participant runs on, as the fields of a culprit.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Device(pub Culprit);

impl Device {
    /// The GPUs of a process, or else its host.
    pub(super) fn all_of(system: &System, uses_gpus: bool) -> Vec<Self> {
        let host = Culprit { host: system.host.clone(), ..Culprit::default() };
        let gpus = system.gpus.iter().enumerate().map(|(index, gpu)| Culprit {
            device: Some(format!("G{index}")),
            pci_address: Some(gpu.pci_address.clone()),
            serial: gpu.serial.clone(),
            uuid: gpu.uuid.clone(),
            ..host.clone()
        });
        if uses_gpus {
            gpus.map(Self).collect()
        } else {
            vec![Self(Culprit { serial: system.serial.clone(), ..host })]
        }
    }

    /// What tells a GPU from the others of its host.
    pub(super) fn identity(&self) -> Option<String> {
        self.0.uuid.clone().or(self.0.pci_address.clone())
    }
}

pub(super) struct Results {
    /// Without tests.
    report: Report,
    process: u32,
    /// Those of all processes in the first, and in any other its own.
    participants: Vec<(Participant, Device)>,
    cases: Vec<Case>,
    own: Vec<Test>,
    /// In the first process.
    all: Vec<Test>,
    /// What ended the run, if that is known before it has cleaned up.
    pub ending: Option<Error>,
}

fn series_of(case: &Case) -> String {
    let words = [
        Some(value_name(case.collective)),
        Some(value_name(case.element)),
        case.reduction.map(value_name),
        case.is_in_place.then(|| "in place".into()),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

pub(super) fn name_of(case: &Case) -> String {
    format!("{}, {}", series_of(case), format_size(case.bytes()))
}

/// Such as `R1G3`, by its process.
pub(super) fn location_of(one: &Participant) -> String {
    format!("R{}{}", one.process, one.gpu.map(|gpu| format!("G{gpu}")).unwrap_or_default())
}

fn listing<'a>(case: &Case, participants: impl Iterator<Item = &'a Participant>) -> Test {
    let calls = CollectiveCalls {
        name: value_name(case.collective),
        element_type: value_name(case.element),
        op: case.reduction.map(value_name),
        root: case.collective.has_root().then_some(case.root),
        in_place: case.is_in_place,
        bytes: case.bytes(),
        count: case.count,
        group_size: case.ranks,
        ..CollectiveCalls::default()
    };
    let transfer = |one: &Participant| Transfer {
        spec: format!("{} on {}", calls.name, location_of(one)),
        rank: Some(one.process),
        bytes: case.bytes(),
        ..Transfer::default()
    };
    Test {
        name: name_of(case),
        place: Some(Place::new("collectives", &format_size(case.bytes()), &series_of(case))),
        transfers: participants.map(transfer).collect(),
        collective: Some(calls),
        ..Test::default()
    }
}

/// `tallies` are those of the processes whose participants the test lists.
fn enter(test: &mut Test, case: &Case, tallies: &[Tally]) {
    let found =
        tallies.iter().flat_map(|tally| tally.damage.iter().map(move |damage| (tally, damage)));
    let is_intact = found.clone().all(|(_, (count, _))| *count == 0);
    let seconds =
        |tally: &Tally| (is_intact && tally.calls > 0).then(|| tally.seconds / tally.calls as f64);
    // A lone rank moves nothing in place.
    let rate =
        |seconds| gb_per_s(case.bytes(), seconds).filter(|_| case.ranks > 1 || !case.is_in_place);
    for (transfer, (tally, (count, damage))) in test.transfers.iter_mut().zip(found) {
        transfer.moved_bytes = tally.calls.saturating_mul(case.bytes());
        (transfer.checked_bytes, transfer.corrupt_iterations) = (transfer.moved_bytes, *count);
        transfer.faults = damage.iter().map(|one| one.fault.clone()).collect();
        transfer.seconds = seconds(tally).into_iter().collect();
        transfer.gb_per_s = seconds(tally).and_then(rate);
    }
    test.status = if is_intact { Status::Pass } else { Status::Corrupt };
    test.iterations = tallies.iter().map(|tally| tally.calls).min().unwrap_or(0);
    test.span_seconds = tallies.iter().filter_map(seconds).reduce(f64::max);
    let calls = test.collective.get_or_insert_default();
    calls.seconds = test.span_seconds;
    calls.algorithm_gb_per_s = calls.seconds.and_then(rate);
    calls.bus_gb_per_s =
        calls.algorithm_gb_per_s.map(|rate| rate * case.collective.bus_factor(case.ranks));
}

impl Results {
    pub(super) fn new(
        report: Report,
        process: u32,
        participants: Vec<(Participant, Device)>,
        cases: &[Case],
    ) -> Self {
        let listed = participants.iter().map(|(one, _)| one);
        let own = cases
            .iter()
            .map(|case| listing(case, listed.clone().filter(|one| one.process == process)))
            .collect();
        let all = cases
            .iter()
            .filter(|_| process == 0)
            .map(|case| listing(case, listed.clone()))
            .collect();
        Self { report, process, participants, cases: cases.into(), own, all, ending: None }
    }

    /// Of a test that an error cut short, only damage counts.
    pub(super) fn enter_own(&mut self, index: usize, tally: &Tally, error: Option<&Error>) {
        if error.is_none() || tally.damage.iter().any(|(count, _)| *count > 0) {
            enter(&mut self.own[index], &self.cases[index], std::slice::from_ref(tally));
        }
        if let Some(test) =
            self.all.get_mut(index).filter(|_| self.own[index].status == Status::Corrupt)
        {
            enter(test, &self.cases[index], std::slice::from_ref(tally));
        }
    }

    /// Returns the test as this process knows it.
    pub(super) fn enter_all(&mut self, index: usize, tallies: Option<Vec<Tally>>) -> Test {
        let Some(tallies) = tallies else { return self.own[index].clone() };
        let test = &mut self.all[index];
        enter(test, &self.cases[index], &tallies);
        let (culprits, note) = blame::culprits(&self.cases[index], &self.participants, &tallies);
        test.notes.extend(note);
        for new in culprits {
            let is_same = |known: &Culprit| (known.rank, &known.device) == (new.rank, &new.device);
            if !self.report.culprits.iter().any(is_same) {
                self.report.culprits.push(new);
            }
        }
        test.clone()
    }

    pub(super) fn set_transports(&mut self, transports: Vec<String>) {
        if let Some(library) = &mut self.report.collective_library {
            library.transports = transports;
        }
    }

    /// `ending` is what stopped the run before its end.
    pub(super) fn reports(&self, ending: Option<&Error>) -> Reports {
        let ending = self.ending.as_ref().or(ending);
        let with = |tests: &[Test]| {
            let mut report = Report { tests: tests.into(), ..self.report.clone() };
            if let Some(error) = ending {
                report.status = error.status();
                match report.tests.iter_mut().find(|test| test.status == Status::Skipped) {
                    Some(next) => {
                        (next.status, next.reason) = (error.status(), Some(error.to_string()))
                    }
                    None => report.notes.push(Note::new(Note::CUT_SHORT, error.to_string())),
                }
            }
            report.settle_status();
            report
        };
        if self.report.ranks.is_empty() {
            return Reports::of_one(with(&self.all), ending.cloned());
        }
        let mut own = Report { ranks: Vec::new(), ..with(&self.own) };
        own.culprits.retain(|culprit| culprit.rank == self.process);
        let mut whole = (self.process == 0).then(|| with(&self.all));
        if let Some(Report { ranks, culprits, status, .. }) = &mut whole {
            let of_rest = if *status == Status::Corrupt && !culprits.is_empty() {
                Status::Pass
            } else {
                *status
            };
            ranks.iter_mut().for_each(|rank| rank.status = of_rest);
            culprits
                .iter()
                .for_each(|culprit| ranks[culprit.rank as usize].status = culprit.status);
        }
        Reports { own, whole, ending: ending.cloned() }
    }
}
