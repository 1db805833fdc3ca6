//! Checking a node from a Rust program.

use std::path::PathBuf;
use std::time::Duration;

use super::Options;
use crate::commands::{self, survey};
use crate::error::Error;
use crate::plan::check::Criteria;
use crate::ranks::Ranks;
use crate::report::{PathKind, Report};
use crate::session::Observer;
use crate::system::{Source, System};

/// What to check. Start from [`CheckOptions::default`]; each field is the flag of that name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// How each path is measured.
    pub measure: Options,
    /// Only these GPUs, numbered in this order.
    pub gpus: Option<Vec<u32>>,
    /// The name of a built-in profile, or a file.
    pub profile: Option<String>,
    /// The node fails unless this many GPUs are measured.
    pub expect_gpus: Option<usize>,
    /// Only these kinds of path, unless it is empty.
    pub only: Vec<PathKind>,
    /// The kinds of path to leave out.
    pub skip: Vec<PathKind>,
    /// The rules, kinds and paths that stay out of the status.
    pub waive: Vec<String>,
    /// Whether a skipped path is a failure.
    pub strict: bool,
    /// How long a burn-in lasts.
    pub duration: Option<Duration>,
    /// The NCCL or RCCL to load.
    pub nccl_lib: Option<PathBuf>,
    /// Folders whose storage is checked too.
    pub storage: Vec<PathBuf>,
}

/// Measures, verifies and judges every path of this node, as `busmark check --local` does. An error
/// means that nothing ran.
///
/// ```no_run
/// let report = busmark::check(&Default::default(), &mut ())?;
/// for culprit in &report.culprits {
///     println!("{}", culprit.text);
/// }
/// # Ok::<(), busmark::Error>(())
/// ```
pub fn check(options: &CheckOptions, observer: &mut dyn Observer) -> Result<Report, Error> {
    let mut request = options.measure.request(commands::check::default_settings())?;
    request.storage.paths = options.storage.clone();
    let CheckOptions {
        gpus,
        profile,
        expect_gpus,
        only,
        skip,
        waive,
        strict,
        duration,
        nccl_lib,
        ..
    } = options.clone();
    let criteria = Criteria::new(profile.as_deref(), expect_gpus)?;
    let criteria = Criteria { only, skip, waive, strict, burn_in: duration, nccl_lib, ..criteria };
    let select = |mut system: System| {
        gpus.iter().try_for_each(|chosen| system.select_gpus(chosen)).map(|()| system)
    };
    let ranks = Ranks::alone(request.settings.timeout)?;
    super::observed(observer, |context| {
        Ok(commands::check::check(&request, criteria, &select, &ranks, context)?.own)
    })
}

/// Which host [`doctor`] looks at. Start from [`DoctorOptions::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DoctorOptions {
    /// A capture to read in place of this host.
    pub sysroot: Option<PathBuf>,
}

/// Judges a host's links, health and settings, as `busmark doctor` does. It runs no load.
pub fn doctor(options: &DoctorOptions) -> Result<Report, Error> {
    let source = Source { sysroot: options.sysroot.clone(), ..Source::default() };
    survey::doctor(&source).map(|(report, _)| report)
}
