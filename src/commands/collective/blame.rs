//! The ranks that the wrong results of a collective point to.

use itertools::Itertools;

use super::results::{Device, location_of, name_of};
use crate::engine::collective::{Damage, Tally};
use crate::plan::collective::{Case, Collective, Participant};
use crate::report::{Culprit, Direction, FaultKind, Note, Status};

/// The rank that some damage points to, if it points to one. `holders` have that very damage.
fn suspect(
    case: &Case,
    holder: u32,
    damage: &Damage,
    holders: u32,
) -> Option<(u32, Direction, String)> {
    let text = &damage.fault.text;
    let is_partial = matches!(case.collective, Collective::Reduce | Collective::ReduceScatter);
    let was_not_written = matches!(damage.fault.kind, FaultKind::Missing | FaultKind::Stale);
    match (damage.contributor, damage.sender) {
        (Some(rank), _) => Some((rank, Direction::Send, text.clone())),
        // No other rank holds that reduction, to which all have contributed.
        _ if is_partial && !was_not_written && case.ranks > 1 => None,
        _ if holders == 1 => {
            Some((holder, Direction::Receive, format!("its result alone is wrong: {text}")))
        }
        (_, Some(rank)) if holders + 1 >= case.ranks => {
            Some((rank, Direction::Send, "what it sent is wrong on all other ranks".into()))
        }
        // A ring passes a wrong value on, so none of its holders need be its cause.
        _ => None,
    }
}

/// Also a note, if some damage points to no rank.
pub(super) fn culprits(
    case: &Case,
    participants: &[(Participant, Device)],
    tallies: &[Tally],
) -> (Vec<Culprit>, Option<Note>) {
    let found = participants.iter().zip(tallies.iter().flat_map(|tally| &tally.damage));
    let damage =
        found.flat_map(|((one, _), (_, damage))| damage.iter().map(move |damage| (one, damage)));
    let alike = |(one, Damage { fault, found, .. }): &(&Participant, &Damage)| {
        (one.group, !fault.warmup, fault.iteration, fault.offset, *found)
    };
    let kinds = damage.into_group_map_by(alike).into_iter().sorted_by_key(|(key, _)| *key);
    let kinds: Vec<_> = kinds.map(|(_, holders)| holders).collect();
    let member =
        |group, rank| participants.iter().find(|(one, _)| (one.group, one.rank) == (group, rank));
    let has_copies = matches!(case.collective, Collective::AllGather | Collective::Broadcast);
    // The ranks that hold wrong data from each sender, where each of them gets data of its own.
    let senders = kinds.iter().flatten().filter(|_| !has_copies);
    let senders = senders.filter_map(|(one, damage)| Some(((one.group, damage.sender?), one.rank)));
    let receivers = senders.unique().map(|(sender, _)| sender).counts();
    let culprit = |holders: &Vec<(&Participant, &Damage)>| {
        let (holder, damage) = holders[0];
        let common =
            damage.sender.and_then(|rank| Some((rank, *receivers.get(&(holder.group, rank))?)));
        let (rank, direction, evidence) = match common {
            Some((rank, count @ 2..)) => {
                (rank, Direction::Send, format!("what it sent is wrong on {count} ranks"))
            }
            _ => suspect(case, holder.rank, damage, holders.len() as u32)?,
        };
        let (one, device) = member(holder.group, rank)?;
        let sender =
            damage.sender.filter(|&sender| sender != rank && (!has_copies || case.ranks == 2));
        let sender = sender.and_then(|sender| member(holder.group, sender));
        let doubt = sender.map(|(sender, _)| {
            format!("; it came from {}, which may be the cause", location_of(sender))
        });
        let doubt = doubt.unwrap_or_default();
        Some(Culprit {
            rank: one.process,
            peer: sender.map(|(_, sender)| sender.name_beside(device)),
            direction: Some(direction),
            status: Status::Corrupt,
            text: format!("{}, in {}: {evidence}{doubt}", device.name(), name_of(case)),
            ..device.culprit.clone()
        })
    };
    let suspects: Vec<_> = kinds.iter().map(culprit).collect();
    let culprits: Vec<_> =
        suspects.iter().flatten().unique_by(|one| (one.rank, &one.device)).cloned().collect();
    // What all have in common is the library.
    let is_everywhere = participants.len() > 1 && culprits.len() == participants.len();
    let note = (is_everywhere || suspects.contains(&None))
        .then(|| Note::new(Note::NO_CULPRIT, "the damage points to no one rank"));
    (if is_everywhere { Vec::new() } else { culprits }, note)
}
