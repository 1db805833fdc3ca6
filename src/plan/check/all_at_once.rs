//! The load between the rounds of a burn-in: every memory, link and NIC at the same time.

use super::{Path, Subject};
use crate::plan::memtest::sparing_other_jobs;
use crate::plan::{Test, Transfer, validate};
use crate::report::{self, PathKind};
use crate::system::System;

const NAME: &str = "all at once";

/// Whether a path's transfers are part of the load. These kinds cross every link once each way.
fn includes(path: &Path) -> bool {
    use PathKind::{AllToAll, GpuMemory, HostBothWays, HostMemory, Nic};
    let kinds = [HostMemory, GpuMemory, HostBothWays, AllToAll, Nic];
    path.test.is_some() && kinds.contains(&path.listing.kind)
}

/// Its transfers are those of the included `paths` in their order, made smaller until all fit.
pub(crate) fn path(paths: &[Path], system: &System, padding: u64) -> Option<Path> {
    const WHOLE: u64 = 1 << 20;
    let tests = paths.iter().filter(|path| includes(path)).flat_map(|path| &path.test);
    let all: Vec<_> = tests.flat_map(|test| &test.transfers).collect();
    all.first()?;
    let scaled = |parts: u64| -> Vec<_> {
        let smaller =
            |&one: &&Transfer| Transfer { bytes: one.bytes.div_ceil(WHOLE / parts), ..one.clone() };
        all.iter().map(smaller).collect()
    };
    let build = |parts| Ok(vec![Test { transfers: scaled(parts), ..Test::default() }]);
    let parts =
        validate::largest_size_that_fits(build, WHOLE, &sparing_other_jobs(system), 0, padding);
    Some(Path::new(PathKind::AllAtOnce, NAME.into(), Subject::Other, scaled(parts)))
}

/// The index of each path that is part of the `load`, with the results of its transfers there.
pub(crate) fn parts<'a, 'b>(
    paths: impl Iterator<Item = &'b Path>,
    load: &'a report::Test,
) -> Vec<(usize, &'a [report::Transfer])> {
    let mut rest = &load.transfers[..];
    let part = |(index, path): (usize, &Path)| {
        let count = path.test.as_ref().filter(|_| includes(path))?.transfers.len();
        Some((index, rest.split_off(..count)?))
    };
    paths.enumerate().filter_map(part).collect()
}
