//! What the page draws. `tests/packaging` opens it in a browser.

use busmark::Format;
use serde_json::{Value, json};

use crate::samples::{each_field, fixture, render};

fn section(report: &Value, id: &str) -> String {
    let page = render(report, Format::Html);
    let (_, rest) = page.split_once(&format!("<section id=\"{id}\">")).expect(id);
    rest.split("</section>").next().unwrap().into()
}

/// The opening tags that start so, each with the text up to the next tag but one.
fn elements<'a>(html: &'a str, start: &str) -> Vec<&'a str> {
    html.split(start).skip(1).filter_map(|rest| rest.split("</").next()).collect()
}

fn attribute<'a>(element: &'a str, name: &str) -> &'a str {
    element.split_once(&format!(" {name}=\"")).unwrap().1.split('"').next().unwrap()
}

fn link_class(report: &Value, ends: &str) -> String {
    let picture = section(report, "topology");
    let links = elements(&picture, "<path class=\"link ");
    let link = links.iter().find(|link| link.contains(ends)).expect(ends);
    link.split('"').next().unwrap().into()
}

#[test]
fn the_verdict_and_findings_come_first() {
    let page = render(&fixture("p2p-standin.json"), Format::Html);
    let order = ["✕ CORRUPT", "id=\"findings\"", "bits: ", "id=\"topology\"", "id=\"matrices\""];
    assert!(order.map(|text| page.find(text).expect(text)).is_sorted());
}

#[test]
fn a_failed_rule_comes_before_a_warning_and_brings_its_fix() {
    let report = json!({ "schema": 1, "status": "fail", "tests": [], "findings": [
        { "rule": "smt", "status": "warn" },
        { "rule": "pcie-width", "status": "fail", "evidence": "x4 of x16", "fix": "reseat it" },
    ]});
    let findings = section(&report, "findings");
    assert!(["x4 of x16", "reseat it", "smt"].map(|text| findings.find(text).unwrap()).is_sorted());
}

#[test]
fn a_link_is_drawn_by_its_share_of_the_limit() {
    let mut report = fixture("run-cpu.json");
    report["system"]["gpus"] = json!([{}]);
    let transfer =
        |spec, rate| json!({ "spec": spec, "gb_per_s": rate, "limit": { "gb_per_s": 60 } });
    for (rate, class) in [(55, "good"), (30, "weak"), (15, "poor")] {
        let transfers = [transfer("C0->D0->G0", 56), transfer("G0->D0->C0", rate)];
        report["tests"] = json!([{ "status": "pass", "transfers": transfers }]);
        assert_eq!(link_class(&report, "G0 to C0"), class);
    }
}

#[test]
fn odd_and_corrupt_pairs_are_marked_by_more_than_colour() {
    let report = fixture("p2p-standin.json");
    let classes = ["G0 to G1", "G1 to G2: ▼", "G0 to G2: ✕"].map(|ends| link_class(&report, ends));
    assert_eq!(classes, ["plain", "weak", "bad"]);
    let matrices = section(&report, "matrices");
    assert!(matrices.contains("marked weak\">▼ ") && matrices.contains("marked bad\">✕ corrupt"));
}

#[test]
fn pairs_make_a_matrix_without_a_preset() {
    let mut report = fixture("p2p-standin.json");
    report["preset"].take();
    each_field(&mut report, &mut |key, value| {
        if key == "place" {
            value.take();
        }
    });
    let matrices = section(&report, "matrices");
    assert_eq!(matrices.matches("<table").count(), 1);
    assert_eq!(matrices.matches("✕ corrupt").count(), 1);
}

#[test]
fn transfers_that_took_turns_make_a_staircase() {
    let timeline = section(&fixture("serialized-standin.json"), "timeline");
    assert!(timeline.contains("serialized"));
    let span = |bar: &&str| ["x", "width"].map(|name| attribute(bar, name).parse::<f64>().unwrap());
    let mut bars: Vec<_> = elements(&timeline, "<rect").iter().map(span).collect();
    bars.sort_by(|a, b| a[0].total_cmp(&b[0]));
    assert_eq!(bars.len(), 3);
    assert!(bars.windows(2).all(|pair| pair[0][0] + pair[0][1] <= pair[1][0] + 0.2), "{bars:?}");
}

#[test]
fn a_sweep_makes_curves_that_stay_on_the_right_side_of_the_limit() {
    let curves = section(&fixture("sweep-standin.json"), "curves");
    let charts: Vec<_> = curves.split("<figure").skip(1).collect();
    let last_height = |chart: &str, class: &str| -> f64 {
        let path = elements(chart, &format!("<path class=\"{class}\""))[0];
        attribute(path, "d").rsplit(' ').next().unwrap().parse().unwrap()
    };
    let [bandwidth, latency] = charts[..] else { panic!("{} charts", charts.len()) };
    // Heights count down from the top.
    assert!(last_height(bandwidth, "limit") < last_height(bandwidth, "curve"));
    assert!(last_height(latency, "limit") > last_height(latency, "curve"));
}

#[test]
fn pipe_has_a_curve_for_each_transport() {
    let report = fixture("pipe.json");
    let curves = section(&report, "curves");
    for transport in report["pipe"]["transports"].as_array().unwrap() {
        let title = format!("<title>{}</title>", transport["transport"].as_str().unwrap());
        assert_eq!(curves.matches(&title).count(), 2, "{title}");
    }
    assert_eq!(link_class(&report, "R0 to R1"), "plain");
}

#[test]
fn check_names_a_slow_path_with_its_cause() {
    let report = fixture("check-standin.json");
    let paths = report["check"]["paths"].as_array().unwrap();
    let slow = paths.iter().find(|path| path["verdict"] == "slow").unwrap();
    let findings = section(&report, "findings");
    assert!(["name", "cause"].iter().all(|key| findings.contains(slow[key].as_str().unwrap())));
    assert_eq!(section(&report, "paths").matches("class=\"badge ").count(), paths.len());
}
