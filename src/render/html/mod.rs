//! One page that needs no script and no other file. Every section is built from the report's
//! general fields and left out if it has nothing to show, so any command's report makes a page.

mod axis;
mod burn_in;
mod chart;
mod cluster;
mod comparison;
mod curves;
mod details;
mod fabric;
mod findings;
mod heat_maps;
mod links;
mod memories;
mod parts;
mod paths;
mod results;
mod series;
mod timeline;
mod topology;

use maud::{DOCTYPE, PreEscaped, html};

use crate::report::Report;
use crate::text::printable;

const STYLE: &str = include_str!("style.css");
/// Should a name ever slip through unescaped, the browser still runs and fetches nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub(super) fn render(report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title {
                    (report.status.name().to_uppercase()) ": busmark " (report.full_command())
                    @if let Some(counts) = findings::headline(report) { ", " (counts) } @else { " on " (report.host) }
                }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
            }
            body {
                (findings::verdict(report))
                main {
                    @if let Some(check) = report.check.as_ref().filter(|check| !check.nodes.is_empty()) {
                        (cluster::sections(report, check))
                    } @else {
                        (of_one_host(report))
                    }
                    (details::section(report))
                }
            }
        }
    };
    // maud has escaped the markup in names; this spells out what could reorder or hide text.
    page.into_string().split('\n').map(|line| printable(line) + "\n").collect()
}

fn of_one_host(report: &Report) -> maud::Markup {
    let links = links::measured(report);
    html! {
        (findings::culprits(report))
        (findings::section(report))
        @if let Some(comparison) = &report.comparison {
            (comparison::section(comparison))
        } @else {
            (topology::section(report, &links))
            @if let Some(check) = &report.check { (paths::section(check)) }
            (burn_in::section(report))
            (memories::section(report))
            (heat_maps::section(report, &links))
            (curves::section(report))
            (timeline::section(report))
            (results::section(report))
        }
    }
}
