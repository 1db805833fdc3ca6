//! The paths that share no link and no memory, and so are measured at the same time.

use super::Path;
use crate::report::PathKind;
use crate::system::System;

/// The cards that a path loads, if it loads nothing else. A path over PCIe shares bridges and the
/// host's memory, and a way of unknown rate may lead through a third card.
fn cards<'a>(path: &Path, system: &'a System) -> Option<Vec<&'a str>> {
    let is_apart = match path.listing.kind {
        PathKind::GpuMemory => path.gpus().iter().all(|&gpu| !system.gpus[gpu as usize].integrated),
        PathKind::GpuToGpu => !path.crosses_pcie && !path.has_unlike_siblings,
        _ => false,
    };
    is_apart.then(|| path.gpus().iter().map(|&gpu| system.card_of(gpu)).collect())
}

struct Batch<'a> {
    kind: PathKind,
    /// `None` if its one path must run alone.
    cards: Option<Vec<&'a str>>,
    indexes: Vec<usize>,
}

/// Groups the paths, which come with their indexes. Those of a group are of one kind.
pub(crate) fn of<'a>(
    paths: impl Iterator<Item = (usize, &'a Path)>,
    system: &System,
) -> Vec<Vec<usize>> {
    let mut batches: Vec<Batch> = Vec::new();
    for (index, path) in paths {
        let (kind, own) = (path.listing.kind, cards(path, system));
        let has_room = |batch: &&mut Batch| match (&batch.cards, &own) {
            (Some(taken), Some(own)) => {
                batch.kind == kind && own.iter().all(|card| !taken.contains(card))
            }
            _ => false,
        };
        match batches.iter_mut().find(has_room) {
            Some(batch) => {
                batch.cards.get_or_insert_default().extend(own.into_iter().flatten());
                batch.indexes.push(index);
            }
            None => batches.push(Batch { kind, cards: own, indexes: vec![index] }),
        }
    }
    batches.into_iter().map(|batch| batch.indexes).collect()
}
