//! `peak`: the attainable rates of each memory, and a user's own kernel against them.

use crate::error::Result;
use crate::judge::rating;
use crate::plan::peak::{self, OPERATIONS, Scope};
use crate::plan::presets::Plan;
use crate::plan::{Location, MemoryKind, RankPlan};
use crate::report::peak::memory_table;
use crate::report::{Command, Limit, Note, Rating, Report};
use crate::session::{Context, Reports, Session, Workload};
use crate::system::System;
use crate::units::SizeRange;

pub(crate) struct Peak {
    /// The only memory to measure.
    pub memory: Option<Location>,
    pub has_given_size: bool,
    pub has_own_pattern: bool,
    /// The user's own kernel.
    pub rating: Option<Rating>,
    /// Whether its time was given as a bare number.
    pub lacks_time_unit: bool,
}

impl Peak {
    fn rated_memory(&self, system: &System) -> Location {
        let kind = if system.gpus.is_empty() { MemoryKind::Pinned } else { MemoryKind::Device };
        self.memory.unwrap_or(Location::new(kind, 0))
    }
}

impl Workload for Peak {
    fn blank_report(&self) -> Report {
        Report::blank(Command::Peak)
    }

    fn plan(&self, systems: &[System], rank: u32, sizes: SizeRange) -> Result<RankPlan> {
        RankPlan::replicated(systems, rank, |system| {
            let scope = Scope {
                memory: self.rating.as_ref().map(|_| self.rated_memory(system)).or(self.memory),
                ladder: !self.has_given_size && self.rating.is_none(),
                has_own_pattern: self.has_own_pattern,
            };
            Ok(Plan::of(peak::tests(system, sizes, scope)))
        })
    }

    fn run(&self, session: Session, context: &mut Context) -> Result<Reports> {
        let mut reports = session.run(context);
        if let Some(rating) = &self.rating {
            for report in reports.iter_mut() {
                rate(report, self.rated_memory(&report.system), rating.clone());
                let time = rating.elapsed_seconds;
                let text = format!(
                    "--elapsed {time} has no unit, and was read as seconds; for milliseconds, write {time}ms"
                );
                report
                    .notes
                    .extend(self.lacks_time_unit.then(|| Note::new("assumed-seconds", text)));
            }
        }
        Ok(reports)
    }
}

fn rate(report: &mut Report, memory: Location, mut kernel: Rating) {
    let table = memory_table(memory);
    let traffic = |(name, sources, destinations): (&str, usize, usize)| {
        let tests = report.tests.iter().filter(|test| {
            test.place.as_ref().is_some_and(|place| place.table == table && place.column == name)
        });
        let transfers = tests.filter_map(|test| test.transfers.first());
        let largest = transfers.clone().next_back()?.bytes;
        let rates =
            transfers.filter(|one| one.bytes == largest).filter_map(|one| one.traffic_gb_per_s);
        let writes = destinations as f64 / (sources + destinations) as f64;
        Some((writes, rates.reduce(f64::max)?))
    };
    let gpu = report.system.gpus.get(memory.index as usize).filter(|_| memory.kind.is_on_gpu());
    kernel.memory = memory.to_string();
    kernel.theoretical_gb_per_s = gpu.and_then(Limit::of_memory).map(|limit| limit.gb_per_s);
    kernel.attainable_gb_per_s =
        rating::attainable(&kernel, OPERATIONS.into_iter().filter_map(traffic).collect());
    report.rating = Some(kernel);
}
