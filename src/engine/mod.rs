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
mod transfers;

use std::time::Duration;

use clap::ValueEnum;

pub(crate) use record::Measured;
pub(crate) use transfers::{Engine, PADDING_BYTES};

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
}

impl Settings {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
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
        }
    }
}
