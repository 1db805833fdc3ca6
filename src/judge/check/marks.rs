//! What each path should reach, and which others it should be level with.

use super::links;
use crate::plan::check::{Path, Subject};
use crate::report::{CheckedPath, Limit, PathKind};
use crate::system::{Gpu, System};

/// Shares of the limit: a path is slow under the first, and passes from the second.
pub(super) type Marks = (f64, f64);

/// Healthy cards reach from 64% (H200, by DCGM's method) to 90%.
pub(super) const GPU_MEMORY: Marks = (0.60, 0.60);
/// Packet headers alone take 10 to 15% of the line rate.
pub(super) const PCIE: Marks = (0.65, 0.80);
/// Each direction also carries the other's requests and acknowledgements.
pub(super) const PCIE_BOTH_WAYS: Marks = (0.45, 0.65);
pub(super) const NVLINK: Marks = (0.60, 0.70);
/// A healthy link reaches about 75%.
pub(super) const XGMI: Marks = (0.55, 0.65);
pub(super) const ALL_TO_ALL: Marks = (0.40, 0.50);

/// Gives a planned path its siblings, its limit and its marks.
pub(crate) fn apply_to(path: &mut Path, system: &System) {
    let gpu = |index: u32| &system.gpus[index as usize];
    let (siblings, limit, marks) = match (&path.subject, path.listing.kind) {
        (&Subject::Node(index), _) => match system.numa_nodes[index as usize].cores {
            // A node without cores is at a distance of its own, and has no equals.
            0 => return,
            cores => (format!("{cores} cores of {}", system.cpu_model), None, None),
        },
        (Subject::Ranks, _) | (_, PathKind::Gpu) => return,
        (&Subject::Gpu(index), PathKind::GpuMemory) => {
            (gpu(index).name.clone(), Limit::of_memory(gpu(index)), Some(GPU_MEMORY))
        }
        (&Subject::Gpu(index), kind) => of_host_link(system, gpu(index), kind),
        (Subject::GpuPairs(pairs), kind) => {
            let way =
                |&[from, to]: &[u32; 2]| (from, links::between(system, from as usize, to as usize));
            let ways: Vec<_> = pairs.iter().map(way).collect();
            let (name, way) = (&gpu(ways[0].0).name, &ways[0].1);
            if kind == PathKind::AllToAll {
                let siblings = format!("{} transfers among {name}", ways.len());
                (siblings, links::all_at_once(&ways), Some(ALL_TO_ALL))
            } else {
                (format!("{name} over {}", way.description), way.limit.clone(), way.marks)
            }
        }
        (&Subject::Nic(index), _) => {
            let limit = links::nic(&system.nics[index as usize]);
            (limit.as_ref().map(|limit| limit.basis.clone()).unwrap_or_default(), limit, Some(PCIE))
        }
    };
    path.listing.siblings = siblings;
    set(&mut path.listing, limit, marks);
}

pub(super) fn set(path: &mut CheckedPath, limit: Option<Limit>, marks: Option<Marks>) {
    let marks = limit.as_ref().zip(marks);
    path.floor_gb_per_s = marks.map(|(limit, (floor, _))| limit.gb_per_s * floor);
    path.pass_gb_per_s = marks.map(|(limit, (_, pass))| limit.gb_per_s * pass);
    path.limit = limit;
}

fn of_host_link(
    system: &System,
    gpu: &Gpu,
    kind: PathKind,
) -> (String, Option<Limit>, Option<Marks>) {
    let link = links::host_link(system, gpu);
    // A slot that is narrow by design is no sibling of a wide one.
    let slot = format!("{} on {}", gpu.name, link.as_ref().map_or("its link", |link| &link.basis));
    if kind != PathKind::HostBothWays {
        return (slot, link, Some(PCIE));
    }
    // With one copy engine, the directions take turns.
    let both = link.map(|one| match gpu.copy_engines {
        Some(1) => one,
        _ => Limit {
            gb_per_s: 2.0 * one.gb_per_s,
            basis: format!("{}, in two directions", one.basis),
        },
    });
    (slot, both, Some(PCIE_BOTH_WAYS))
}
