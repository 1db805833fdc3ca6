//! From the causes in a fabric to each node's paths and culprits.

use std::collections::{BTreeMap, BTreeSet};

use super::Localizer;
use super::causes::{self, Cause, Part, reason};
use super::evidence::{Evidence, best, is_damaged};
use super::reference::Reference;
use super::wording::Wording;
use crate::judge::check::amendment::Amendment;
use crate::plan::fabric::{Inventory, Transport};
use crate::report::{
    CheckedPath, Culprit, Direction, FabricLink, FabricPort, FabricTest, Note, PathKind,
    PathVerdict, Status,
};
use crate::stats::commonest;

/// The counters that only a bad cable or port makes rise.
const ERROR_COUNTERS: [&str; 5] = [
    "symbol_error",
    "link_error_recovery",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "rx_errors",
];
const LINK_DOWNS: &str = "link_downed";

/// What is known of a test beside its samples.
pub(crate) struct Setting<'a> {
    pub transport: Transport,
    pub nodes: BTreeMap<u32, &'a Inventory>,
    /// Each rank's ports after the test, and each one's path before it.
    pub ports: BTreeMap<u32, Vec<Option<(FabricPort, CheckedPath)>>>,
    /// Whether RDMA was tested before, and showed no fault of the whole fabric.
    pub are_rails_sound: bool,
}

impl Setting<'_> {
    pub(super) fn host(&self, rank: u32) -> &str {
        self.nodes.get(&rank).map_or("", |node| &node.host)
    }

    fn entry(&self, rank: u32, index: usize) -> Option<&(FabricPort, CheckedPath)> {
        self.ports.get(&rank)?.get(index)?.as_ref()
    }

    pub(super) fn port(&self, rank: u32, index: usize) -> Option<&FabricPort> {
        self.entry(rank, index).map(|(port, _)| port)
    }
}

/// Adds what a test showed to each node's amendment, and to that of the `whole` cluster.
pub(crate) fn assess(
    test: &Localizer,
    setting: &Setting,
    nodes: &mut BTreeMap<u32, Amendment>,
    whole: &mut Amendment,
) {
    let reference = Reference::of(test);
    let rails = test.evidence(&reference);
    let (causes, congested) = causes::find(&rails);
    let wording = Wording { setting, rails: &rails };
    let mut blamed = Blamed::default();
    for cause in &causes {
        let culprit = wording.culprit(cause);
        blamed.add(cause, &culprit, wording.evidence(cause), &rails);
        let mirrored = |rank| {
            let direction = culprit.direction.map(|way| {
                if way == Direction::Send { Direction::Receive } else { Direction::Send }
            });
            Culprit {
                host: setting.host(rank).into(),
                rank,
                peer: Some(culprit.host.clone()),
                direction,
                ..culprit.clone()
            }
        };
        match cause.part {
            _ if culprit.scope.is_some() => whole.culprits.push(culprit),
            Part::Pair([_, second]) => {
                [mirrored(second), culprit]
                    .into_iter()
                    .for_each(|one| nodes.entry(one.rank).or_default().culprits.push(one));
            }
            _ => nodes.entry(culprit.rank).or_default().culprits.push(culprit),
        }
    }
    let summary = summary(test, setting, &rails);
    for (index, evidence) in rails.iter().enumerate() {
        let mtus = evidence
            .rail
            .endpoints
            .iter()
            .filter_map(|end| Some((end.class, setting.port(end.rank, end.port)?.mtu?)));
        let usual_mtu = commonest(mtus.clone())
            .filter(|&((class, _), count)| 2 * count > mtus.filter(|one| one.0 == class).count());
        for (at, end) in evidence.rail.endpoints.iter().enumerate() {
            let Some((port, listing)) = setting.entry(end.rank, end.port) else { continue };
            let node = nodes.entry(end.rank).or_default();
            let mut paths = [0, 1]
                .map(|role| path(listing, evidence, at, role, blamed.of(index, end.rank, role)));
            let usual_mtu =
                usual_mtu.filter(|((class, _), _)| *class == end.class).map(|((_, mtu), _)| mtu);
            if let Some((verdict, text)) = port_fault(port, usual_mtu) {
                let is_new = paths.iter().all(|path| path.verdict < PathVerdict::Slow);
                if verdict == PathVerdict::Fail {
                    let culprit = Culprit { status: Status::Fail, ..Culprit::default() };
                    node.culprits.extend(
                        is_new.then(|| wording.of_port(end.rank, end.port, culprit, &text)),
                    );
                }
                for path in paths.iter_mut().filter(|path| is_new && path.attempts > 0) {
                    (path.verdict, path.cause) = (verdict, Some(text.clone()));
                }
            }
            node.paths.extend(
                paths.map(|path| CheckedPath {
                    siblings: format!("by {}", summary.transport),
                    ..path
                }),
            );
            node.test_by(&summary).ports.push(port.clone());
        }
        for (&ends, samples) in &evidence.by_link {
            let link = link(setting, evidence, ends, samples);
            for end in ends {
                nodes
                    .entry(evidence.rail.endpoints[end].rank)
                    .or_default()
                    .test_by(&summary)
                    .links
                    .push(link.clone());
            }
            whole.test_by(&summary).links.push(link);
        }
    }
    whole
        .test_by(&summary)
        .ports
        .extend(setting.ports.values().flatten().flatten().map(|(port, _)| port.clone()));
    let links: usize = rails.iter().map(|evidence| evidence.by_link.len()).sum();
    // Where CPUs set the rates, chance alone makes some low.
    if test.is_steady && congested > links / 20 {
        let text = format!(
            "{congested} of {links} links were slow only while all ran, which is congestion or oversubscription and no fault of a port"
        );
        whole.notes.push(Note::new("congested", text));
    }
}

fn summary(test: &Localizer, setting: &Setting, rails: &[Evidence]) -> FabricTest {
    let tested = |rail: &Evidence| {
        BTreeSet::from_iter(rail.by_link.keys().map(|&[a, b]| (a.min(b), a.max(b)))).len() as u64
    };
    let possible = |rail: &Evidence| (rail.by_port.len() * (rail.by_port.len() - 1) / 2) as u64;
    FabricTest {
        transport: setting.transport.name(),
        rounds: test.rounds as u32,
        tested_pairs: rails.iter().map(tested).sum(),
        possible_pairs: rails.iter().map(possible).sum(),
        ..FabricTest::default()
    }
}

/// What is held against each port, by its rail, its rank and its role.
#[derive(Default)]
struct Blamed(BTreeMap<(usize, u32, usize), Blame>);

#[derive(Clone)]
struct Blame {
    /// `None` if the fault is no host's.
    status: Option<Status>,
    text: String,
    /// The best rate that the fault allowed.
    gb_per_s: Option<f64>,
}

impl Blamed {
    fn add(&mut self, cause: &Cause, culprit: &Culprit, evidence: String, rails: &[Evidence]) {
        let text = match (culprit.scope, &cause.part) {
            (Some(scope), _) => {
                format!("the fault is in the {}, and not in this host", scope.name())
            }
            (_, Part::Pair(_)) => culprit.text.clone(),
            _ => evidence,
        };
        let status = culprit.scope.is_none().then_some(culprit.status);
        for &(rail, sample) in &cause.samples {
            for (role, end) in sample.ends.into_iter().enumerate() {
                let rank = rails[rail].rail.endpoints[end].rank;
                let is_own = match &cause.part {
                    Part::Port(own) | Part::Host(own) => *own == rank,
                    Part::Rail(ranks) | Part::Groups(ranks) => {
                        ranks.len() == rails[rail].by_port.len() || ranks.contains(&rank)
                    }
                    _ => true,
                };
                if !is_own {
                    continue;
                }
                let new = || Blame { status, text: text.clone(), gb_per_s: None };
                let blame = self.0.entry((rail, rank, role)).or_insert_with(new);
                if status.map(|status| status as u8) > blame.status.map(|status| status as u8) {
                    *blame = new();
                }
                blame.gb_per_s =
                    blame.gb_per_s.into_iter().chain(sample.gb_per_s()).reduce(f64::max);
            }
        }
    }

    fn of(&self, rail: usize, rank: u32, role: usize) -> Option<&Blame> {
        self.0.get(&(rail, rank, role))
    }
}

/// One direction of a port. `listing` has the port's name, its limit and its marks.
fn path(
    listing: &CheckedPath,
    evidence: &Evidence,
    end: usize,
    role: usize,
    blame: Option<&Blame>,
) -> CheckedPath {
    let samples = &evidence.by_port[end][role];
    let own_blame = blame.filter(|blame| blame.status.is_some());
    let gb_per_s = own_blame.map_or(best(samples), |blame| blame.gb_per_s);
    let typical = evidence.reference.class(evidence.rail, end).map(|class| class.typical_gb_per_s);
    let is_marginal = gb_per_s.is_some() && gb_per_s < listing.pass_gb_per_s;
    let (verdict, cause) = match blame.map(|blame| (blame.status, blame.text.clone())) {
        Some((Some(Status::Corrupt), text)) => (PathVerdict::Corrupt, Some(text)),
        Some((Some(Status::Slow), text)) => (PathVerdict::Slow, Some(text)),
        Some((Some(_), text)) => (PathVerdict::Fail, Some(text)),
        Some((None, text)) if gb_per_s.is_some() => (PathVerdict::Marginal, Some(text)),
        Some((None, text)) => (PathVerdict::Skipped, Some(text)),
        None if !evidence.is_cleared[end][role] => {
            (PathVerdict::Skipped, Some("no sound partner was left to test it with".into()))
        }
        None if is_marginal => (
            PathVerdict::Marginal,
            listing.pass_gb_per_s.map(|mark| format!("under its pass mark of {mark:.1} GB/s")),
        ),
        None => (PathVerdict::Pass, None),
    };
    CheckedPath {
        name: format!("{} {}", listing.name, ["sending", "receiving"][role]),
        kind: PathKind::Fabric,
        verdict,
        gb_per_s: gb_per_s.filter(|_| verdict != PathVerdict::Skipped),
        share_of_siblings: gb_per_s.zip(typical).map(|(rate, typical)| rate / typical),
        attempts: samples.len() as u32,
        cause,
        ..listing.clone()
    }
}

/// What a port's settings and counters show, whatever its rates are.
fn port_fault(port: &FabricPort, usual_mtu: Option<u32>) -> Option<(PathVerdict, String)> {
    if let Some((own, usual)) = port.mtu.zip(usual_mtu).filter(|(own, usual)| own != usual) {
        return Some((
            PathVerdict::Fail,
            format!("its MTU is {own}, and that of most hosts {usual}"),
        ));
    } else if port.counters.contains_key(LINK_DOWNS) {
        return Some((PathVerdict::Fail, "it lost its link during the test".into()));
    }
    let (name, rise) =
        port.counters.iter().find(|(name, _)| ERROR_COUNTERS.contains(&name.as_str()))?;
    Some((
        PathVerdict::Marginal,
        format!("{name} rose by {rise} during the test, so check its cable"),
    ))
}

fn link(
    setting: &Setting,
    evidence: &Evidence,
    ends: [usize; 2],
    samples: &[&super::Sample],
) -> FabricLink {
    let [from, to] = ends.map(|end| setting.host(evidence.rail.endpoints[end].rank).into());
    let has_damage = samples.iter().any(is_damaged);
    let gb_per_s = best(samples).filter(|_| !has_damage);
    let status = match gb_per_s {
        _ if has_damage => Status::Corrupt,
        None => Status::Fail,
        Some(_) if evidence.are_low(samples) => Status::Slow,
        Some(_) => Status::Pass,
    };
    FabricLink {
        from,
        to,
        rail: evidence.rail.name.clone(),
        status,
        gb_per_s,
        share: gb_per_s
            .zip(evidence.reference.typical(evidence.rail, ends))
            .map(|(rate, typical)| rate / typical),
        reason: reason(samples.iter().copied()).filter(|_| gb_per_s.is_none()).map(Into::into),
    }
}
