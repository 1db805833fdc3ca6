//! Measures and verifies the transfers given as the argument: `cargo run --example transfer`.

use std::process::ExitCode;

use busmark::system::System;
use busmark::{Error, Options, Plan};

fn main() -> Result<ExitCode, Error> {
    let system = System::discover();
    let default = if system.gpus.is_empty() { "C0->C0->C0" } else { "C0->D0->G0" };
    let plan = Plan::parse(&std::env::args().nth(1).unwrap_or(default.into()))?;

    let mut options = Options::default();
    options.iterations = Some(5);
    let report = plan.run(&system, &options)?;

    for test in &report.tests {
        for transfer in &test.transfers {
            match transfer.gb_per_s {
                Some(rate) => println!("{}: {rate:.1} GB/s, verified", transfer.spec),
                None => println!("{}: {}", transfer.spec, test.status.name()),
            }
        }
    }
    Ok(ExitCode::from(report.status.exit_status()))
}
