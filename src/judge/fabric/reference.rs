//! The rate that each class of ports should reach, from what most of them did.

use std::collections::{BTreeMap, HashMap};

use super::{Localizer, Outcome, Sample};
use crate::judge::compare::noise;
use crate::judge::outliers::{
    LEAST_SHARE_OF_BEST, LEAST_SHARE_OF_TYPICAL, LEAST_SHARE_OF_UNLIKE_BEST,
};
use crate::plan::fabric::Rail;
use crate::stats::median;

/// Where CPUs set the rates, a pair is low under a share between these, by how much the rates scatter.
const UNSTEADY_SHARES: [f64; 2] = [0.5, 0.85];
const SCATTERS: f64 = 2.0;
/// Fewer samples tell nothing of their scatter.
const LEAST_SAMPLES: usize = 6;
/// A pair is lossy if it resends this share of its packets, and several times the usual share.
const LEAST_LOSS: f64 = 0.005;
const USUAL_LOSSES: f64 = 4.0;

pub(super) struct Reference {
    classes: BTreeMap<usize, Class>,
    /// A rate under this share of the typical one is low.
    least_share: f64,
    most_loss: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Class {
    pub typical_gb_per_s: f64,
    /// The usual floor of its ports.
    pub floor_gb_per_s: Option<f64>,
}

impl Class {
    /// Whether even its typical port is too slow, which no comparison could show.
    pub(super) fn is_under_floor(&self) -> bool {
        Some(self.typical_gb_per_s) < self.floor_gb_per_s
    }
}

impl Reference {
    pub(super) fn of(test: &Localizer) -> Self {
        let mut by_class = BTreeMap::<usize, [Vec<f64>; 2]>::new();
        let (mut rates, mut losses) = (Vec::new(), Vec::new());
        for (rail, samples) in test.rails.iter().zip(&test.samples) {
            let mut best = HashMap::<_, f64>::new();
            // Those that ran alone had it easier than the rest.
            for sample in samples.iter().filter(|sample| !sample.is_confirmation) {
                let Outcome::Rate { gb_per_s, loss } = sample.outcome else { continue };
                for end in sample.ends.into_iter().enumerate() {
                    let best = best.entry(end).or_default();
                    *best = best.max(gb_per_s);
                }
                rates.push(gb_per_s);
                losses.push(loss);
            }
            for ((_, end), gb_per_s) in best {
                let [bests, floors] = by_class.entry(rail.endpoints[end].class).or_default();
                bests.push(gb_per_s);
                floors.extend(rail.endpoints[end].floor_gb_per_s);
            }
        }
        let class = |(class, [bests, floors]): (usize, [Vec<f64>; 2])| {
            (
                class,
                Class {
                    typical_gb_per_s: typical(bests, test.is_steady),
                    floor_gb_per_s: median(&floors),
                },
            )
        };
        let least_share = match median(&rates) {
            _ if test.is_steady => LEAST_SHARE_OF_TYPICAL,
            Some(middle) if rates.len() >= LEAST_SAMPLES => {
                let scatter = noise::around(middle, rates.into_iter());
                (1.0 - SCATTERS * scatter).clamp(UNSTEADY_SHARES[0], UNSTEADY_SHARES[1])
            }
            _ => UNSTEADY_SHARES[0],
        };
        let most_loss = LEAST_LOSS.max(USUAL_LOSSES * median(&losses).unwrap_or(0.0));
        Self { classes: by_class.into_iter().map(class).collect(), least_share, most_loss }
    }

    pub(super) fn class(&self, rail: &Rail, end: usize) -> Option<Class> {
        self.classes.get(&rail.endpoints[end].class).copied()
    }

    /// That of the slower class of a pair.
    pub(super) fn typical(&self, rail: &Rail, ends: [usize; 2]) -> Option<f64> {
        let classes = ends.into_iter().filter_map(|end| self.class(rail, end));
        classes.map(|class| class.typical_gb_per_s).reduce(f64::min)
    }

    pub(super) fn is_slow(&self, rail: &Rail, ends: [usize; 2], gb_per_s: f64) -> bool {
        let floor =
            |end| self.class(rail, end).filter(|class| !class.is_under_floor())?.floor_gb_per_s;
        self.typical(rail, ends).is_some_and(|typical| gb_per_s < self.least_share * typical)
            || ends.into_iter().all(|end| Some(gb_per_s) < floor(end))
    }

    pub(super) fn is_lossy(&self, sample: &Sample) -> bool {
        matches!(sample.outcome, Outcome::Rate { loss, .. } if loss > self.most_loss)
    }

    pub(super) fn is_good(&self, rail: &Rail, sample: &Sample) -> bool {
        !self.is_lossy(sample)
            && sample.gb_per_s().is_some_and(|rate| !self.is_slow(rail, sample.ends, rate))
    }
}

/// The median of those that are near the fastest tenth, so that a slow majority cannot pass.
fn typical(mut bests: Vec<f64>, is_steady: bool) -> f64 {
    bests.sort_by(|a, b| b.total_cmp(a));
    let share = if is_steady { LEAST_SHARE_OF_BEST } else { LEAST_SHARE_OF_UNLIKE_BEST };
    let near = bests.partition_point(|&best| best >= share * bests[bests.len() / 10]);
    bests[near / 2]
}
