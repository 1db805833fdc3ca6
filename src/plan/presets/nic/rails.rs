//! Which NICs take part, which rank drives each, and which are on the same rail.

use std::collections::{BTreeSet, HashMap};

use super::nearest_memory;
use crate::plan::MemoryKind;
use crate::report::{Culprit, Note, Status};
use crate::stats::commonest;
use crate::system::{Nic, System};

/// How many NICs a note names before it only counts them.
const NAMED: usize = 16;

/// A rank, and the index of a NIC in its snapshot.
pub(super) type RankNic = (u32, u32);

/// The NICs in a grid. A row is a host, or a rank if all are on one host.
pub(super) struct Rails {
    /// Each row's ranks.
    pub rows: Vec<Vec<u32>>,
    pub is_one_host: bool,
    /// Each rail's name on a typical host.
    pub names: Vec<String>,
    /// Row by row. `None` where a row lacks an active port on the rail.
    pub grid: Vec<Option<RankNic>>,
    pub missing: Vec<Culprit>,
    pub notes: Vec<Note>,
}

/// One NIC of a row.
struct Seen<'a> {
    nic: &'a Nic,
    /// Every rank that has it.
    holders: Vec<RankNic>,
    /// Those that have it near a GPU, or else want it all the same.
    takers: Vec<RankNic>,
}

fn link_layer(nic: &Nic) -> Option<&str> {
    nic.ports.iter().find(|port| port.is_active())?.link_layer.as_deref()
}

/// The active NICs that were named, or else those nearest the GPUs.
fn candidates(system: &System) -> impl Iterator<Item = (u32, &Nic)> {
    let near: BTreeSet<_> = system.gpus.iter().flat_map(|gpu| &gpu.nearest_nics).collect();
    let takes_all = system.nics_were_named || near.is_empty();
    (0..)
        .zip(&system.nics)
        .filter(move |(index, nic)| nic.is_active() && (takes_all || near.contains(index)))
}

fn rows_of(systems: &[System]) -> Vec<Vec<u32>> {
    let (mut rows, mut by_host) = (Vec::<Vec<u32>>::new(), HashMap::new());
    for (rank, system) in (0..).zip(systems) {
        let row = *by_host.entry(&system.host).or_insert(rows.len());
        rows.resize(rows.len().max(row + 1), Vec::new());
        rows[row].push(rank);
    }
    match rows.as_slice() {
        [only] => only.iter().map(|&rank| vec![rank]).collect(),
        _ => rows,
    }
}

fn seen_by<'a>(ranks: &[u32], systems: &'a [System], layer: Option<&str>) -> Vec<Seen<'a>> {
    let mut all: Vec<Seen> = Vec::new();
    for &rank in ranks {
        let (system, earlier) = (&systems[rank as usize], all.len());
        let fits = |(_, nic): &(u32, &Nic)| system.nics_were_named || link_layer(nic) == layer;
        let taken: Vec<_> = candidates(system).filter(fits).map(|(index, _)| index).collect();
        for (index, nic) in (0..).zip(&system.nics) {
            let known = all[..earlier].iter().position(|seen| seen.nic.name == nic.name);
            let at = known.unwrap_or_else(|| {
                all.push(Seen { nic, holders: Vec::new(), takers: Vec::new() });
                all.len() - 1
            });
            all[at].holders.push((rank, index));
            all[at].takers.extend(taken.contains(&index).then_some((rank, index)));
        }
    }
    all
}

fn taken<'a>(row: &'a [Seen<'a>]) -> impl Iterator<Item = (usize, &'a Seen<'a>)> {
    row.iter().enumerate().filter(|(_, seen)| !seen.takers.is_empty())
}

/// For each rail, its NIC's place in a row. Like hosts have a rail at the same PCI address, although
/// its name may differ. Some clouds keep the names, and not the addresses.
fn align(rails: &[&Seen], row: &[Seen], systems: &[System]) -> Vec<Option<usize>> {
    let by = |key: fn(&Nic) -> Option<&str>| {
        let mut used = BTreeSet::new();
        let mut find = |rail: &Seen| {
            let wanted = key(rail.nic)?;
            (0..row.len()).find(|&at| key(row[at].nic) == Some(wanted) && used.insert(at))
        };
        rails.iter().map(|rail| find(rail)).collect::<Vec<_>>()
    };
    let by_gpu = || {
        let gpu = |seen: &Seen| {
            let (rank, nic) = seen.takers[0];
            (rank, nearest_memory(&systems[rank as usize], nic, MemoryKind::Device))
        };
        let mut own: Vec<_> = taken(row).collect();
        let mut order: Vec<_> = (0..rails.len()).collect();
        own.sort_by_key(|(_, seen)| gpu(seen));
        order.sort_by_key(|&rail| gpu(rails[rail]));
        let mut places = vec![None; rails.len()];
        order.into_iter().zip(own).for_each(|(rail, (at, _))| places[rail] = Some(at));
        places
    };
    let [by_address, by_name] = [by(|nic| nic.pci_address.as_deref()), by(|nic| Some(&nic.name))];
    let is_credible = |at: &&usize| !row[**at].takers.is_empty() || !row[**at].nic.is_active();
    let found = |places: &[Option<usize>]| places.iter().flatten().filter(is_credible).count();
    if 2 * by_address.iter().flatten().count() > rails.len() {
        return by_address;
    }
    // The last wins a tie.
    [by_gpu(), by_name, by_address]
        .into_iter()
        .max_by_key(|places| found(places))
        .unwrap_or_default()
}

impl Rails {
    pub(super) fn of(systems: &[System]) -> Self {
        let layers = systems.iter().flat_map(candidates).map(|(_, nic)| link_layer(nic));
        let (rows, layer) = (rows_of(systems), commonest(layers).and_then(|(layer, _)| layer));
        let seen: Vec<_> = rows.iter().map(|ranks| seen_by(ranks, systems, layer)).collect();

        // A GPU whose NIC is down counts others as its nearest, so such a host is not typical.
        let down = |row: &[Seen]| row.iter().filter(|seen| !seen.nic.is_active()).count();
        let usable = seen.iter().filter(|row| taken(row).next().is_some());
        let fewest_down = usable.clone().map(|row| down(row)).min();
        let mut soundest = usable.filter(|row| Some(down(row)) == fewest_down);
        let count =
            commonest(soundest.clone().map(|row| taken(row).count())).map(|(count, _)| count);
        let typical = soundest.find(|row| Some(taken(row).count()) == count);
        let rails: Vec<_> =
            typical.into_iter().flat_map(|row| taken(row).map(|(_, seen)| seen)).collect();

        let names = rails.iter().map(|rail| rail.nic.name.clone()).collect();
        let (mut grid, mut missing, mut left_out) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (ranks, row) in rows.iter().zip(&seen) {
            let places = align(&rails, row, systems);
            for (index, (rail, place)) in rails.iter().zip(&places).enumerate() {
                let own = place.map(|at| &row[at]);
                let port = own.filter(|seen| seen.nic.is_active()).map(|seen| {
                    let ranks = if seen.takers.is_empty() { &seen.holders } else { &seen.takers };
                    ranks[index * ranks.len() / rails.len()]
                });
                let host = &systems[ranks[0] as usize].host;
                missing.extend(port.is_none().then(|| absence(host, ranks[0], rail.nic, own)));
                grid.push(port);
            }
            let unused = row.iter().enumerate().filter(|(at, _)| !places.contains(&Some(*at)));
            left_out.extend(
                unused.filter(|(_, seen)| seen.nic.is_active()).map(|(_, seen)| &*seen.nic.name),
            );
        }
        let why = "not nearest a GPU, of another link layer, or on only some hosts; --nics chooses others";
        let notes = [
            note("nics-left-out", left_out.into_iter().map(String::from).collect(), why),
            note(
                "missing-ports",
                missing.iter().map(place_of).collect(),
                "other hosts have an active port there",
            ),
        ];
        let is_one_host = systems.iter().all(|system| system.host == systems[0].host);
        Self {
            rows,
            is_one_host,
            names,
            grid,
            missing,
            notes: notes.into_iter().flatten().collect(),
        }
    }
}

fn absence(host: &str, rank: u32, rail: &Nic, own: Option<&Seen>) -> Culprit {
    let (nic, what) =
        own.map_or((rail, "it is absent"), |seen| (seen.nic, "it has no active port"));
    Culprit {
        host: host.into(),
        rank,
        device: Some(nic.name.clone()),
        status: Status::Fail,
        text: format!("{}: {what}, unlike on other hosts", nic.name),
        pci_address: own.and(nic.pci_address.clone()),
        guid: own.and(nic.guid.clone()),
        ..Culprit::default()
    }
}

fn place_of(culprit: &Culprit) -> String {
    format!("{} {}", culprit.host, culprit.device.as_deref().unwrap_or_default())
}

fn note(code: &str, mut names: Vec<String>, why: &str) -> Option<Note> {
    if names.len() > NAMED {
        let more = names.split_off(NAMED).len();
        names.push(format!("{more} more"));
    }
    (!names.is_empty()).then(|| Note::new(code, format!("left out: {} ({why})", names.join(", "))))
}
