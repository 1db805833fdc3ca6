//! The report's formats.

mod check;
mod cluster;
mod collective;
mod compare;
mod csv;
mod culprits;
mod doctor;
pub(crate) mod grid;
mod html;
mod memtest;
mod peak;
mod pipe;
mod plot;
mod preset;
mod prometheus;
mod sweep;
mod topo;
mod transfers;
pub(crate) mod words;

use clap::ValueEnum;

use crate::report::{Command, Report};

/// Declares the formats: a variant, its extension for `-o`, and the function that writes it.
macro_rules! formats {
    ($($(#[$attribute:meta])* $variant:ident($extension:literal, $render:path),)*) => {
        /// A way to write a report.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$attribute])* $variant,)*
        }

        impl Format {
            pub(crate) const EXTENSIONS: [(&'static str, Self); [$($extension),*].len()] =
                [$(($extension, Self::$variant)),*];
        }

        impl Report {
            /// The report as text.
            pub fn render(&self, format: Format) -> String {
                match format {
                    $(Format::$variant => $render(self),)*
                }
            }
        }
    };
}

formats! {
    /// For people
    #[default]
    Table("txt", table),
    /// Everything, in the form that later releases read
    Json("json", json),
    /// For spreadsheets: a row for each transfer, path, rule or change
    Csv("csv", rows),
    /// One page with pictures, which opens offline
    Html("html", html::render),
    /// Metrics for node_exporter's textfile collector
    Prometheus("prom", prometheus::render),
}

/// What a command's report shows in a terminal, and in CSV.
type View = (fn(&Report) -> Vec<String>, fn(&Report) -> String);

fn view(report: &Report) -> View {
    match report.kind() {
        Some(Command::Check) => (check::lines, check::csv),
        Some(Command::Collective) => (collective::lines, csv::of_transfers),
        Some(Command::Compare) => (compare::lines, compare::csv),
        Some(Command::Doctor) => (doctor::lines, doctor::csv),
        Some(Command::Memtest) => (memtest::lines, csv::of_transfers),
        Some(Command::Peak) => (peak::lines, csv::of_transfers),
        Some(Command::Pipe) => (pipe::lines, csv::of_transfers),
        Some(Command::Preset) => (preset::lines, csv::of_transfers),
        Some(Command::Topo) => (topo::lines, topo::csv),
        _ => (transfers::lines, csv::of_transfers),
    }
}

fn table(report: &Report) -> String {
    let lines = if report.ended_early() { words::ending } else { view(report).0 };
    // Names and comments are the user's text, and may hold anything.
    lines(report).iter().map(|line| crate::text::printable(line.trim_end()) + "\n").collect()
}

fn rows(report: &Report) -> String {
    let (_, csv) = view(report);
    csv(report)
}

fn json(report: &Report) -> String {
    serde_json::to_string_pretty(report).expect("a report is plain data") + "\n"
}
