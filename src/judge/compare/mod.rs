//! Saved reports, held against a baseline or against each other. `docs/comparing.md` is its manual.

mod baseline;
mod digest;
mod fleet;
mod nodes;
pub(super) mod noise;
mod reference;
mod settings;

pub(crate) use digest::{Digest, Names};

use crate::error::{Error, Result};
use crate::report::{ComparedReport, Comparison, Note, ReferenceKind, Report, Status};

/// Fills in the report of `compare`. Without `baselines`, the digests are a fleet.
pub(crate) fn fill(
    report: &mut Report,
    digests: &[Digest],
    baselines: Option<&[Digest]>,
    tolerance: f64,
) -> Result<()> {
    let [digests, old] = &nodes::by_node([digests, baselines.unwrap_or_default()]);
    let baselines = baselines.map(|_| &old[..]);
    let (reference, mut reports) = match baselines {
        Some(old) => (ReferenceKind::Baseline, baseline::compare(digests, old, tolerance)),
        None => (ReferenceKind::Fleet, fleet::compare(digests, tolerance)),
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
    report.notes.extend(notes(digests, baselines.unwrap_or_default()));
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
