//! The part of each host that explains its changes.

use std::collections::BTreeSet;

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
    let numbered = |letters: &str, letter: char| -> BTreeSet<_> {
        let number = |word: &str| word.strip_prefix(|c| letters.contains(c))?.parse::<u32>().ok();
        words().filter_map(number).map(|number| format!("{letter}{number}")).collect()
    };
    let is_nic = |word: &&str| word.contains('_') && word.ends_with(|c: char| c.is_ascii_digit());
    let named_nics = words().filter(is_nic).map(String::from).collect();
    let kinds = [numbered("GD", 'G'), named_nics, numbered("I", 'I'), numbered("C", 'C')];
    kinds.into_iter().find(|devices| !devices.is_empty()).unwrap_or_default()
}
