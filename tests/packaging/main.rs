//! What busmark hands to other programs: pages, metrics, manuals, packages. A test is ignored where
//! a program that it needs is absent; `.ci/run` installs all but PyTorch.

mod browser;
mod builds;
mod consumers;
mod dashboard;
mod docs;
mod python;
#[path = "../standin/rig.rs"]
mod rig;
#[path = "../reports/samples.rs"]
mod samples;

use std::path::Path;

use libtest_mimic::Arguments;

fn main() {
    let trials = [
        builds::trials(),
        browser::trials(),
        consumers::trials(),
        dashboard::trials(),
        docs::trials(),
        python::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
