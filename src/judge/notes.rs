//! Reasons to doubt a number.

use crate::report::{HostPages, Note, Test, Transfer};
use crate::stats;
use crate::system::System;

/// Samples are noisy when their middle half spreads over more than this share of the median.
const NOISY_SPREAD: f64 = 0.10;

type Rule = fn(&Transfer, &System) -> Option<String>;

const RULES: [(&str, Rule); 5] = [
    (Note::CACHE_RESIDENT, cache_resident),
    (Note::NOISY, noisy),
    (Note::OVER_LIMIT, over_limit),
    ("numa-misplaced", misplaced),
    ("numa-unknown", placement_unknown),
];

/// One note for each rule, on the first transfer that it holds for.
pub(super) fn all(test: &Test, system: &System) -> impl Iterator<Item = Note> {
    RULES.into_iter().filter_map(|(code, rule)| {
        let mut hits =
            test.transfers.iter().filter_map(|one| Some((&one.spec, rule(one, system)?)));
        let (spec, text) = hits.next()?;
        let others = match hits.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Some(Note::new(code, format!("{spec}{others}: {text}")))
    })
}

fn cache_resident(transfer: &Transfer, _: &System) -> Option<String> {
    let cache = transfer.cache.as_ref()?;
    Some(format!(
        "the buffers fit in {cache}, so this is not the memory's rate; raise --size for that"
    ))
}

fn noisy(transfer: &Transfer, _: &System) -> Option<String> {
    let at = |fraction| stats::quantile(&transfer.seconds, fraction);
    let spread = (at(0.75)? - at(0.25)?) / at(0.5)?;
    (transfer.seconds.len() >= 4 && transfer.gb_per_s.is_some() && spread > NOISY_SPREAD).then(|| {
        format!(
            "the middle half of the samples spreads over {:.0}% of the median; something else may \
             be running, or try more --iterations or a larger --size",
            spread * 100.0
        )
    })
}

fn over_limit(transfer: &Transfer, _: &System) -> Option<String> {
    let limit = transfer.limit.as_ref()?;
    limit.is_exceeded_by(transfer.gb_per_s?).then(|| {
        format!(
            "the rate is above the limit of {:.1} GB/s ({}), so a cache served part of it; raise \
             --size",
            limit.gb_per_s, limit.basis
        )
    })
}

fn misplaced(transfer: &Transfer, _: &System) -> Option<String> {
    transfer.host_pages.iter().find_map(
        |HostPages { location, wanted_node, share_by_node, .. }| {
            let elsewhere = share_by_node.iter().filter(|(node, _)| *node != wanted_node);
            let share: f64 = elsewhere.map(|(_, share)| share).sum();
            (share > 0.01).then(|| {
                format!(
                    "{:.0}% of {location} is not on node {wanted_node}, which may be short of free \
                 memory, or a container may forbid placing it",
                    share * 100.0
                )
            })
        },
    )
}

fn placement_unknown(transfer: &Transfer, system: &System) -> Option<String> {
    let pages = transfer.host_pages.iter().find(|pages| pages.share_by_node.is_empty())?;
    let text = format!("the kernel would not tell which node {} lies on", pages.location);
    (system.numa_nodes.len() > 1).then_some(text)
}
