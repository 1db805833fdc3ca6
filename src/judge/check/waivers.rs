//! The names of what stays in the report, but out of its status.

use super::coverage::GPU_RUNTIME;
use super::{collective, inventory, like_nodes};
use crate::error::{Error, Result};
use crate::judge::doctor::RULES;
use crate::plan::check::gpus::{ACROSS_NODES, ALL_TO_ALL, ALL_TO_HOST, HOST_TO_ALL, WITHIN_NODE};
use crate::plan::check::{Criteria, Path, parse_kind};
use crate::report::{CheckedPath, Note, PathKind};
use crate::text::quoted;

/// The names of paths that hold no device's number.
const FIXED_NAMES: [&str; 12] = [
    WITHIN_NODE,
    ACROSS_NODES,
    ALL_TO_ALL,
    HOST_TO_ALL,
    ALL_TO_HOST,
    GPU_RUNTIME,
    "messages by mpi",
    "messages by tcp",
    "mpi sending",
    "mpi receiving",
    "tcp sending",
    "tcp receiving",
];

/// Splits a list at its commas, except at the one in a name such as `host and G0, both ways`.
pub(crate) fn split(list: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim) {
        match names.last_mut() {
            Some(name) if piece.eq_ignore_ascii_case("both ways") => *name += ", both ways",
            _ => names.push(piece.into()),
        }
    }
    names
}

pub(crate) fn covers(criteria: &Criteria, path: &CheckedPath) -> bool {
    criteria.waives(&path.name)
        || criteria.waives(&path.kind.name())
        || path.kind == PathKind::Gpu && criteria.waives("gpu-count")
}

/// Marks the waived paths. One profile serves a fleet, so a name with a number in it may be a
/// device that this node lacks, and gets a note. Any other unknown name is refused.
pub(crate) fn apply(paths: &mut [Path], criteria: &Criteria) -> Result<Vec<Note>> {
    let mut notes = Vec::new();
    for waiver in criteria.waivers() {
        let rules = RULES.iter().map(|rule| rule.name).chain([
            inventory::RULE,
            like_nodes::RULE,
            collective::RULE,
        ]);
        let mut known =
            rules.chain(FIXED_NAMES).chain(paths.iter().map(|path| &*path.listing.name));
        // A NIC's paths in the fabric are named after it.
        let name = [" sending", " receiving"]
            .iter()
            .find_map(|role| waiver.strip_suffix(role))
            .filter(|nic| paths.iter().any(|path| path.listing.name == *nic));
        if name.is_some()
            || known.any(|name| name.eq_ignore_ascii_case(waiver))
            || parse_kind(waiver).is_ok()
        {
            continue;
        }
        let text = format!("the waiver {} names no rule, kind or path", quoted(waiver));
        if !waiver.contains(|c: char| c.is_ascii_digit()) {
            let advice = "`busmark doctor --all` lists the rules, and `check --dry-run` the paths";
            return Err(Error::input(format!("{text}; {advice}")));
        }
        notes.push(Note::new("unused-waiver", text + " of this check"));
    }
    paths.iter_mut().for_each(|path| path.listing.waived = covers(criteria, &path.listing));
    Ok(notes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_may_hold_a_name_with_a_comma() {
        let names = super::split("acs, host and G0, both ways,G0 to G1");
        assert_eq!(names, ["acs", "host and G0, both ways", "G0 to G1"]);
    }
}
