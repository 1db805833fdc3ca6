//! The table of one test.

use super::cluster::Cluster;
use super::figures::{Executor, Figure, Measured, deviation, highest, sum};
use super::options::Options;
use super::table::{Alignment, Table};
use crate::engine::{Length, Verify};
use crate::stats;

pub(super) fn render(
    number: usize,
    measured: &Measured,
    cluster: &Cluster,
    options: &Options,
) -> String {
    let mut table = Table::with_bars(1..5);
    table.alignments.insert(4, Alignment::Left);
    let executors = measured.executors(&cluster.inventory);
    for (&executor, own) in &executors {
        table.rule();
        table.row(executor_row(executor, own, measured, cluster));
        table.rule();
        for &transfer in own {
            table.row(transfer_row(transfer, measured, cluster));
            add_spread(&mut table, transfer, measured, options);
        }
    }
    let times: Vec<_> = executors.values().map(|own| measured.together(own).seconds).collect();
    table.rule();
    table.row(total_row(measured, highest(&times)));
    table.rule();
    if matches!(options.settings.length, Length::Time(_)) {
        table.bars.clear();
        table.row(["# Iters Run:".into(), format!("{} ", measured.report.iterations)]);
        table.rule();
    }

    let mut text = String::new();
    text.extend((!options.style.csv).then(|| format!("Test {number}:\n")));
    if options.settings.verify == Verify::Off {
        text += "[WARN] Validation is disabled (ALWAYS_VALIDATE < 0)\n";
    }
    text + &table.render(options.style)
}

fn rate_cell(gb_per_s: f64) -> String {
    format!("{gb_per_s:8.3} GB/s ")
}

fn time_cell(seconds: f64) -> String {
    format!("{:8.3} ms ", seconds * 1e3)
}

fn row(label: String, figure: Figure, remark: String) -> [String; 5] {
    let bytes = format!("{:12} bytes ", figure.bytes);
    [label, rate_cell(figure.gb_per_s()), time_cell(figure.seconds), bytes, remark]
}

fn executor_row(
    executor: Executor,
    own: &[usize],
    measured: &Measured,
    cluster: &Cluster,
) -> [String; 5] {
    let (rank, host) = match cluster.ranks() {
        1 => Default::default(),
        _ => (
            format!("Rank {} ", executor.rank),
            format!(" [{}]", cluster.systems[executor.rank as usize].host),
        ),
    };
    let label = format!(" Executor: {rank}{} {:02} ", executor.label(), executor.index);
    let moving: Vec<_> = own
        .iter()
        .copied()
        .filter(|&transfer| measured.transfers[transfer].pong.is_none())
        .collect();
    if moving.is_empty() {
        let time = time_cell(measured.together(own).seconds);
        return [label, String::new(), time, String::new(), format!(" pingpong{host}")];
    }
    let rates: Vec<_> = moving.iter().map(|&transfer| measured.rate(transfer)).collect();
    row(label, measured.together(&moving), format!(" {:7.3} GB/s (sum){host}", sum(&rates)))
}

fn transfer_row(number: usize, measured: &Measured, cluster: &Cluster) -> [String; 5] {
    let (transfer, figure) = (&measured.transfers[number], measured.figure(number));
    let route = &transfer.route;
    if let Some(pong) = &transfer.pong {
        return [
            format!("PingPong {number:<4} "),
            lap_cell(figure.seconds),
            time_cell(figure.seconds * f64::from(pong.laps)),
            format!("{:8} laps ", pong.laps),
            format!(" {} <+> {}", cluster.spell(route), cluster.spell(&pong.route)),
        ];
    }
    let path = format!(
        " {} -> {}:{} -> {}",
        cluster.spell_all(&route.sources),
        cluster.spell(route.mover),
        transfer.workers.unwrap_or(1),
        cluster.spell_all(&route.destinations)
    );
    row(format!("Transfer {number:<4} "), figure, path)
}

fn lap_cell(seconds: f64) -> String {
    format!("{:8.3} us ", seconds * 1e6)
}

/// The rows for each iteration, and for the percentiles.
fn add_spread(table: &mut Table, transfer: usize, measured: &Measured, options: &Options) {
    let (samples, figure) = (measured.samples(transfer), measured.figure(transfer));
    let laps = measured.transfers[transfer].pong.as_ref().map(|pong| f64::from(pong.laps));
    let cells = |label: String, seconds: f64, gb_per_s: f64| match laps {
        Some(laps) => [label, lap_cell(seconds), time_cell(seconds * laps)],
        None => [label, rate_cell(gb_per_s), time_cell(seconds)],
    };
    let sample = |label, seconds| cells(label, seconds, Figure { seconds, ..figure }.gb_per_s());
    if options.shows_iterations {
        // A long run keeps every second sample, or every fourth, and so on.
        let stride = measured.report.iterations.div_ceil(samples.len().max(1) as u64);
        let numbers = (1..).step_by(stride.next_power_of_two() as usize);
        let mut iterations: Vec<(u64, &f64)> = numbers.zip(samples).collect();
        iterations.sort_by(|a, b| a.1.total_cmp(b.1));
        for (number, &seconds) in iterations {
            table.row(sample(format!("Iter {number:03}    "), seconds));
        }
        let of_rates = deviation(&measured.rate_samples(transfer), figure.gb_per_s());
        table.row(cells("StandardDev ".into(), deviation(samples, figure.seconds), of_rates));
        table.rule();
    }
    for &percent in &options.percentiles {
        let seconds = stats::quantile(samples, f64::from(percent) / 100.0).unwrap_or(0.0);
        table.row(sample(format!("p{percent} "), seconds));
    }
}

fn total_row(measured: &Measured, longest_executor: f64) -> [String; 5] {
    let (label, total) = ("Aggregate (CPU) ", measured.total());
    let ping_pongs = measured.transfers.iter().filter(|transfer| transfer.pong.is_some()).count();
    if (1..measured.transfers.len()).contains(&ping_pongs) {
        return [label, "- GB/s ", "- ms ", "- bytes ", " Overhead - ms"].map(String::from);
    }
    let overhead = (total.seconds - longest_executor).max(0.0);
    row(label.into(), total, format!(" Overhead {:.3} ms", overhead * 1e3))
}
