//! The part of each host that explains its changes.

use std::collections::BTreeSet;

use crate::plan::spec::Spec;
use crate::report::{Change, ChangeKind, ComparedReport, Culprit, Status, Trend};
use crate::text::some_of;

const NAMED_SETTINGS: usize = 3;

/// `None` for a report that did not get worse.
pub(super) fn of(compared: &ComparedReport) -> Option<Culprit> {
    let worse: Vec<_> =
        compared.changes.iter().filter(|one| one.kind != ChangeKind::Faster).collect();
    let worst = worse.first().filter(|_| compared.status != Status::Pass)?;
    // A total, or a path of all devices, suffers with any of them.
    let named = worse.iter().map(|change| devices(change)).filter(|devices| !devices.is_empty());
    let shared = named.reduce(|a, b| &a & &b).filter(|_| !is_of_host(worst));
    let mut shared = shared.into_iter().flatten();
    let (device, peer) = (shared.next(), shared.next());
    let part = match (&device, &peer) {
        (Some(device), Some(peer)) => format!("the link between {device} and {peer}"),
        (Some(device), None) => device.clone(),
        _ => "the host".into(),
    };
    let mut text = format!("{part}: {}", describe(worst));
    let settings: Vec<_> = compared.settings_behind(worst).map(|setting| &setting.name).collect();
    if !settings.is_empty() {
        text += &format!(", when {} changed", some_of(settings.iter(), NAMED_SETTINGS));
    }
    if worse.len() > 1 {
        text += &format!(" (and {} more)", worse.len() - 1);
    }
    let (host, status) = (compared.host.clone(), compared.status);
    Some(Culprit { host, rank: compared.rank, device, peer, status, text, ..Culprit::default() })
}

/// After a loss of GPUs the others have new numbers, so that no path names the lost one.
fn is_of_host(change: &Change) -> bool {
    change.kind == ChangeKind::Missing
}

fn describe(change: &Change) -> String {
    let name = change.spec.as_ref().unwrap_or(&change.name);
    let loss = 100.0 * (1.0 - change.share_of_reference.unwrap_or(1.0));
    let what = match (&change.reason, change.kind) {
        (Some(reason), _) if name == super::reference::THE_HOST => reason.clone(),
        (Some(reason), _) => format!("{name}: {reason}"),
        (_, ChangeKind::Slower) => format!("{name} is {loss:.0}% slower"),
        (_, ChangeKind::Erratic) => format!("{name} is erratic"),
        _ => format!("{name} is missing"),
    };
    match (&change.began, change.trend) {
        (Some(day), Some(Trend::Step)) => format!("{what} after a step on {day}"),
        (Some(day), Some(Trend::Drift)) => format!("{what} after a drift that began about {day}"),
        (Some(day), None) => format!("{what}, first on {day}"),
        (None, _) => what,
    }
}

/// The GPUs that a transfer or a path names, or else its NICs, or else its NUMA nodes.
fn devices(change: &Change) -> BTreeSet<String> {
    let name = change.spec.as_ref().unwrap_or(&change.name);
    let words = || name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let numbered = |letter: char| -> BTreeSet<_> {
        let number = |word: &str| word.strip_prefix(letter)?.parse::<u32>().ok();
        words().filter_map(number).map(|number| format!("{letter}{number}")).collect()
    };
    let gpus = match change.spec.as_deref().and_then(Spec::read) {
        // Another rank may number the GPUs differently.
        Some(spec) => {
            spec.gpus().map(|(rank, gpu)| (rank == 0).then(|| format!("G{gpu}"))).collect()
        }
        None => Some(numbered('G')),
    };
    let is_nic = |word: &&str| word.contains('_') && word.ends_with(|c: char| c.is_ascii_digit());
    let named_nics = words().filter(is_nic).map(String::from).collect();
    let kinds = [gpus.unwrap_or_default(), named_nics, numbered('I'), numbered('C')];
    kinds.into_iter().find(|devices| !devices.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_names_its_gpus_by_any_memory_and_executor() {
        for (spec, named) in [
            ("C0->D1->G1", "G1"),
            ("F2->T2:4->U2", "G2"),
            ("G0G1->G1->N", "G0 G1"),
            ("S0->F3:8->C1", "C1"),
            ("R0G0->R0D0->R1G0", ""),
        ] {
            let change = Change { spec: Some(spec.into()), ..Change::default() };
            assert_eq!(Vec::from_iter(devices(&change)).join(" "), named, "{spec}");
        }
    }
}
