//! Sessions for presets.

mod ledger;
pub(crate) mod stress;

use std::cell::RefCell;

use super::{Session, Size};
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::judge;
use crate::plan::presets::Plan;
use crate::report::{Preset, Report};
use crate::system::System;
use crate::units::SizeRange;

/// A preset that is ready to run.
pub(crate) struct PresetSession {
    pub session: Session,
    commands: Vec<String>,
}

impl PresetSession {
    pub(crate) fn plan(
        name: &str,
        system: System,
        settings: Settings,
        size: Size,
        planner: &dyn Fn(&System, SizeRange) -> Result<Plan>,
    ) -> Result<Self> {
        // A default size may take several tries, of which the last is the one that runs.
        let latest = RefCell::new(Plan::default());
        let tests = |system: &System, sizes| {
            let mut plan = planner(system, sizes)?;
            if let (Size::Given(_), Some(why)) = (size, plan.ignores_size) {
                return Err(Error::input(format!("--size would have no effect: {why}")));
            }
            let tests = std::mem::take(&mut plan.tests);
            latest.replace(plan);
            Ok(tests)
        };
        let mut session = Session::plan("preset", system, settings, size, &tests)?;
        let plan = latest.into_inner();
        session.report.notes.extend(plan.notes());
        introduce(&mut session.report, Preset { tables: plan.tables, ..Preset::default() }, name);
        Ok(Self { session, commands: plan.commands })
    }

    /// Fills in the tables of the report that the session gave.
    pub(crate) fn conclude(&self, mut report: Report) -> Report {
        for table in report.preset.iter_mut().flat_map(|preset| &mut preset.tables) {
            judge::presets::fill(table, &report.tests, &self.commands);
        }
        report
    }
}

fn introduce(report: &mut Report, preset: Preset, name: &str) {
    report.preset = Some(Preset { name: name.into(), ..preset });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::presets::p2p;
    use crate::plan::presets::tests::node;

    #[test]
    fn the_tables_follow_a_default_size_that_was_lowered() {
        let system = System { available_memory_bytes: Some(100 << 20), ..node(0) };
        let planner = |system: &System, sizes| p2p::plan(system, sizes, &p2p::Options::default());
        let size = Size::Default(256 << 20);
        let preset = PresetSession::plan("p2p", system, Settings::default(), size, &planner);
        let report = preset.unwrap().session.list();
        assert_eq!(report.notes[0].code, "size-lowered");
        assert_eq!(report.tests[0].transfers[0].bytes, 16 << 20);
        assert!(report.preset.unwrap().tables[0].title.ends_with(", 16 MiB"));
    }
}
