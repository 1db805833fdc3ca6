//! What the tools share in planning copies, and in handing them to the engine one test at a time,
//! so that they can print as they go.

use std::time::Duration;

use crate::engine::{Engine, Settings};
use crate::error::{Error, Result};
use crate::plan::{self, Location, MemoryKind, Mover, MoverKind, Transfer};
use crate::report::{self, Status};
use crate::runner::{Session, Size};
use crate::system::{NumaNode, System};
use crate::units::{SizeRange, format_size};

const SLOWEST_BYTES_PER_SECOND: u64 = 1_000_000_000;

/// This host, which must have a GPU.
pub(super) fn discover_gpus() -> Result<System> {
    let system = System::discover();
    if system.gpus.is_empty() {
        let reason = system.no_gpu_reason.as_deref().unwrap_or("the runtime lists none");
        return Err(Error::input(format!("no GPU was found: {reason}")));
    }
    Ok(system)
}

/// The node that memory comes from in a tool that leaves placement to the process: the GPU's own,
/// unless a binding such as `numactl`'s keeps the process off it.
pub(super) fn home_node(system: &System, gpu: u32) -> u32 {
    let nearest = system.node_index(Location::new(MemoryKind::NearestPinned, gpu));
    let usable = |node: &NumaNode| node.memory_allowed && !node.cpus.is_empty();
    if system.numa_nodes.get(nearest as usize).is_some_and(usable) {
        return nearest;
    }
    system.numa_nodes.iter().position(usable).map_or(nearest, |index| index as u32)
}

pub(super) fn on_gpu(gpu: u32) -> Location {
    Location::new(MemoryKind::Device, gpu)
}

/// A copy that is made `repeats` times back to back in each iteration.
pub(super) fn copy(
    (from, to): (Location, Location),
    (kind, index): (MoverKind, u32),
    bytes: u64,
    repeats: u32,
) -> Transfer {
    let mut transfer = Transfer::new(&[from], Mover::new(kind, index), &[to], bytes);
    transfer.tuning.sub_iterations = Some(repeats);
    transfer
}

/// The time of one pass of these transfers in one sample, from the first start to the last end.
pub(super) fn span(transfers: &[report::Transfer], sample: usize, passes: u32) -> f64 {
    let start = |one: &report::Transfer| one.start_seconds.unwrap_or(0.0) / f64::from(passes);
    let last = transfers.iter().map(|one| start(one) + one.seconds[sample]).fold(0.0, f64::max);
    last - transfers.iter().map(start).fold(f64::INFINITY, f64::min)
}

pub(super) fn mean(values: &[f64]) -> f64 {
    if values.is_empty() { 0.0 } else { values.iter().sum::<f64>() / values.len() as f64 }
}

pub(super) fn are_peers(system: &System, one: u32, other: u32) -> bool {
    one != other && reaches(system, one, other) && reaches(system, other, one)
}

/// Whether one GPU can access another's memory.
pub(super) fn reaches(system: &System, from: u32, to: u32) -> bool {
    system.gpus[from as usize].peers.get(to as usize).is_some_and(|link| link.access)
}

pub(super) fn test(name: &str, transfers: Vec<Transfer>) -> plan::Test {
    plan::Test { name: name.into(), origin: Some(name.into()), transfers, ..plan::Test::default() }
}

/// Checks all the tests against the hardware before any runs. Their sizes are never lowered,
/// since thresholds are tuned to them.
pub(super) fn session<'a>(
    system: &System,
    mut settings: Settings,
    tests: impl IntoIterator<Item = &'a plan::Test>,
) -> Result<Session> {
    let tests: Vec<_> = tests.into_iter().cloned().collect();
    let transfers = || tests.iter().flat_map(|test| &test.transfers);
    // These tools have no flag for the timeout, so it grows with the longest iteration.
    let moved = transfers().map(|one| one.bytes.saturating_mul(one.tuning.passes().into())).max();
    settings.timeout += Duration::from_secs(moved.unwrap_or(0) / SLOWEST_BYTES_PER_SECOND);
    let sizes = || transfers().map(|transfer| transfer.bytes);
    let (first, last) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
    let size = Size::Given(SizeRange { first, last });
    Session::plan("as", system.clone(), settings, size, &|_, _| Ok(tests.clone()))
}

pub(super) struct Meter<'a> {
    engine: Engine<'a>,
    /// The worst so far.
    pub status: Status,
}

impl<'a> Meter<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        Self { engine: Engine::new(&session.hardware, &session.settings), status: Status::Skipped }
    }

    /// The result if the test passed. Otherwise standard error has heard why not.
    pub(super) fn measure(&mut self, test: &plan::Test) -> Result<Option<report::Test>> {
        let result = self.engine.measure(test, &mut |_| ());
        self.status = self.status.worse(result.status);
        tell_trouble(&result);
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
