//! The measuring loops, written once for all back ends.

pub(crate) mod collective;
pub(crate) mod fabric;
pub(crate) mod memtest;
pub(crate) mod messages;
mod pool;
mod proof;
mod rank_sync;
mod record;
mod run;
mod sharing;
mod transfers;

use std::time::Duration;

use clap::ValueEnum;

pub(crate) use record::Measured;
pub(crate) use transfers::{Engine, PADDING_BYTES};

pub(crate) use crate::backends::cpu::Pages;
use crate::integrity::UserPattern;

/// Which iterations are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Verify {
    /// Every iteration, warm-ups too
    #[default]
    Every,
    /// Only the last iteration
    Last,
    /// None: the rates come without proof
    Off,
}

/// How long a test goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Length {
    Iterations(u64),
    Time(Duration),
}

/// How every test of a run is measured.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub length: Length,
    pub warmups: u64,
    /// The longest wait without progress.
    pub timeout: Duration,
    pub seed: u32,
    pub verify: Verify,
    pub pattern: Option<UserPattern>,
    /// `None` leaves each kind of host memory its own.
    pub pages: Option<Pages>,
}

impl Settings {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// A test's warm-ups and iterations, as far as they are known beforehand.
    pub(crate) fn least_rounds(&self) -> u64 {
        self.warmups + if let Length::Iterations(count) = self.length { count } else { 1 }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            length: Length::Iterations(10),
            warmups: 3,
            timeout: Self::DEFAULT_TIMEOUT,
            seed: fastrand::u32(..),
            verify: Verify::Every,
            pattern: None,
            pages: None,
        }
    }
}
