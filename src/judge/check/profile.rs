//! A profile that holds a fleet to the reports of its good nodes.

use super::inventory;
use crate::error::{Error, Result};
use crate::plan::check::profile::{Expected, Profile};
use crate::report::{CheckedPath, PathKind, Report, Status};

/// A floor is this share of the slowest good path of its kind.
pub(crate) const SHARE_OF_SLOWEST: f64 = 0.9;

/// These get no floor, since their rates depend on how the check was run.
const VARYING_KINDS: [PathKind; 5] = [
    PathKind::Messages,
    PathKind::Fabric,
    PathKind::Collective,
    PathKind::MemoryTest,
    PathKind::AllAtOnce,
];

/// Takes one more report into a profile.
pub(crate) fn learn(profile: &mut Profile, report: &Report) -> Result<()> {
    let Some(check) = &report.check else {
        return Err(Error::input(format!(
            "it is a report of `{}`, not of `check`",
            report.command
        )));
    };
    if report.status != Status::Pass {
        let status = report.status.name();
        return Err(Error::input(format!("its status is {status}, and only a pass is a model")));
    }
    let cards = inventory::cards(&report.system);
    let is_only_model = |name: &&String| cards.iter().all(|gpu| gpu.name == **name);
    let expect = Expected {
        gpus: Some(cards.len()),
        gpu_name: cards.first().map(|gpu| &gpu.name).filter(is_only_model).cloned(),
        nics: Some(inventory::active_nics(&report.system)),
        numa_nodes: Some(report.system.numa_nodes.len()),
    };
    if profile.expect != Expected::default() && profile.expect != expect {
        return Err(Error::input(
            "its GPUs, NICs or NUMA nodes are not those of the reports before",
        ));
    }
    profile.expect = expect;
    // A floor for messages would fail every check of a lone node.
    let is_model =
        |path: &&CheckedPath| !VARYING_KINDS.contains(&path.kind) && !path.is_waived_failure();
    let paths = check.paths.iter().chain(check.nodes.iter().flat_map(|node| &node.paths));
    for path in paths.filter(is_model) {
        let floor = path.gb_per_s.map(|rate| (rate * SHARE_OF_SLOWEST * 10.0).floor() / 10.0);
        if let Some(floor) = floor.filter(|&floor| floor > 0.0) {
            profile
                .floors
                .entry(path.kind)
                .and_modify(|old| *old = old.min(floor))
                .or_insert(floor);
        }
    }
    Ok(())
}
