//! From the processes' tallies to the reports of `collective`.

use serde::{Deserialize, Serialize};

use super::blame;
use crate::engine::collective::Tally;
use crate::error::Error;
use crate::judge::collective::{Symptom, needless_sockets};
use crate::plan::collective::{Case, Participant};
use crate::plan::value_name;
use crate::report::{CollectiveCalls, Culprit, Note, Place, Report, Status, Test, Transfer};
use crate::session::Reports;
use crate::stats::gb_per_s;
use crate::system::System;
use crate::units::format_size;

/// What a participant runs on.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Device {
    pub gpu: Option<u32>,
    /// What names it in a culprit.
    pub culprit: Culprit,
    chassis_serial: Option<String>,
}

impl Device {
    /// A GPU of this process, or else its host.
    pub(super) fn of(system: &System, gpu: Option<u32>) -> Self {
        let (host, chassis_serial) = (system.host.clone(), system.serial.clone());
        let culprit = match gpu.map(|index| (index, &system.gpus[index as usize])) {
            Some((index, gpu)) => Culprit {
                host,
                device: Some(format!("G{index}")),
                pci_address: Some(gpu.pci_address.clone()),
                serial: gpu.serial.clone(),
                uuid: gpu.uuid.clone(),
                ..Culprit::default()
            },
            None => Culprit { host, serial: chassis_serial.clone(), ..Culprit::default() },
        };
        Self { gpu, culprit, chassis_serial }
    }

    /// What tells a GPU from the others of its host.
    pub(super) fn identity(&self) -> Option<String> {
        self.culprit.uuid.clone().or(self.culprit.pci_address.clone())
    }

    pub(super) fn host(&self) -> Culprit {
        let (host, serial) = (self.culprit.host.clone(), self.chassis_serial.clone());
        Culprit { host, serial, ..Culprit::default() }
    }

    pub(super) fn name(&self) -> &str {
        self.culprit.device.as_deref().unwrap_or("the process")
    }

    /// Its name as the peer of another.
    pub(super) fn name_beside(&self, other: &Self) -> String {
        let Culprit { host, device, .. } = self.culprit.clone();
        device.filter(|_| host == other.culprit.host).unwrap_or(host)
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
    let is_intact = tallies.iter().all(Tally::is_intact);
    // A process that takes no part has timed nothing.
    let seconds =
        |tally: &Tally| tally.seconds_per_call().filter(|_| is_intact && !tally.damage.is_empty());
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

fn bus_rate(test: &Test) -> Option<f64> {
    test.collective.as_ref()?.bus_gb_per_s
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
        if error.is_none() || !tally.is_intact() {
            enter(&mut self.own[index], &self.cases[index], std::slice::from_ref(tally));
        }
        if let Some(test) =
            self.all.get_mut(index).filter(|_| self.own[index].status == Status::Corrupt)
        {
            enter(test, &self.cases[index], std::slice::from_ref(tally));
        }
    }

    /// Returns the test as this process knows it.
    pub(super) fn enter_all(
        &mut self,
        index: usize,
        tallies: Option<Vec<Tally>>,
        floor: Option<f64>,
    ) -> Test {
        let Some(tallies) = tallies else { return self.own[index].clone() };
        let test = &mut self.all[index];
        enter(test, &self.cases[index], &tallies);
        let shortfall = bus_rate(test).zip(floor).filter(|(rate, floor)| rate < floor);
        test.reason = shortfall.map(|(_, floor)| format!("under its floor of {floor:.1} GB/s"));
        test.status = shortfall.map_or(test.status, |_| Status::Slow);
        let (culprits, note) = blame::culprits(&self.cases[index], &self.participants, &tallies);
        test.notes = Vec::from_iter(note);
        self.add(culprits);
        self.all[index].clone()
    }

    fn add(&mut self, culprits: Vec<Culprit>) {
        for new in culprits {
            let is_same = |known: &Culprit| (known.rank, &known.device) == (new.rank, &new.device);
            if !self.report.culprits.iter().any(is_same) {
                self.report.culprits.push(new);
            }
        }
    }

    /// In the first process: the test to repeat on smaller groups. Damage is likeliest at its largest size.
    pub(super) fn unexplained(&self) -> Option<(usize, Symptom)> {
        let has_no_culprit =
            |test: &Test| test.notes.iter().any(|note| note.code == Note::NO_CULPRIT);
        let tests = self.all.iter().enumerate();
        let damaged = tests.clone().filter(|(_, test)| has_no_culprit(test));
        let largest = damaged.max_by_key(|(index, _)| self.cases[*index].bytes());
        let mut slow = tests.filter(|(_, test)| test.status == Status::Slow);
        let slow =
            slow.next().and_then(|(index, test)| Some((index, Symptom::Slow(bus_rate(test)?))));
        largest.map(|(index, _)| (index, Symptom::Damage)).or(slow)
    }

    /// Takes in what smaller groups showed of a test.
    pub(super) fn explain(&mut self, index: usize, found: Result<Vec<Culprit>, Note>) {
        self.all
            .iter_mut()
            .for_each(|test| test.notes.retain(|note| note.code != Note::NO_CULPRIT));
        match found {
            Ok(culprits) => self.add(culprits),
            Err(note) => self.all[index].notes.push(note),
        }
    }

    pub(super) fn set_transports(&mut self, transports: Vec<String>) {
        let Report { collective_library: Some(library), system, notes, .. } = &mut self.report
        else {
            return;
        };
        library.transports = transports;
        notes.extend(needless_sockets(library, system).map(|text| Note::new("sockets", text)));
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
            let of_rest =
                if matches!(status, Status::Corrupt | Status::Slow) && !culprits.is_empty() {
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
