//! The report's formats.

mod check;
mod compare;
mod csv;
mod doctor;
pub(crate) mod grid;
mod html;
mod peak;
mod pipe;
mod preset;
mod prometheus;
mod topo;
mod transfers;
pub(crate) mod words;

use clap::ValueEnum;

use crate::report::Report;

/// A way to write a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// Everything, in the form that later releases read
    Json,
    /// A row for each transfer
    Csv,
    /// One page with pictures, which opens offline
    Html,
    /// Metrics for node_exporter's textfile collector
    Prometheus,
}

impl Format {
    pub(crate) const EXTENSIONS: [(&'static str, Self); 5] = [
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("txt", Self::Table),
        ("html", Self::Html),
        ("prom", Self::Prometheus),
    ];
}

impl Report {
    /// The report as text.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => table(self),
            Format::Json => {
                serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
            }
            Format::Csv if self.command == "compare" => compare::csv(self),
            Format::Csv if self.command == "check" => check::csv(self),
            Format::Csv if self.command == "topo" => topo::csv(self),
            Format::Csv if self.command == "doctor" => doctor::csv(self),
            Format::Csv => csv::render(self),
            Format::Html => html::render(self),
            Format::Prometheus => prometheus::render(self),
        }
    }
}

fn table(report: &Report) -> String {
    let lines = match report.command.as_str() {
        "topo" => topo::lines(report),
        "doctor" => doctor::lines(report),
        "preset" => preset::lines(report),
        "compare" => compare::lines(report),
        "pipe" => pipe::lines(report),
        "check" => check::lines(report),
        "peak" => peak::lines(report),
        _ => transfers::lines(report),
    };
    // Names and comments are the user's text, and may hold anything.
    lines.iter().map(|line| crate::text::printable(line.trim_end()) + "\n").collect()
}
