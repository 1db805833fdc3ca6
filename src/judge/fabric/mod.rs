//! From the rates between pairs of ports to the parts of a fabric that are at fault.
//!
//! A pair's rate is the least of what its sender, its receiver and its path allow. So one good result
//! clears a port's direction, and a port whose results are all low is measured again with cleared
//! partners before it is accused. `docs/fabric.md` has the rules.

mod assess;
mod causes;
mod confirm;
mod evidence;
#[cfg(test)]
pub(crate) mod model;
mod reference;
mod wording;

pub(crate) use assess::{Setting, assess};
use serde::{Deserialize, Serialize};

use self::evidence::Evidence;
use self::reference::Reference;
use crate::plan::fabric::{Rail, screening};
use crate::report::FaultKind;

const CONFIRMING_ROUNDS: usize = 3;

/// What one direction of a pair came to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// `loss` is the share of its packets that were sent again.
    Rate {
        gb_per_s: f64,
        loss: f64,
    },
    Dead(String),
    Damaged(FaultKind, String),
}

/// Two endpoints of a rail, by their indexes, which send to each other in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pairing {
    pub rail: usize,
    pub ends: [usize; 2],
    /// Whether to use host memory in place of a GPU's, to see if that makes the difference.
    pub avoids_gpu: bool,
}

impl Pairing {
    pub(crate) fn reversed(self) -> Self {
        Self { ends: [self.ends[1], self.ends[0]], ..self }
    }
}

#[derive(Clone, Debug)]
struct Sample {
    /// The sender and the receiver.
    ends: [usize; 2],
    /// Whether little else ran beside it.
    is_confirmation: bool,
    avoids_gpu: bool,
    outcome: Outcome,
}

impl Sample {
    fn gb_per_s(&self) -> Option<f64> {
        match self.outcome {
            Outcome::Rate { gb_per_s, .. } => Some(gb_per_s),
            _ => None,
        }
    }
}

/// The test of a fabric by one transport: it names each round's pairs, and takes their results.
pub(crate) struct Localizer {
    pub rails: Vec<Rail>,
    /// Whether NICs set the rates. Those that CPUs set vary far more.
    is_steady: bool,
    /// Whether the ports send from GPU memory.
    uses_gpus: bool,
    /// By rail, as are the samples.
    screening: Vec<Vec<Vec<[usize; 2]>>>,
    samples: Vec<Vec<Sample>>,
    /// The ranks that are gone.
    lost: Vec<u32>,
    rounds: usize,
    random: fastrand::Rng,
}

impl Localizer {
    pub(crate) fn new(rails: Vec<Rail>, is_steady: bool, uses_gpus: bool, seed: u64) -> Self {
        Self {
            // With one seed, the same hosts meet on all rails.
            screening: rails.iter().map(|rail| screening(rail.endpoints.len(), seed)).collect(),
            samples: vec![Vec::new(); rails.len()],
            rails,
            is_steady,
            uses_gpus,
            lost: Vec::new(),
            rounds: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn screening_rounds(&self) -> usize {
        self.screening.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Whether the latest round confirms suspects.
    pub(crate) fn is_confirming(&self) -> bool {
        self.rounds > self.screening_rounds()
    }

    /// The share of the rounds that are done, if no suspect turns up.
    pub(crate) fn done(&self) -> f64 {
        (self.rounds as f64 / (self.screening_rounds() + 1) as f64).min(1.0)
    }

    /// No endpoint is in two of the pairs. `None` ends the test.
    pub(crate) fn next_round(&mut self) -> Option<Vec<Pairing>> {
        let pairings = match self.rounds.checked_sub(self.screening_rounds()) {
            None => {
                let rails = self.screening.iter().enumerate();
                let pairs = rails.flat_map(|(rail, rounds)| {
                    let pairs = rounds.get(self.rounds).into_iter().flatten();
                    pairs.map(move |&ends| Pairing { rail, ends, avoids_gpu: false })
                });
                pairs.filter(|pairing| self.is_present(pairing.rail, pairing.ends)).collect()
            }
            Some(CONFIRMING_ROUNDS) => {
                Some(confirm::late_pairs(self)).filter(|all| !all.is_empty())?
            }
            Some(round) if round > CONFIRMING_ROUNDS => return None,
            Some(round) => {
                let mut random = self.random.fork();
                Some(confirm::round(self, round, &mut random)).filter(|all| !all.is_empty())?
            }
        };
        self.rounds += 1;
        Some(pairings)
    }

    /// `pairing` names the sender first.
    pub(crate) fn add(&mut self, pairing: Pairing, outcome: Outcome) {
        let (Pairing { rail, ends, avoids_gpu }, is_confirmation) = (pairing, self.is_confirming());
        self.samples[rail].push(Sample { ends, is_confirmation, avoids_gpu, outcome });
    }

    /// What went wrong while a host was dying says nothing of its partners.
    pub(crate) fn set_lost(&mut self, ranks: Vec<u32>) {
        self.lost = ranks;
        for rail in 0..self.rails.len() {
            let mut samples = std::mem::take(&mut self.samples[rail]);
            samples.retain(|sample| self.is_present(rail, sample.ends));
            self.samples[rail] = samples;
        }
    }

    fn is_present(&self, rail: usize, ends: [usize; 2]) -> bool {
        ends.iter()
            .all(|&end| self.lost.binary_search(&self.rails[rail].endpoints[end].rank).is_err())
    }

    /// What the samples show of each rail.
    fn evidence<'a>(&'a self, reference: &'a Reference) -> Vec<Evidence<'a>> {
        let rails = self.rails.iter().zip(&self.samples);
        rails.map(|(rail, samples)| Evidence::new(rail, samples, reference)).collect()
    }
}
