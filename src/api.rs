//! Running transfers from a Rust program.

use std::time::{Duration, Instant};

use crate::engine::{Length, Settings, Verify};
use crate::error::Error;
use crate::plan::Tuning;
use crate::plan::language::Script;
use crate::report::Report;
use crate::runner::{MAX_ITERATIONS, Session, Size, script};
use crate::system::System;
use crate::units::SizeRange;

/// A deadline must be a time that the clock can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Tests in the transfer language, parsed but not yet matched with a host's devices.
///
/// ```
/// let refusal = busmark::Plan::parse("C0->").unwrap_err();
/// assert!(matches!(refusal, busmark::Error::Input(_)));
/// ```
#[derive(Clone, Debug)]
pub struct Plan(Script);

/// How to measure. Start from [`Options::default`]; `None` means what the command line does
/// without the flag.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Bytes for each transfer that has no size of its own.
    pub size: Option<u64>,
    /// Timed iterations of each test.
    pub iterations: Option<u64>,
    /// Untimed iterations before them.
    pub warmups: Option<u64>,
    /// The longest wait without progress.
    pub timeout: Option<Duration>,
    /// The seed of the payload.
    pub seed: Option<u32>,
    /// Which iterations are checked.
    pub verify: Verify,
}

impl Options {
    fn check(&self) -> Result<(), Error> {
        let why = if self.size == Some(0) || self.iterations == Some(0) {
            "the size and the iterations must be above zero"
        } else if self.iterations.max(self.warmups) > Some(MAX_ITERATIONS) {
            "the limit is 2^40 iterations, and as many warm-ups"
        } else if self.timeout.is_some_and(|time| time.is_zero() || time > LONGEST_TIMEOUT) {
            "the timeout must be above zero, and at most a year"
        } else {
            return Ok(());
        };
        Err(Error::input(why))
    }
}

impl Plan {
    /// Reads one test from each line, as `busmark run -f` does.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Script::from_text("plan", text).map(Self)
    }

    /// Measures and verifies every test. An error means that nothing ran; a test that fails or
    /// finds damage says so in the report.
    pub fn run(&self, system: &System, options: &Options) -> Result<Report, Error> {
        options.check()?;
        if options.size.is_some() && !self.0.uses_default_size() {
            return Err(Error::input("the size would have no effect: every transfer has its own"));
        }
        let defaults = Settings::default();
        let settings = Settings {
            length: options.iterations.map_or(defaults.length, Length::Iterations),
            warmups: options.warmups.unwrap_or(defaults.warmups),
            timeout: options.timeout.unwrap_or(defaults.timeout),
            seed: options.seed.unwrap_or(defaults.seed),
            verify: options.verify,
            pattern: None,
        };
        let size = options.size.map(|bytes| SizeRange { first: bytes, last: bytes });
        let size = Size::given_or(size, script::DEFAULT_BYTES);
        let planner = script::planner(&self.0, Tuning::default());
        let session = Session::plan("run", system.clone(), settings, size, &planner)?;
        let start = Instant::now();
        let report = session.run(&mut |_, _| ());
        Ok(Report { elapsed_seconds: start.elapsed().as_secs_f64(), ..report })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_would_overflow_are_refused() {
        let none = Options::default;
        for options in [
            Options { size: Some(0), ..none() },
            Options { warmups: Some(u64::MAX), ..none() },
            Options { timeout: Some(Duration::MAX), ..none() },
        ] {
            let ran = Plan::parse("C0->C0->C0").unwrap().run(&System::discover_host(), &options);
            assert!(matches!(ran, Err(Error::Input(_))), "{options:?}");
        }
    }
}
