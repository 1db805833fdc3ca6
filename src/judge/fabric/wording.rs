//! A cause as the report has it: the part, and the evidence.

use std::collections::BTreeSet;

use super::Outcome;
use super::assess::Setting;
use super::causes::{Cause, Part, Symptom, reason};
use super::evidence::Evidence;
use crate::judge::check::siblings::share_of;
use crate::plan::fabric::Transport;
use crate::report::{Culprit, Direction, FabricPort, FaultKind, Scope, Status};
use crate::stats::median;
use crate::text::some_of;

const NAMED_HOSTS: usize = 8;

pub(super) struct Wording<'a> {
    pub setting: &'a Setting<'a>,
    pub rails: &'a [Evidence<'a>],
}

impl Symptom {
    pub(super) fn status(self) -> Status {
        match self {
            Self::Damaged => Status::Corrupt,
            Self::Dead => Status::Fail,
            _ => Status::Slow,
        }
    }
}

impl Wording<'_> {
    /// The index of a rank's port on a rail.
    fn port_index(&self, rail: usize, rank: u32) -> usize {
        self.rails[rail]
            .rail
            .endpoints
            .iter()
            .find(|end| end.rank == rank)
            .map_or(0, |end| end.port)
    }

    /// No wire delivers old or misplaced data intact, and one that flips bits does so with any partner.
    fn is_fault_of_mpi(&self, cause: &Cause) -> bool {
        let is_flip = |(_, sample): &(usize, &super::Sample)| {
            matches!(sample.outcome, Outcome::Damaged(FaultKind::Bits, _))
        };
        let is_damage = cause.symptom == Symptom::Damaged;
        self.setting.transport == Transport::Mpi
            && match cause.part {
                Part::Port(_) => is_damage && !cause.samples.iter().all(is_flip),
                Part::Fabric => is_damage || self.setting.are_rails_sound,
                _ => is_damage,
            }
    }

    pub(super) fn culprit(&self, cause: &Cause) -> Culprit {
        let (Setting { transport, .. }, rails) = (self.setting, cause.rails());
        let (by, rail) = (transport.name(), rails.first().copied().unwrap_or(0));
        let evidence = self.evidence(cause);
        let culprit = Culprit {
            status: cause.symptom.status(),
            direction: cause.direction,
            ..Culprit::default()
        };
        let on_host =
            |rank| Culprit { host: self.setting.host(rank).into(), rank, ..culprit.clone() };
        let hosts =
            |ranks: &[u32]| some_of(ranks.iter().map(|&rank| self.setting.host(rank)), NAMED_HOSTS);
        let on_rails = match transport {
            Transport::Verbs => format!(
                "on {}",
                some_of(rails.iter().map(|&at| &*self.rails[at].rail.name), NAMED_HOSTS)
            ),
            _ => format!("by {by}"),
        };
        let shared =
            |scope, text| Culprit { scope: Some(scope), direction: None, text, ..culprit.clone() };
        match &cause.part {
            _ if self.is_fault_of_mpi(cause) => shared(
                Scope::Mpi,
                format!(
                    "the MPI library, or the route that it chose: {evidence}; no host is to blame, and `busmark pipe --transport mpi,tcp` tells more"
                ),
            ),
            &Part::Port(rank) => {
                self.of_port(rank, self.port_index(rail, rank), culprit, &evidence)
            }
            &Part::Host(rank) => Culprit {
                text: format!("the whole host, on all its {} rails: {evidence}", rails.len()),
                ..on_host(rank)
            },
            &Part::Pair(ranks) => {
                let [own, peer] = ranks.map(|rank| self.setting.host(rank));
                let way = match cause.direction {
                    None => format!("between {own} and {peer}"),
                    Some(Direction::Send) => format!("from {own} to {peer}"),
                    Some(Direction::Receive) => format!("from {peer} to {own}"),
                };
                let whose = match self.rails[rail].rail.endpoints.len() {
                    2 => "two hosts cannot show which end is at fault",
                    _ if cause.symptom == Symptom::Damaged => {
                        "it followed neither host to other partners"
                    }
                    _ => "both reach other hosts well",
                };
                let ports = ranks.map(|rank| self.setting.port(rank, self.port_index(rail, rank)));
                let ends = [own, peer].into_iter().zip(ports).filter(|_| rails.len() == 1);
                let facts: String = ends
                    .filter_map(|(host, port)| Some(format!("; on {host}, {}", facts(port?)?)))
                    .collect();
                let device = ports[0]
                    .and_then(|port| port.name.clone())
                    .filter(|_| rails.len() == 1 && *transport == Transport::Verbs);
                let text = format!("the path {way} {on_rails}: {evidence}; {whose}{facts}");
                Culprit { peer: Some(peer.into()), device, text, ..on_host(ranks[0]) }
            }
            Part::Rail(ranks) => {
                let name = &self.rails[rail].rail.name;
                let text = format!(
                    "the rail of {name}, on {}: {evidence}; suspect the switch that they share",
                    hosts(ranks)
                );
                Culprit { device: Some(name.clone()), ..shared(Scope::Rail, text) }
            }
            Part::Groups(ranks) => {
                let groups: BTreeSet<_> = ranks
                    .iter()
                    .filter_map(|rank| self.setting.nodes.get(rank)?.group.as_deref())
                    .collect();
                let under = if groups.is_empty() {
                    String::new()
                } else {
                    format!(" (under {})", some_of(groups.into_iter(), NAMED_HOSTS))
                };
                shared(
                    Scope::Groups,
                    format!(
                        "the links between {}{under} and the other hosts, {on_rails}: {evidence}; suspect the uplinks or the spine",
                        hosts(ranks)
                    ),
                )
            }
            Part::Fabric => shared(
                Scope::Fabric,
                format!(
                    "the fabric between all hosts, {on_rails}: {evidence}; suspect what they share, such as a switch, a firewall or a setting"
                ),
            ),
        }
    }

    /// `culprit` has the status and the direction.
    pub(super) fn of_port(
        &self,
        rank: u32,
        index: usize,
        culprit: Culprit,
        evidence: &str,
    ) -> Culprit {
        let port = self.setting.port(rank, index);
        let nic = self
            .setting
            .nodes
            .get(&rank)
            .filter(|_| self.setting.transport == Transport::Verbs)
            .and_then(|node| node.ports.get(index));
        let device = port.and_then(|port| port.name.clone());
        let name = match (nic, &device) {
            (Some(nic), _) => nic.describe(),
            (None, Some(name)) => format!("{name}, by {}", self.setting.transport.name()),
            (None, None) => format!("the whole host, by {}", self.setting.transport.name()),
        };
        let facts = port.and_then(facts).map(|facts| format!("; {facts}")).unwrap_or_default();
        let (pci_address, guid) =
            nic.map(|nic| (nic.pci_address.clone(), nic.guid.clone())).unwrap_or_default();
        Culprit {
            host: self.setting.host(rank).into(),
            rank,
            device,
            pci_address,
            guid,
            text: format!("{name}: {evidence}{facts}"),
            ..culprit
        }
    }

    pub(super) fn evidence(&self, cause: &Cause) -> String {
        let samples = || cause.samples.iter().map(|&(_, sample)| sample);
        let ranks = |&(rail, sample): &(usize, &super::Sample)| {
            sample.ends.map(|end| self.rails[rail].rail.endpoints[end].rank)
        };
        let hosts = BTreeSet::from_iter(cause.samples.iter().flat_map(ranks)).len();
        let partners =
            match (&cause.part, cause.direction) {
                (Part::Port(_) | Part::Host(_), way) => {
                    let way = way.map_or("to and from", |way| {
                        if way == Direction::Send { "to" } else { "from" }
                    });
                    format!(" {way} {} other host{}", hosts - 1, if hosts == 2 { "" } else { "s" })
                }
                _ => String::new(),
            };
        let rate = median(&Vec::from_iter(samples().filter_map(|sample| sample.gb_per_s())))
            .unwrap_or(0.0);
        let (rail, first) = cause.samples[0];
        let Evidence { rail: ports, reference, without_gpu, .. } = &self.rails[rail];
        let typical = reference.typical(ports, first.ends).unwrap_or(rate);
        let against = format!(
            "{}, {} of {}",
            speed(rate),
            share_of(rate / typical, "the typical"),
            speed(typical)
        );
        let reason = reason(samples()).unwrap_or_default();
        let is_own = |end: &usize| cause.part == Part::Port(ports.endpoints[*end].rank);
        let mut from_host =
            without_gpu.iter().filter(|sample| sample.ends.iter().any(is_own)).peekable();
        let is_gpu_route =
            from_host.peek().is_some() && from_host.all(|sample| reference.is_good(ports, sample));
        let hint = if is_gpu_route {
            "; from host memory it is sound, so suspect the GPUDirect route"
        } else {
            ""
        };
        match cause.symptom {
            Symptom::Damaged => format!("damaged data{partners}: {reason}"),
            Symptom::Dead => format!("nothing passes{partners}: {reason}"),
            Symptom::Lossy => {
                let losses = samples().filter_map(|one| {
                    if let Outcome::Rate { loss, .. } = one.outcome { Some(loss) } else { None }
                });
                let loss = median(&Vec::from_iter(losses)).unwrap_or(0.0);
                format!(
                    "{:.1}% of the packets{partners} were sent again, at {against}",
                    100.0 * loss
                )
            }
            Symptom::Slow => format!("slow{partners}: {against}{hint}"),
            Symptom::UnderFloor => {
                let floor =
                    reference.class(ports, first.ends[0]).and_then(|class| class.floor_gb_per_s);
                format!(
                    "slow: {}, under the floor of {} even for a pair by itself",
                    speed(rate),
                    speed(floor.unwrap_or(0.0))
                )
            }
        }
    }
}

/// Networks are sold by the bit.
fn speed(gb_per_s: f64) -> String {
    match 8.0 * gb_per_s {
        gbit @ 10.0.. => format!("{gbit:.0} Gb/s"),
        gbit @ 1.0.. => format!("{gbit:.1} Gb/s"),
        gbit => format!("{:.0} Mb/s", 1e3 * gbit),
    }
}

/// Such as `eth0 has a speed of 25 Gb/s, MTU 9000, rx_dropped +12`.
fn facts(port: &FabricPort) -> Option<String> {
    let rate = port.gbit_per_s.map(|gbit| format!("a speed of {gbit} Gb/s"));
    let counters = port.counters.iter().map(|(name, rise)| format!("{name} +{rise}"));
    let facts: Vec<_> =
        rate.into_iter().chain(port.mtu.map(|mtu| format!("MTU {mtu}"))).chain(counters).collect();
    (!facts.is_empty())
        .then(|| format!("{} has {}", port.name.as_deref().unwrap_or("it"), facts.join(", ")))
}
