//! Checking many nodes: each by itself, each against the others, and the fabric between them.

use std::time::Duration;

use super::collective::Across;
use super::fabric::{FabricTest, Findings};
use super::heartbeat::Heartbeat;
use super::messages;
use super::ports::Ports;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::judge::check::amendment::Amendment;
use crate::judge::check::like_nodes;
use crate::judge::check::roster::{NodeVerdict, Roster, unmeasured};
use crate::judge::check::siblings::{AmongNodes, Lag};
use crate::plan::check::Criteria;
use crate::plan::fabric::{Inventory, Transport};
use crate::ranks::Ranks;
use crate::report::{CheckedPath, Note, PathKind, PathVerdict, Report, Status};
use crate::session::{Context, Journal, Reports};

/// How long the other nodes may take, beyond a burn-in, once this one's driver has hung.
const REST_OF_CHECK: Duration = Duration::from_secs(600);
/// With more ranks than this, a node's own report lists only its own.
const MAX_LISTED_RANKS: u32 = 512;

/// One rank's node.
pub(super) trait Node {
    fn check(&mut self, context: &mut Context);
    /// Its own report so far.
    fn report(&self) -> Report;
    /// Makes its own report as it would be if an error ended the check at any later time.
    fn drafter(&self) -> Box<dyn Fn(&Error) -> Report + Send>;
    fn inventory(&self, rank: u32) -> Inventory;
    /// Measures paths again that are behind those of other nodes, and judges them.
    fn measure_again(&mut self, lags: &[Lag], context: &mut Context);
    fn amend(&mut self, amendment: Amendment);
    /// All ranks call it together.
    fn open_ports(&self, transport: Transport, role: PortRole, ranks: &Ranks) -> Result<Ports>;
    /// All of `ranks` call it together.
    fn test_collective(&self, ranks: &Ranks, context: &mut Context) -> Result<Across>;
}

pub(super) struct PortRole {
    pub takes_part: bool,
    /// The profile's, if it is meant for this transport.
    pub floor: Option<f64>,
    /// They have the same seed on all ranks.
    pub settings: Settings,
}

struct ClusterCheck<'a> {
    node: &'a mut dyn Node,
    criteria: &'a Criteria,
    settings: Settings,
    ranks: &'a Ranks,
    /// Only rank 0's has more than the ranks' statuses.
    roster: Journal<Roster>,
    /// On rank 0: those of the ranks that told theirs.
    inventories: Vec<Inventory>,
    has_tested_fabric: bool,
}

/// Each rank gets its own node's report, and rank 0 the cluster's too. A lost rank costs only its own.
pub(super) fn run(
    node: &mut dyn Node,
    criteria: &Criteria,
    settings: Settings,
    ranks: &Ranks,
    context: &mut Context,
) -> Reports {
    let listed = (0..).zip(ranks.members()).map(|(rank, member)| member.listing(rank));
    let is_listed =
        |rank: u32| ranks.rank() == 0 || ranks.size() <= MAX_LISTED_RANKS || rank == ranks.rank();
    let mut roster = Roster::new(listed.filter(|one| is_listed(one.rank)).collect());
    roster.lost = ranks.lost();
    let (roster, rank) = (Journal::new(roster), ranks.rank());
    let (draft, drafted, held_to) = (node.drafter(), roster.clone(), criteria.clone());
    context.sink.keep_drafts(move |why| {
        reports(draft(why), rank, drafted.edit(|roster| roster.clone()), &held_to)
    });

    let mut check = ClusterCheck {
        node,
        criteria,
        settings,
        ranks,
        roster,
        inventories: Vec::new(),
        has_tested_fabric: false,
    };
    let (roster, ending) = match check.run(context) {
        Ok(roster) => (roster, None),
        Err(error) => (check.cut_short(&error), Some(error)),
    };
    let mut reports = reports(check.node.report(), rank, roster, criteria);
    let ending = ending
        .or_else(|| messages::run(&mut reports, criteria, &check.settings, ranks, context).err());
    if let Some(error) = &ending {
        // Another rank's trouble is no verdict on this node, unless nothing of it was tested.
        let is_own = *error == Error::Interrupted || reports.own.status == Status::Skipped;
        reports.own.status =
            reports.own.status.worse(if is_own { error.status() } else { Status::Skipped });
        reports
            .whole
            .iter_mut()
            .for_each(|whole| whole.status = whole.status.worse(error.status()));
        reports
            .iter_mut()
            .for_each(|report| report.notes.push(Note::new(Note::CUT_SHORT, error.to_string())));
    }
    Reports { ending: ending.or(ranks.lost().into_values().next()), ..reports }
}

fn reports(mut own: Report, rank: u32, roster: Roster, criteria: &Criteria) -> Reports {
    own.culprits.iter_mut().for_each(|culprit| culprit.rank = rank);
    own.ranks = roster.ranks.clone();
    for (listed, status) in own.ranks.iter_mut().zip(roster.statuses()) {
        listed.status = if listed.rank == rank { own.status } else { status };
    }
    let whole = (rank == 0).then(|| roster.into_report(own.clone(), criteria));
    if own.ranks.len() > MAX_LISTED_RANKS as usize {
        own.ranks.truncate(1);
    }
    Reports { own, whole, ending: None }
}

impl ClusterCheck<'_> {
    /// Returns the roster with every node's whole verdict.
    fn run(&mut self, context: &mut Context) -> Result<Roster> {
        let (ranks, time) = (self.ranks, REST_OF_CHECK + self.criteria.burn_in.unwrap_or_default());
        self.in_turns(context, &mut |node, context| match ranks.mpi() {
            Some(mpi) => mpi.deferring_abort(time, || node.check(context)),
            None => node.check(context),
        })?;
        let among_nodes = self.compare_nodes(context)?;
        if self.criteria.measures_between_ranks(PathKind::Fabric) {
            self.test_fabric(context)?;
        }
        if self.criteria.measures_between_ranks(PathKind::Collective) {
            self.test_collective(context)?;
        }
        let all = self.gather_verdicts(context)?;
        let mut roster = self.roster.edit(|roster| roster.clone());
        for (rank, mut verdict) in all {
            verdict.node.paths.iter_mut().for_each(|path| among_nodes.set_shares(path));
            roster.enter(rank, verdict);
        }
        if ranks.size() <= MAX_LISTED_RANKS {
            let statuses = ranks.broadcast(&roster.statuses())?;
            roster.ranks.iter_mut().zip(statuses).for_each(|(rank, status)| rank.status = status);
        }
        Ok(roster)
    }

    fn cut_short(&mut self, error: &Error) -> Roster {
        if self.criteria.measures_between_ranks(PathKind::Fabric) && !self.has_tested_fabric {
            let path = unmeasured(
                PathKind::Fabric,
                PathKind::Fabric.name(),
                format!("the check was cut short: {error}"),
            );
            self.node.amend(Amendment { paths: vec![path], ..Amendment::default() });
        }
        self.roster.edit(|roster| roster.clone())
    }

    /// Ranks on one host would measure one another, so they take turns at `work`.
    fn in_turns(
        &mut self,
        context: &mut Context,
        work: &mut dyn FnMut(&mut dyn Node, &mut Context),
    ) -> Result<()> {
        let (sink, turn) = (context.sink.clone(), self.ranks.place_on_host());
        let mut heartbeat =
            Heartbeat::new(context.observer, sink.clone(), self.roster.clone(), self.ranks);
        heartbeat.status = self.node.report().status;
        let turns = self.ranks.reduce(turn, usize::max);
        // This node's own check goes ahead even if the others are lost.
        for current in turns.as_ref().map_or(turn..=turn, |&last| 0..=last) {
            if current == turn {
                work(self.node, &mut Context { observer: &mut heartbeat, sink: sink.clone() });
                heartbeat.status = self.node.report().status;
                sink.save_draft_now();
            }
            heartbeat.wait_for_all()?;
        }
        Ok(())
    }

    /// Rank 0 gets them, and its draft has them before anything else can go wrong.
    fn gather_verdicts(&self, context: &Context) -> Result<Vec<(u32, NodeVerdict)>> {
        let all =
            self.ranks.gather_present(&NodeVerdict::of(&self.node.report(), self.ranks.rank()))?;
        self.roster.edit(|roster| {
            roster.lost = self.ranks.lost();
            all.iter().for_each(|(rank, verdict)| roster.enter_in_short(*rank, verdict));
        });
        context.sink.save_draft_now();
        Ok(all)
    }

    fn compare_nodes(&mut self, context: &mut Context) -> Result<AmongNodes> {
        let ranks = self.ranks;
        let inventories = ranks.gather_present(&self.node.inventory(ranks.rank()))?;
        self.inventories =
            inventories.into_iter().map(|(rank, one)| Inventory { rank, ..one }).collect();
        let all = self.gather_verdicts(context)?;
        let among_nodes = AmongNodes::new(all.iter().flat_map(|(_, verdict)| &verdict.node.paths));
        let mut findings =
            like_nodes::findings(&Vec::from_iter(&self.inventories), self.criteria.strict);
        let (lags, findings): (Vec<_>, _) = ranks.scatter(|rank| {
            let paths = all
                .binary_search_by_key(&rank, |(rank, _)| *rank)
                .map_or(&[][..], |at| &all[at].1.node.paths);
            let own = findings
                .extract_if(.., |(own, ..)| *own == rank)
                .map(|(_, finding, culprits)| (finding, culprits));
            (paths.iter().filter_map(|path| among_nodes.lag(path)).collect(), own.collect())
        })?;
        drop(all);
        self.node.amend(Amendment { findings, ..Amendment::default() });
        self.in_turns(context, &mut |node, context| node.measure_again(&lags, context))?;
        Ok(among_nodes)
    }

    /// A stalled collective ends all ranks, so the draft gets their verdicts first.
    fn test_collective(&mut self, context: &mut Context) -> Result<()> {
        let present = self.gather_verdicts(context)?.into_iter().map(|(rank, _)| rank).collect();
        let present: Vec<_> = self.ranks.broadcast(&present)?;
        let Some(ranks) = self.ranks.subset(&present) else { return Ok(()) };
        let Across { own, shared, ending } = self.node.test_collective(&ranks, context)?;
        self.roster.edit(|roster| {
            roster.shared.paths.extend(shared.paths);
            roster.shared.culprits.extend(shared.culprits);
        });
        self.node.amend(own);
        ending.map_or(Ok(()), Err)
    }

    fn test_fabric(&mut self, context: &mut Context) -> Result<()> {
        let (ranks, criteria) = (self.ranks, self.criteria);
        let own_transport = if ranks.mpi().is_some() { Transport::Mpi } else { Transport::Tcp };
        let usual =
            [Transport::Verbs, own_transport].into_iter().skip(usize::from(criteria.skips_nics()));
        let transports = if criteria.transports.is_empty() {
            usual.collect()
        } else {
            criteria.transports.clone()
        };
        let is_one_host = ranks.first_on_hosts().iter().all(|&first| first == 0);
        let (seed, is_one_host) = ranks.broadcast(&(self.settings.seed, is_one_host))?;
        let (mut findings, mut floor) =
            (Findings::default(), criteria.profile.floors.get(&PathKind::Fabric).copied());
        for transport in transports {
            let (takes_part, settings) = (
                is_one_host || ranks.place_on_host() == 0,
                Settings { seed, ..self.settings.clone() },
            );
            let ports =
                self.node.open_ports(transport, PortRole { takes_part, floor, settings }, ranks)?;
            let test = FabricTest { transport, ports, inventories: &self.inventories, seed };
            if test.run(&mut findings, ranks, &mut |doing, done| context.progress(doing, done))? {
                // A floor is meant for the fastest transport.
                floor = None;
            } else if !criteria.transports.is_empty() {
                let (name, why) = (
                    format!("fabric by {}", transport.name()),
                    "no two hosts have a port that it can use",
                );
                let path = unmeasured(PathKind::Fabric, name, why);
                findings.whole.paths.push(CheckedPath { verdict: PathVerdict::Fail, ..path });
            }
        }
        let Findings { own, mut nodes, whole } = findings;
        let amendment = ranks.scatter(|rank| {
            let mut amendment = nodes.remove(&rank).unwrap_or_default();
            amendment.culprits.extend(whole.culprits.iter().cloned());
            amendment
        })?;
        self.roster.edit(|roster| roster.shared = whole);
        [amendment, own].into_iter().for_each(|amendment| self.node.amend(amendment));
        self.has_tested_fabric = true;
        Ok(())
    }
}
