//! Repeating a damaged or slow collective on smaller groups. The first process names them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::library::Library;
use super::results::{Device, name_of};
use crate::engine::collective::{MAX_SLOTS, Tally};
use crate::error::Result;
use crate::judge::collective::{Finding, GroupRate, Suspect, Symptom, localise};
use crate::plan::collective::{Case, Participant};
use crate::report::{Culprit, Note, Status};
use crate::session::Progress;

/// What a process does in one turn.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Turn {
    own: Vec<Participant>,
    group_size: u32,
    seed: u32,
}

pub(super) struct SmallerGroups<'a> {
    pub library: &'a Library<'a>,
    pub case: Case,
    pub calls: u64,
    /// What each participant had in the whole group.
    pub arena_bytes: u64,
    pub seed: u32,
    pub progress: Progress<'a>,
}

type Member = (Participant, Device);

impl SmallerGroups<'_> {
    /// For all processes but the first.
    pub(super) fn follow(&mut self) -> Result<()> {
        while let Some(turn) = self.library.ranks.scatter(|_| None)? {
            self.take(&turn)?;
        }
        Ok(())
    }

    /// For the first process, which knows `all` participants. Gives the culprits, or why there are none.
    pub(super) fn lead(
        &mut self,
        symptom: Symptom,
        all: &[Member],
    ) -> Result<Result<Vec<Culprit>, Note>> {
        let hosts = self.library.ranks.first_on_hosts();
        let by_host = all.iter().into_group_map_by(|(one, _)| hosts[one.process as usize]);
        let are_hosts = by_host.len() > 1;
        let parts: Vec<Vec<&Member>> = match are_hosts {
            true => {
                by_host.into_iter().sorted_by_key(|(host, _)| *host).map(|(_, own)| own).collect()
            }
            false => all.iter().map(|member| vec![member]).collect(),
        };
        // A process has one clock, and so can be in only one group at a time.
        let share_processes = !are_hosts && !all.iter().map(|(one, _)| one.process).all_unique();
        let sizes: Vec<_> = parts.iter().map(Vec::len).collect();
        let finding = localise(symptom, &sizes, &mut |groups| {
            let members = |group: &Vec<usize>| {
                group.iter().flat_map(|&part| &parts[part]).map(|(one, _)| *one).collect()
            };
            let groups: Vec<_> = groups.iter().map(members).collect();
            let turns = groups.chunks(if share_processes { 1 } else { groups.len() });
            turns.map(|groups| self.run(groups)).flatten_ok().collect()
        })?;
        self.library.ranks.scatter(|_| None::<Turn>)?;
        let why = match (finding, symptom) {
            (Finding::Suspects(suspects), _) => {
                let culprit = |suspect| self.culprit(suspect, symptom, &parts, are_hosts);
                return Ok(Ok(suspects.iter().map(culprit).collect()));
            }
            _ if parts.len() < 3 && sizes.iter().all(|&size| size == 1) => {
                "there are too few ranks to tell which is at fault, or whether the library is"
            }
            (Finding::Everywhere, _) => {
                "every smaller group has damage too, so suspect the library"
            }
            (_, Symptom::Damage) => {
                "no smaller group has damage, so it is rare, or needs the switches or the algorithm of a large one"
            }
            (_, Symptom::Slow(_)) => {
                "no smaller group is slower than its like, so suspect the library, its settings or the switches"
            }
        };
        Ok(Err(Note::new(Note::NO_CULPRIT, why)))
    }

    fn run(&mut self, groups: &[Vec<Participant>]) -> Result<Vec<GroupRate>> {
        self.seed = self.seed.wrapping_add(1);
        let mut turns =
            vec![Turn { seed: self.seed, ..Turn::default() }; self.library.ranks.size() as usize];
        for (group, members) in (0..).zip(groups) {
            for (rank, &one) in (0..).zip(members) {
                let turn = &mut turns[one.process as usize];
                turn.own.push(Participant { group, rank, ..one });
                turn.group_size = members.len() as u32;
            }
        }
        let own =
            self.library.ranks.scatter(|rank| Some(std::mem::take(&mut turns[rank as usize])))?;
        let tallies = self.take(&own.unwrap_or_default())?;
        let rate = |members: &Vec<Participant>| {
            let mut own = members.iter().map(|one| &tallies[one.process as usize]);
            let seconds = own.clone().filter_map(Tally::seconds_per_call).fold(0.0, f64::max);
            let rate = self.case.among(members.len() as u32).bus_gb_per_s(seconds);
            own.all(Tally::is_intact).then(|| rate.unwrap_or(f64::MAX))
        };
        Ok(groups.iter().map(rate).collect())
    }

    /// The first process gets the tallies of all.
    fn take(&mut self, turn: &Turn) -> Result<Vec<Tally>> {
        (self.progress)(&format!("{}, in smaller groups", name_of(&self.case)), 1.0);
        let (case, ranks) = (self.case.among(turn.group_size.max(1)), self.library.ranks);
        let largest_slot = self.case.among(1).slot_bytes();
        let slots = (self.arena_bytes / largest_slot).clamp(1, self.calls.min(MAX_SLOTS));
        let bytes = slots * case.slot_bytes();
        let mut engine = self.library.start(&turn.own, turn.group_size, bytes, turn.seed)?;
        let mut tally = Tally::default();
        engine.measure(&case, [1, self.calls], &mut tally).map_err(|error| ranks.give_up(error))?;
        // The others end their communicators only when all have made their calls.
        let ranks = ranks.with_timeout(2 * ranks.timeout());
        let all = ranks.gather(&tally)?.unwrap_or_default();
        ranks.barrier().map(|()| all)
    }

    fn culprit(
        &self,
        suspect: &Suspect,
        symptom: Symptom,
        parts: &[Vec<&Member>],
        are_hosts: bool,
    ) -> Culprit {
        let (one, device) = parts[suspect.part][0];
        let (identity, name, like) = match are_hosts {
            true => (device.host(), "the whole host", "hosts"),
            false => (device.culprit.clone(), device.name(), "ranks"),
        };
        let peer = suspect.peer.map(|peer| parts[peer][0].1.name_beside(device));
        let (status, what) = match (symptom, suspect.share_of_best) {
            (Symptom::Slow(_), Some(share)) => {
                (Status::Slow, format!("it reaches {:.0}% of the best like group", 100.0 * share))
            }
            _ => (Status::Corrupt, "the result is wrong".into()),
        };
        let how = match &peer {
            Some(peer) => format!("with {peer}, and with no other"),
            None if suspect.is_bad_alone => "among its own ranks".into(),
            None => format!("with each partner, and the other {like} are sound together"),
        };
        let text = format!("{name}, in {}: {what} {how}", name_of(&self.case));
        Culprit { rank: one.process, peer, status, text, ..identity }
    }
}
