//! Running transfers from a Rust program.

use std::time::Duration;

use crate::commands::run::Run;
use crate::engine::{Length, Settings, Verify};
use crate::error::Error;
use crate::plan::Tuning;
use crate::plan::language::Script;
use crate::report::Report;
use crate::session::{DEFAULT_BYTES, MAX_ITERATIONS, Observer, Request, Session, Size};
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
    /// It takes what they leave open from `defaults`.
    pub(super) fn request(&self, defaults: Settings) -> Result<Request, Error> {
        let why = if self.size == Some(0) || self.iterations == Some(0) {
            "the size and the iterations must be above zero"
        } else if self.iterations.max(self.warmups) > Some(MAX_ITERATIONS) {
            "the limit is 2^40 iterations, and as many warm-ups"
        } else if self.timeout.is_some_and(|time| time.is_zero() || time > LONGEST_TIMEOUT) {
            "the timeout must be above zero, and at most a year"
        } else {
            let settings = Settings {
                length: self.iterations.map_or(defaults.length, Length::Iterations),
                warmups: self.warmups.unwrap_or(defaults.warmups),
                timeout: self.timeout.unwrap_or(defaults.timeout),
                seed: self.seed.unwrap_or(defaults.seed),
                verify: self.verify,
                pattern: None,
                pages: None,
            };
            let size = Size::given_or(self.size.map(SizeRange::only), DEFAULT_BYTES);
            return Ok(Request::new(settings, size));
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
        // Callers of this function expect `Input` for a device that the host lacks, too.
        self.run_observed(system, options, &mut ()).map_err(|error| match error {
            Error::Unavailable(text) => Error::Input(text),
            other => other,
        })
    }

    /// The same, with an observer that hears of its progress and can cancel it.
    pub fn run_observed(
        &self,
        system: &System,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> Result<Report, Error> {
        let request = options.request(Settings::default())?;
        if options.size.is_some() && !self.0.uses_default_size() {
            return Err(Error::input("the size would have no effect: every transfer has its own"));
        }
        let run = Run { script: &self.0, tuning: Tuning::default() };
        let session = Session::prepare_alone(&request, &run, system.clone())?;
        super::observed(observer, |context| Ok(session.run(context).own))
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
