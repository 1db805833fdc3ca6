//! What the tools that time GPU copies share in planning and reading them.

use crate::error::{Error, Result};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Transfer};
use crate::report;
use crate::system::{NumaNode, System};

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
    (kind, index): (ExecutorKind, u32),
    bytes: u64,
    repeats: u32,
) -> Transfer {
    let mut transfer = Transfer::new(&[from], ExecutorId::new(kind, index), &[to], bytes);
    transfer.tuning.sub_iterations = Some(repeats);
    transfer.with_any_engine()
}

/// The time of one pass of these transfers in one sample, from the first start to the last end.
pub(super) fn span(transfers: &[report::Transfer], sample: usize, passes: u32) -> f64 {
    let start = |one: &report::Transfer| one.start_seconds.unwrap_or(0.0) / f64::from(passes);
    let last = transfers.iter().map(|one| start(one) + one.seconds[sample]).fold(0.0, f64::max);
    last - transfers.iter().map(start).fold(f64::INFINITY, f64::min)
}

pub(super) fn are_peers(system: &System, one: u32, other: u32) -> bool {
    let reaches = |from: u32, to| system.gpus[from as usize].has_access_to(to);
    one != other && reaches(one, other) && reaches(other, one)
}
