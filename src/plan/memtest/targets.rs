//! How much of each memory may be tested without harm to the host or to a running job.

use std::str::FromStr;

use crate::error::Error;
use crate::integrity::TILE_BYTES;
use crate::plan::Location;
use crate::system::{Gpu, System};
use crate::units::{approximate_size, compact_size, parse_size};

/// Of the free memory of a GPU that a job is using, no more than one part in this many is taken.
const MODEST_PARTS: u64 = 8;
/// The share of the host's free memory that is tested by default.
const HOST_SHARE: f64 = 0.8;
const HOST_RESERVE_BYTES: u64 = 256 << 20;

/// What `--size` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Amount {
    /// Of what is free, in percent.
    Percent(f64),
    Bytes(u64),
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else {
            let bytes = Some(parse_size(text)?).filter(|&bytes| bytes >= TILE_BYTES);
            return bytes
                .map(Self::Bytes)
                .ok_or(format!("the least is {}", compact_size(TILE_BYTES)));
        };
        let percent =
            number.trim().parse().ok().filter(|&percent| percent > 0.0 && percent <= 100.0);
        percent.map(Self::Percent).ok_or("a share must be above 0% and at most 100%".into())
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => write!(f, "{bytes}"),
        }
    }
}

/// One memory, and how much of it to test.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub location: Location,
    /// Whole tiles.
    pub bytes: u64,
    pub total_bytes: u64,
    /// Whether the user gave the size, so that less will not do.
    pub is_exact: bool,
    /// Why the size that the user gave does not fit.
    pub refusal: Option<Error>,
    /// Why it is less than all that is free.
    pub limited_by: Option<String>,
    /// Whether nothing else uses the memory, so that its regions should be equally fast.
    pub is_undisturbed: bool,
}

impl Target {
    pub(crate) fn name(location: Location) -> String {
        format!("{location} memory test")
    }
}

/// Whether another process has some of a GPU's memory. A container may hide the process, but not
/// that more is taken than our own context needs.
pub(crate) fn is_in_use(system: &System, gpu: &Gpu) -> bool {
    let card = system.survey.as_ref().and_then(|survey| survey.card(&gpu.pci_address));
    let ours_at_most = (gpu.memory_bytes / 8).min(1 << 30).max(gpu.memory_bytes / 64);
    let taken = gpu.free_bytes.map_or(0, |free| gpu.memory_bytes.saturating_sub(free));
    card.is_some_and(|card| card.other_processes > Some(0))
        || !gpu.integrated && taken > ours_at_most
}

/// The snapshot with only that much free on each GPU as may be taken beside its other users.
pub(crate) fn sparing_other_jobs(system: &System) -> System {
    let mut spared = system.clone();
    for gpu in spared.gpus.iter_mut().filter(|gpu| is_in_use(system, gpu)) {
        gpu.free_bytes = gpu.free_bytes.map(|free| free / MODEST_PARTS);
    }
    spared
}

/// `is_modest` keeps to a modest share of the host's memory too, as `check` must.
pub(crate) fn targets(
    system: &System,
    memories: &[Location],
    amount: Option<Amount>,
    is_modest: bool,
) -> Vec<Target> {
    let gpu = |at: Location| at.kind.is_on_gpu().then(|| &system.gpus[at.index as usize]);
    let is_hosts = |at: Location| gpu(at).is_none_or(|gpu| gpu.integrated);
    let free_and_total = |at: Location| match gpu(at) {
        Some(gpu) => (gpu.free_bytes.unwrap_or(gpu.memory_bytes), gpu.memory_bytes),
        None => {
            let node = &system.numa_nodes[at.index as usize];
            let free = node.available_bytes.or(system.available_memory_bytes).unwrap_or(0);
            (free, node.total_bytes.unwrap_or(free))
        }
    };
    // Several nodes share what the host and our cgroup have left.
    let of_host = memories.iter().filter(|&&at| is_hosts(at));
    let claimed: f64 = of_host.map(|&at| free_and_total(at).0 as f64).sum();
    let host_share =
        system.available_memory_bytes.map_or(1.0, |all| (all as f64 / claimed).min(1.0));

    let target = |&location: &Location| {
        let (mut free, total_bytes) = free_and_total(location);
        let mut reserve = free / 512;
        if is_hosts(location) {
            free = (free as f64 * host_share) as u64;
            reserve = (free / 20).max(HOST_RESERVE_BYTES);
        }
        let usable = free.saturating_sub(reserve);
        let in_use = gpu(location).is_some_and(|gpu| is_in_use(system, gpu));
        let (bytes, limited_by) = match amount {
            Some(Amount::Bytes(bytes)) => (bytes, None),
            Some(Amount::Percent(percent)) => ((free as f64 * percent / 100.0) as u64, None),
            None if in_use => (free / MODEST_PARTS, Some("another process is using the GPU")),
            None if !is_hosts(location) => (usable, None),
            None if is_modest => (free / MODEST_PARTS, Some("the host uses the same memory")),
            None => ((free as f64 * HOST_SHARE) as u64, Some("the host needs some of it")),
        };
        Target {
            location,
            bytes: bytes.min(usable) / TILE_BYTES * TILE_BYTES,
            total_bytes,
            is_exact: matches!(amount, Some(Amount::Bytes(_))),
            refusal: (matches!(amount, Some(Amount::Bytes(_))) && bytes > usable)
                .then(|| shortage(location, bytes, free, usable)),
            limited_by: limited_by.map(Into::into),
            is_undisturbed: !in_use && !is_hosts(location),
        }
    };
    memories.iter().map(target).collect()
}

fn shortage(location: Location, bytes: u64, free: u64, usable: u64) -> Error {
    let [bytes, free, usable] = [bytes, free, usable].map(approximate_size);
    Error::unavailable(format!(
        "{bytes} does not fit in {location}, where {free} is free and {usable} of that may be tested"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::MemoryKind;
    use crate::system::NumaNode;

    #[test]
    fn nodes_and_integrated_gpus_together_stay_within_the_cgroup() {
        let node = NumaNode { available_bytes: Some(100 << 30), ..NumaNode::default() };
        let apu = Gpu { integrated: true, memory_bytes: 100 << 30, ..Gpu::default() };
        let system = System {
            numa_nodes: vec![node; 2],
            gpus: vec![apu],
            available_memory_bytes: Some(12 << 30),
            ..System::default()
        };
        let memories = [(MemoryKind::Pinned, 0), (MemoryKind::Pinned, 1), (MemoryKind::Device, 0)];
        let memories = memories.map(|(kind, index)| Location::new(kind, index));
        let gibibytes = |amount, is_modest| {
            let all = targets(&system, &memories, amount, is_modest);
            all.iter().find_map(|one| one.refusal.clone()).map_or(Ok(()), Err)?;
            Ok((all.iter().map(|one| one.bytes).sum::<u64>() as f64 / 1024f64.powi(3) * 100.0)
                .round()
                / 100.0)
        };
        assert_eq!(gibibytes(Some(Amount::Percent(100.0)), false), Ok(11.25));
        assert_eq!(gibibytes(None, false), Ok(9.6));
        assert_eq!(gibibytes(None, true), Ok(1.5));
        assert!(matches!(
            gibibytes(Some(Amount::Bytes(4 << 30)), false),
            Err(Error::Unavailable(_))
        ));
    }
}
