//! The fabric test by one transport. Rank 0 names each round's pairs, and judges what they measure.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::ports::{PortState, Ports};
use crate::backends::fabric::Job;
use crate::error::Result;
use crate::judge::check::amendment::Amendment;
use crate::judge::check::roster::unmeasured;
use crate::judge::fabric::{Localizer, Outcome, Pairing, Setting, assess};
use crate::plan::fabric::{Inventory, Transport, rails_of_hosts, rails_of_nics};
use crate::ranks::Ranks;
use crate::report::{CheckedPath, FabricPort, PathKind, Untested};
use crate::session::Progress;

/// How long a link may be silent while all run, and when it is tried again by itself.
const STALLS: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(1500)];
/// A live rank may spend this many stalls on a dead link.
const STALLS_BETWEEN_BARRIERS: u32 = 16;

/// What the tests come to. Only rank 0 fills `nodes` and `whole`.
#[derive(Default)]
pub(super) struct Findings {
    /// What this rank knows by itself.
    pub own: Amendment,
    pub nodes: BTreeMap<u32, Amendment>,
    pub whole: Amendment,
}

pub(super) struct FabricTest<'a> {
    pub transport: Transport,
    pub ports: Ports,
    /// Those of all ranks, on rank 0.
    pub inventories: &'a [Inventory],
    pub seed: u32,
}

impl FabricTest<'_> {
    /// All ranks call it together. Tells whether any two ports met.
    pub(super) fn run(
        mut self,
        findings: &mut Findings,
        ranks: &Ranks,
        progress: Progress,
    ) -> Result<bool> {
        let ranks = &ranks.with_timeout(ranks.timeout() + STALLS_BETWEEN_BARRIERS * STALLS[1]);
        let mut localizer = self.plan(ranks)?;
        let mut tested =
            vec![Vec::new(); if ranks.rank() == 0 { ranks.size() as usize } else { 0 }];
        localizer
            .rails
            .iter()
            .flat_map(|rail| &rail.endpoints)
            .for_each(|end| tested[end.rank as usize].push(end.port));
        self.list_untested(
            &ranks.scatter(|rank| std::mem::take(&mut tested[rank as usize]))?,
            &mut findings.own,
        );
        if !ranks.broadcast(&!localizer.rails.is_empty())? {
            return Ok(false);
        }
        let (doing, mut next_number) = (format!("the fabric by {}", self.transport.name()), 0);
        loop {
            localizer.set_lost(ranks.lost().into_keys().collect());
            let round = if ranks.rank() == 0 { localizer.next_round() } else { None };
            let state = round.as_ref().map(|_| (localizer.is_confirming(), localizer.done()));
            let Some((is_confirming, done)) = ranks.broadcast(&state)? else { break };
            progress(&doing, done);
            let there = round.unwrap_or_default();
            let back = there.iter().map(|pairing| pairing.reversed()).collect();
            for pairings in [there, back] {
                self.measure(
                    &pairings,
                    next_number,
                    STALLS[usize::from(is_confirming)],
                    &mut localizer,
                    ranks,
                )?;
                next_number += pairings.len() as u32;
            }
        }
        findings.own.checked_bytes += self.ports.meter.checked_bytes();
        let ports = ranks.gather_present(&self.describe_ports(ranks))?.into_iter().collect();
        localizer.set_lost(ranks.lost().into_keys().collect());
        if ranks.rank() == 0 {
            let nodes = self.inventories.iter().map(|node| (node.rank, node)).collect();
            let are_rails_sound =
                !findings.whole.fabric.is_empty() && findings.whole.culprits.is_empty();
            let setting = Setting { transport: self.transport, nodes, ports, are_rails_sound };
            assess(&localizer, &setting, &mut findings.nodes, &mut findings.whole);
        }
        Ok(true)
    }

    /// It has no rails on the ranks other than 0.
    fn plan(&self, ranks: &Ranks) -> Result<Localizer> {
        let floor = |state: &PortState| {
            if let PortState::Ready(path) = state { vec![path.floor_gb_per_s] } else { Vec::new() }
        };
        // A list stands for a port that is ready, since JSON spells `Some(None)` like `None`.
        let own: (Vec<_>, _) =
            (self.ports.states.iter().map(floor).collect(), self.ports.uses_gpus);
        let all: HashMap<_, _> = ranks.gather_present(&own)?.into_iter().collect();
        let floor = |rank, port: usize| all.get(&rank)?.0.get(port)?.first().copied();
        let takes_part = |node: &&Inventory| {
            all.get(&node.rank).is_some_and(|(ports, _)| ports.iter().any(|port| !port.is_empty()))
        };
        let nodes: Vec<_> = self.inventories.iter().filter(takes_part).collect();
        let is_verbs = self.transport == Transport::Verbs;
        let rails = if is_verbs {
            rails_of_nics(&nodes, floor)
        } else {
            rails_of_hosts(&nodes, self.transport.name(), floor)
        };
        let is_steady =
            is_verbs && nodes.iter().flat_map(|node| &node.ports).all(|port| !port.is_software);
        Ok(Localizer::new(
            rails,
            is_steady,
            all.values().any(|(_, uses_gpus)| *uses_gpus),
            self.seed.into(),
        ))
    }

    fn list_untested(&self, tested: &[usize], own: &mut Amendment) {
        for (_, state) in
            self.ports.states.iter().enumerate().filter(|(index, _)| !tested.contains(index))
        {
            let (name, why) = match state {
                PortState::Ready(path) => (&path.name, "no other host has a port on its rail"),
                PortState::Unusable(name, why) => (name, why.as_str()),
                PortState::LeftOut(name) => {
                    let why = "it is not like the NICs nearest the GPUs; --nics includes it";
                    own.untested.push(Untested::new(format!("{name} in the fabric"), why));
                    continue;
                }
                PortState::Unused => continue,
            };
            own.paths.push(unmeasured(PathKind::Fabric, format!("{name} in the fabric"), why));
        }
    }

    /// The first end of each pairing sends. Their connections are numbered from `first_number`.
    fn measure(
        &mut self,
        pairings: &[Pairing],
        first_number: u32,
        stall: Duration,
        localizer: &mut Localizer,
        ranks: &Ranks,
    ) -> Result<()> {
        let mut jobs = HashMap::<u32, Vec<Job>>::new();
        for (number, &Pairing { rail, ends, avoids_gpu }) in (first_number..).zip(pairings) {
            let [from, to] = ends.map(|end| &localizer.rails[rail].endpoints[end]);
            for (own, other, sends) in [(from, to, true), (to, from, false)] {
                jobs.entry(own.rank).or_default().push(Job {
                    port: own.port,
                    partner: other.rank,
                    sends,
                    avoids_gpu,
                    number,
                });
            }
        }
        let own = ranks.scatter(|rank| jobs.get(&rank).cloned().unwrap_or_default())?;
        let outcomes = self.ports.meter.measure(&own, stall, ranks)?;
        let mut told = vec![[None, None]; pairings.len()];
        for (rank, outcomes) in ranks.gather_present(&outcomes)? {
            for (job, outcome) in jobs.get(&rank).into_iter().flatten().zip(outcomes) {
                told[(job.number - first_number) as usize][usize::from(!job.sends)] = Some(outcome);
            }
        }
        for (&pairing, told) in pairings.iter().zip(told) {
            // A rate counts only if the receiver lived to check the data.
            let [Some(sent), Some(received)] = told else { continue };
            let outcome = match (sent, received) {
                // A NIC that sends is told why it failed. A socket that receives sees what came.
                (Some(dead @ Outcome::Dead(_)), Some(Outcome::Dead(_)))
                    if self.transport == Transport::Verbs =>
                {
                    Some(dead)
                }
                (sent, received) => received.or(sent),
            };
            outcome.into_iter().for_each(|outcome| localizer.add(pairing, outcome));
        }
        Ok(())
    }

    fn describe_ports(&self, ranks: &Ranks) -> Vec<Option<(FabricPort, CheckedPath)>> {
        let host = &ranks.members()[ranks.rank() as usize].host;
        let describe = |(port, state): (Option<FabricPort>, &PortState)| match state {
            PortState::Ready(path) => {
                Some((FabricPort { host: host.clone(), ..port? }, (**path).clone()))
            }
            _ => None,
        };
        self.ports.meter.ports().into_iter().zip(&self.ports.states).map(describe).collect()
    }
}
