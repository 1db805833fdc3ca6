//! Saved reports, held against a baseline, their past or each other. `docs/comparing.md` is its manual.

mod baseline;
mod culprits;
mod digest;
mod fleet;
mod history;
mod nodes;
pub(super) mod noise;
mod reference;
mod settings;

use std::collections::HashSet;

pub(crate) use digest::{Digest, Names};

use crate::error::{Error, Result};
use crate::report::{ComparedReport, Comparison, Note, ReferenceKind, Report, Status};

/// What the reports are held against.
#[derive(Clone, Copy)]
pub(crate) enum Against<'a> {
    EachOther,
    /// With whether the reports stand for a whole fleet, from which a host can be missing.
    Baselines(&'a [Digest], bool),
    /// The digests must have been made for that.
    History,
}

/// Fills in the report of `compare`.
pub(crate) fn fill(
    report: &mut Report,
    digests: &[Digest],
    against: Against,
    tolerance: f64,
) -> Result<()> {
    let (reference, (mut reports, notes)) = match against {
        Against::History => (ReferenceKind::History, history::compare(digests, tolerance)?),
        Against::EachOther => {
            let [digests, _] = &nodes::by_node([digests, &[]]);
            let (reports, notes) = (fleet::compare(digests, tolerance), notes(digests, &[]));
            let notes = notes.into_iter().chain(fleet::note_on_faster(&reports)).collect();
            (ReferenceKind::Fleet, (reports, notes))
        }
        Against::Baselines(old, is_whole_fleet) => {
            let [new, old] = &nodes::by_node([digests, old]);
            let mut reports = baseline::compare(new, old, tolerance);
            if is_whole_fleet && reports.iter().any(|one| one.status != Status::Skipped) {
                reports.extend(baseline::vanished(new, old));
            }
            (ReferenceKind::Baseline, (reports, notes(new, old)))
        }
    };
    report.status = reports.iter().map(|one| one.status).fold(Status::Skipped, Status::worse);
    if report.status == Status::Skipped {
        let reason = |one: &ComparedReport| Some(format!("{}: {}", one.file, one.reason.as_ref()?));
        let reasons: Vec<_> = reports.iter().filter_map(reason).take(3).collect();
        return Err(Error::input(format!("nothing can be compared\n{}", reasons.join("\n"))));
    }
    let lowest_share = |one: &ComparedReport| {
        one.changes.iter().filter_map(|change| change.share_of_reference).fold(1.0, f64::min)
    };
    reports.sort_by(|a, b| {
        (b.status as u8).cmp(&(a.status as u8)).then(lowest_share(a).total_cmp(&lowest_share(b)))
    });
    report.notes.extend(notes);
    // A result between hosts does not tell which of them is at fault.
    let shared: HashSet<_> =
        digests.iter().filter(|one| one.spans_hosts).map(|one| &one.file).collect();
    let of_one_host = reports.iter().filter(|one| !shared.contains(&one.file));
    report.culprits = of_one_host.filter_map(culprits::of).collect();
    report.comparison = Some(Comparison { reference, tolerance, reports });
    Ok(())
}

fn notes(digests: &[Digest], baselines: &[Digest]) -> Vec<Note> {
    let mut notes = Vec::new();
    if digests.iter().chain(baselines).any(Digest::lacks_samples) {
        let text = "some figures come from a single iteration, so their noise is unknown and only \
                    the tolerance guards them; measure with more --iterations";
        notes.push(Note::new("noise-unknown", text));
    }
    let failing = digests.iter().filter(|one| matches!(one.status, Status::Slow | Status::Fail));
    if let count @ 1.. = failing.count() {
        let text = format!(
            "{count} of the reports did not pass by themselves; a comparison cannot see a \
             weakness that they share with their reference"
        );
        notes.push(Note::new("not-passing", text));
    }
    notes
}
