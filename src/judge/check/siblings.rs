//! Holding each path against the others of its kind.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Outcome, confirms_itself};
use crate::judge::outliers::{Behind, ReferenceSpeeds};
use crate::report::{CheckedPath, PathVerdict};

pub(super) fn within_node(outcomes: &mut [Outcome]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes.iter_mut().filter(|one| !one.path.siblings.is_empty()) {
        groups.entry((outcome.path.kind, outcome.path.siblings.clone())).or_default().push(outcome);
    }
    for group in groups.into_values() {
        let Some(speeds) = ReferenceSpeeds::of(group.iter().filter_map(|one| one.path.gb_per_s))
        else {
            continue;
        };
        for Outcome { path, planned, .. } in group {
            judge(
                path,
                speeds,
                planned.has_unlike_siblings,
                ["its siblings'", "its best sibling's"],
            );
        }
    }
}

/// Whether one attempt at this path is all that its only sibling is judged by. Had it dipped, it
/// would hide a fault of the other.
pub(crate) fn is_sole_reference(path: &CheckedPath, outcomes: &[Outcome]) -> bool {
    let is_alike = |other: &&Outcome| {
        (other.path.kind, &other.path.siblings) == (path.kind, &path.siblings)
            && other.path.gb_per_s.is_some()
    };
    (path.attempts, path.verdict, path.floor_gb_per_s) == (1, PathVerdict::Pass, None)
        && !path.siblings.is_empty()
        && !confirms_itself(path.kind)
        && outcomes.iter().filter(is_alike).count() == 2
}

/// What like nodes reach on the same path, by its name and its siblings.
pub(crate) struct AmongNodes(HashMap<(String, String), ReferenceSpeeds>);

/// A path that is behind the same path on like nodes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lag {
    pub name: String,
    speeds: ReferenceSpeeds,
}

impl AmongNodes {
    pub(crate) fn new<'a>(paths: impl Iterator<Item = &'a CheckedPath>) -> Self {
        let mut rates = HashMap::<_, Vec<_>>::new();
        for path in paths.filter(|path| !path.siblings.is_empty()) {
            rates.entry((&path.name, &path.siblings)).or_default().extend(path.gb_per_s);
        }
        let speeds = |((name, siblings), rates): ((&String, &String), Vec<f64>)| {
            Some(((name.clone(), siblings.clone()), ReferenceSpeeds::of(rates.into_iter())?))
        };
        Self(rates.into_iter().filter_map(speeds).collect())
    }

    fn speeds(&self, path: &CheckedPath) -> Option<ReferenceSpeeds> {
        self.0.get(&(path.name.clone(), path.siblings.clone())).copied()
    }

    /// `None` also where its own node has found it bad.
    pub(crate) fn lag(&self, path: &CheckedPath) -> Option<Lag> {
        let lag = Lag { name: path.name.clone(), speeds: self.speeds(path)? };
        (path.verdict <= PathVerdict::Marginal && lag.holds_for(path)).then_some(lag)
    }

    /// Gives a path that its own node passed its shares of the other nodes' rates.
    pub(crate) fn set_shares(&self, path: &mut CheckedPath) {
        if let Some((speeds, rate)) =
            self.speeds(path).zip(path.gb_per_s).filter(|_| path.verdict <= PathVerdict::Marginal)
        {
            (path.share_of_siblings, path.share_of_best) =
                (Some(rate / speeds.typical), Some(rate / speeds.best));
        }
    }
}

impl Lag {
    pub(crate) fn holds_for(&self, path: &CheckedPath) -> bool {
        path.gb_per_s.is_some_and(|rate| self.speeds.judge(rate, true).is_some())
    }

    pub(crate) fn judge(&self, path: &mut CheckedPath) {
        if self.holds_for(path) {
            judge(path, self.speeds, true, ["the other nodes'", "the best node's"]);
        }
    }
}

/// `whose` names the median and the best.
fn judge(path: &mut CheckedPath, speeds: ReferenceSpeeds, is_unlike: bool, whose: [&str; 2]) {
    let Some(rate) = path.gb_per_s else { return };
    let (of_typical, of_best) = (rate / speeds.typical, rate / speeds.best);
    (path.share_of_siblings, path.share_of_best) = (Some(of_typical), Some(of_best));
    let shortfall = match speeds.judge(rate, is_unlike) {
        Some(Behind::Typical) => share_of(of_typical, whose[0]),
        Some(Behind::Best) => share_of(of_best, whose[1]),
        None => return,
    };
    (path.verdict, path.cause) = (path.verdict.max(PathVerdict::Slow), Some(shortfall));
}

/// Links lose lanes and generations by halves, so those shares get their names.
pub(in crate::judge) fn share_of(share: f64, whose: &str) -> String {
    let named = [(0.5, "half"), (0.25, "a quarter"), (0.125, "an eighth")];
    let named = named.into_iter().find(|(exact, _)| (share / exact - 1.0).abs() < 0.08);
    let share = named.map_or(format!("{:.0}%", share * 100.0), |(_, name)| name.into());
    format!("{share} of {whose} rate")
}
