//! What a verdict does not cover.

use super::{MOST_APART, paths};
use crate::report::{Check, CheckedPath, Untested};
use crate::text::some_of;

/// One for each reason, such as `7 GPUs: hidden by CUDA_VISIBLE_DEVICES`.
pub(in crate::render) fn sentences(check: &Check) -> Vec<String> {
    let is_on_a_node = |one: &&Untested| check.nodes.iter().any(|node| node.untested.contains(one));
    let own: Vec<_> = check.untested.iter().filter(|one| !is_on_a_node(one)).cloned().collect();
    let mut sentences = of_node(&own, &check.paths);
    let mut by_sentence: Vec<(String, Vec<String>)> = Vec::new();
    for node in &check.nodes {
        for sentence in of_node(&node.untested, &node.paths) {
            match by_sentence.iter_mut().find(|(known, _)| *known == sentence) {
                Some((_, hosts)) => hosts.push(node.name()),
                None => by_sentence.push((sentence, vec![node.name()])),
            }
        }
    }
    // What few nodes lack matters more than what was left out on all.
    by_sentence.sort_by_key(|(_, hosts)| hosts.len());
    sentences.extend(by_sentence.iter().map(|(text, hosts)| {
        match hosts.len() == check.nodes.len() {
            true => format!("on all nodes, {text}"),
            false => format!("on {}, {text}", some_of(hosts.iter(), MOST_APART)),
        }
    }));
    sentences
}

fn of_node(untested: &[Untested], paths: &[CheckedPath]) -> Vec<String> {
    let mut by_reason: Vec<(&str, Vec<&str>)> = Vec::new();
    for Untested { what, why } in untested {
        match by_reason.iter_mut().find(|(known, _)| known == why) {
            Some((_, names)) => names.push(what),
            None => by_reason.push((why, vec![what])),
        }
    }
    let sentence = |(why, names): &(&str, Vec<&str>)| {
        let named: Vec<_> = paths.iter().filter(|path| names.contains(&&*path.name)).collect();
        let is_one_kind = named.iter().all(|path| path.kind == named[0].kind);
        let what = match named.len() {
            0 => names.join(", "),
            3.. if is_one_kind => paths::label(&named),
            _ => some_of(names.iter(), MOST_APART),
        };
        format!("{what}: {why}")
    };
    by_reason.iter().map(sentence).collect()
}
