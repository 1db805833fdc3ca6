//! Lists the transfers of a saved report by their share of the hardware's limit, lowest first:
//! `cargo run --example saved -- node17.json`.

use busmark::Error;
use busmark::report::Report;

fn main() -> Result<(), Error> {
    let report = Report::open(std::env::args().nth(1).unwrap_or("-".into()))?;
    let transfers = report.tests.iter().flat_map(|test| &test.transfers);
    let mut shares: Vec<_> = transfers
        .filter_map(|one| Some((one.gb_per_s? / one.limit.as_ref()?.gb_per_s, &one.spec)))
        .collect();
    shares.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (share, spec) in shares {
        println!("{:5.1}% {}", 100.0 * share, spec.escape_debug());
    }
    Ok(())
}
