//! The rates that the hardware cannot exceed.

pub(super) mod links;

use crate::plan::{ExecutorKind, Location, MemoryKind, NicEnd, Route, Transfer};
use crate::report::Limit;
use crate::system::System;

fn named(limit: Limit, part: &str, users: usize) -> Limit {
    let users_text = if users > 1 { format!(", over {users} buffers") } else { String::new() };
    Limit {
        gb_per_s: limit.gb_per_s / users as f64,
        basis: format!("{part}: {}{users_text}", limit.basis),
    }
}

fn narrowest(limits: impl Iterator<Item = Option<Limit>>) -> Option<Limit> {
    limits.collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.gb_per_s.total_cmp(&b.gb_per_s))
}

/// Whether the limit of a route is known only from a survey of the GPUs' links.
pub(crate) fn needs_survey(route: &Route, system: &System) -> bool {
    let gpu = system.gpus.get(route.mover.index as usize).filter(|_| route.mover.kind.is_gpu());
    gpu.is_some_and(|gpu| {
        route.locations().any(|at| {
            if at.kind.is_on_gpu() { !at.is_on_card(gpu, system) } else { !gpu.is_on_pcie() }
        })
    })
}

/// The payload rate that the narrowest part of a transfer allows, if all its parts are known.
/// `system` is that of its executor's rank.
pub(crate) fn of(transfer: &Transfer, system: &System) -> Option<Limit> {
    let (route, mover) = (&transfer.route, transfer.route.mover);
    if let Some(ends) = route.nic_ends() {
        let of_end = |end: NicEnd| {
            let nic = system.nics.get(end.nic(system)? as usize)?;
            Some(named(links::nic(nic)?, &nic.name, 1))
        };
        return narrowest(ends.into_iter().filter(|end| end.rank == mover.rank).map(of_end));
    }
    // Nothing tells the links of a pod.
    let gpu = system
        .gpus
        .get(mover.index as usize)
        .filter(|_| mover.kind.is_gpu() && !transfer.spans_ranks())?;
    let is_own = |at: &Location| at.kind.is_on_gpu() && at.is_on_card(gpu, system);
    if route.locations().any(|at| at.kind == MemoryKind::Managed) {
        // Its pages may be anywhere.
        return None;
    } else if route.locations().all(is_own) {
        return Some(named(Limit::of_memory(gpu)?, "GPU memory", route.locations().count()));
    }
    // The driver may give a copy between other devices to one of them.
    let has_own_end = mover.kind != ExecutorKind::Dma || route.locations().any(is_own);
    let of_buffer = |at: &Location, side: &[Location], is_source: bool| {
        let on_gpus = side.iter().filter(|other| other.kind.is_on_gpu());
        if !at.kind.is_on_gpu() {
            let link = links::host_link(system, gpu)?;
            return Some(named(link, "host link", side.len() - on_gpus.count()));
        }
        let [from, to] = if is_source { [at.index, mover.index] } else { [mover.index, at.index] };
        let way = Some(links::between(system, from, to)).filter(|_| has_own_end)?;
        let users =
            on_gpus.filter(|other| !is_own(other) && (way.is_shared || other.index == at.index));
        Some(named(way.limit?, "peer link", users.count()))
    };
    let sides = [(&route.sources, true), (&route.destinations, false)];
    narrowest(sides.into_iter().flat_map(|(side, is_source)| {
        side.iter().filter(|at| !is_own(at)).map(move |at| of_buffer(at, side, is_source))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::tests::{h100, parse};

    fn limit(spec: &str) -> Option<f64> {
        of(&parse(spec).transfers[0], &h100()).map(|limit| limit.gb_per_s.round())
    }

    #[test]
    fn local_buffers_share_the_memorys_traffic() {
        assert_eq!(limit("G0->G0->N"), Some(3352.0));
        assert_eq!(limit("G0->D0->G0"), Some(1676.0));
        assert_eq!(limit("G0G0->G0->G0"), Some(1117.0));
    }

    #[test]
    fn each_direction_of_the_host_link_has_its_own_rate() {
        assert_eq!(limit("C0->G0->C0"), Some(63.0));
        assert_eq!(limit("G0->G0->C0C0"), Some(32.0));
    }

    #[test]
    fn what_is_not_known_has_no_limit() {
        assert_eq!(limit("C0->C0->C0"), None);
        assert_eq!(limit("M0->G0->G0"), None);
    }
}
