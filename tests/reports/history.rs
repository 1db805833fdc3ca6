//! `busmark compare --history`, on made-up series whose changes are known.

use std::collections::BTreeMap;

use busmark::report::{ChangeKind, Report, Trend};
use busmark::{CompareOptions, Format};
use harness::{Finished, assert_holds, busmark, note_codes, run};
use serde_json::{Value, json};

use crate::compare::{QUIET, changes, cluster, compare, node};
use crate::samples::{fixture, fixture_path, open, render};

const NIGHTS: usize = 30;

fn day(night: usize) -> String {
    format!("2026-06-{:02}", night + 1)
}

fn on(night: usize, mut report: Value) -> Value {
    report["started"] = json!(format!("{}T02:00:00Z", day(night)));
    report
}

fn nightly(host: &str, rate: impl Fn(usize) -> f64) -> Vec<Value> {
    (0..NIGHTS).map(|night| on(night, node(host, rate(night), QUIET))).collect()
}

/// The files lie in folders, and their names say nothing of their order.
fn history(reports: impl IntoIterator<Item = Value>, flags: &str) -> Finished {
    let file = |(index, report)| (format!("all/{}/{}.json", index % 3, 1000 - index), report);
    compare(&format!("--history all {flags}"), reports.into_iter().enumerate().map(file))
}

fn in_json(reports: impl IntoIterator<Item = Value>) -> Finished {
    history(reports, "--format json")
}

fn worst_change(finished: &Finished) -> Value {
    finished.json()["comparison"]["reports"][0]["changes"][0].take()
}

#[test]
fn a_step_has_its_day_its_settings_and_its_culprit() {
    let mut reports = nightly("a", |night| if night < 12 { 50.0 } else { 44.0 });
    reports[5..].iter_mut().for_each(|one| one["system"]["kernel"] = json!("6.8"));
    reports[12..]
        .iter_mut()
        .for_each(|one| one["system"]["gpu_runtime"]["version"] = json!("12.8"));
    let all = || reports.iter().cloned().chain(nightly("b", |_| 50.0));
    assert_eq!(
        history(all(), "").exits(1).stdout,
        "\
run on 2 hosts with EPYC, 1 x H100

CULPRIT a, G0: C0->D0->G0 is 12% slower after a step on 2026-06-13, when gpu_runtime version changed

a (30 reports of run, 2026-06-01 to 2026-06-30): REGRESSION
  change  test    transfer       before        now   speed  noise  trend       began
  slower  test 1  C0->D0->G0  50.0 GB/s  44.0 GB/s  -12.0%   0.3%   step  2026-06-13
  setting              before  now   changed
  gpu_runtime version  12.4    12.8  2026-06-13

SLOW: 1 regression in 2 hosts; 4 figures held against their noise and a tolerance of 5.0%.
"
    );
    let report = in_json(all()).json();
    let culprit = &report["culprits"][0];
    assert_eq!([&culprit["host"], &culprit["device"], &culprit["status"]], ["a", "G0", "slow"]);
    assert_holds(&render(&report, Format::Csv), ",step,2026-06-13\n");
    let page = render(&report, Format::Html);
    assert_eq!(page.matches("<path class=\"curve\"").count(), 2, "one for each host");
    assert_holds(&page, ">began 2026-06-13<");
}

#[test]
fn a_loss_of_three_percent_a_night_is_a_drift() {
    let reports = nightly("a", |night| 50.0 * 0.97_f64.powi(night.saturating_sub(19) as i32));
    let last_two = [28, 29].map(|night| (format!("{night}.json"), reports[night].clone()));
    compare("--baseline 28.json 29.json", last_two).exits(0);
    let change = worst_change(&in_json(reports.clone()).exits(1));
    assert_eq!(
        [&change["kind"], &change["trend"], &change["began"]],
        ["slower", "drift", &day(20)]
    );
    in_json(reports[19..22].to_vec()).exits(1);
}

#[test]
fn what_was_mended_passes_and_what_was_gained_can_be_lost() {
    let levels = |rates: [f64; 3]| in_json(nightly("a", |night| rates[night / 10]));
    assert_eq!(changes(&levels([50.0, 35.0, 50.0]).exits(0)), [""; 0]);
    assert_eq!(changes(&levels([50.0, 50.0, 60.0]).exits(0)), ["a faster"]);
    assert_eq!(worst_change(&levels([50.0, 35.0, 45.0]).exits(1))["began"], day(10));
    assert_eq!(worst_change(&levels([50.0, 60.0, 50.0]).exits(1))["began"], day(20));
}

#[test]
fn a_fresh_loss_counts_unless_such_dips_have_passed_before() {
    let with_dips = |dips: &'static [usize], rate| {
        in_json(nightly("a", |night| {
            if !dips.contains(&night) {
                50.0
            } else if night < 20 {
                42.0
            } else {
                rate
            }
        }))
    };
    with_dips(&[29], 44.0).exits(1);
    assert_eq!(note_codes(&with_dips(&[8, 29], 44.0).exits(0).json()), ["unconfirmed"]);
    with_dips(&[8, 29], 30.0).exits(1);
    assert_eq!(worst_change(&with_dips(&[8, 9, 27, 28, 29], 44.0).exits(1))["began"], day(27));
}

#[test]
fn a_series_that_becomes_erratic_is_a_regression() {
    let swinging = nightly("a", |night| if night >= 16 && night % 2 == 0 { 30.0 } else { 50.0 });
    let scattered =
        (0..NIGHTS).map(|night| on(night, node("a", 50.0, if night < 16 { QUIET } else { 0.5 })));
    for reports in [swinging, scattered.collect()] {
        let change = worst_change(&in_json(reports).exits(1));
        assert_eq!([&change["kind"], &change["began"]], ["erratic", &day(16)]);
    }
}

#[test]
fn lost_hosts_lost_gpus_and_failures_are_named() {
    let [mut gone, mut smaller, mut failing, mut damaged, new] =
        ["gone", "smaller", "failing", "damaged", "new"].map(|host| nightly(host, |_| 50.0));
    gone.pop();
    smaller[10..].iter_mut().for_each(|one| one["system"]["gpus"] = json!([]));
    failing[25..].iter_mut().for_each(|one| one["status"] = json!("fail"));
    damaged[3]["status"] = json!("corrupt");
    let report =
        in_json([gone, smaller, failing, damaged, new[29..].into()].concat()).exits(1).json();
    let outcome = |one: &Value| {
        let change = &one["changes"][0];
        json!([one["host"], one["status"], change["kind"], change["began"]])
    };
    assert_eq!(
        Value::from_iter(report["comparison"]["reports"].as_array().unwrap().iter().map(outcome)),
        json!([
            ["damaged", "fail", "failed", day(3)],
            ["failing", "fail", "failed", day(25)],
            ["gone", "fail", "missing", null],
            ["smaller", "fail", "missing", day(10)],
            ["new", "skipped", null, null],
        ])
    );
}

#[test]
fn the_reports_of_a_cluster_make_a_series_for_each_node() {
    let night = |night| {
        let mut hosts = [("a", 50.0), ("b", if night < 9 { 50.0 } else { 40.0 }), ("c", 25.0)];
        hosts.rotate_left(night % 3);
        on(night, cluster(&hosts))
    };
    let report = in_json((0..NIGHTS).map(night)).exits(1).json();
    let [culprit] = &report["culprits"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(culprit["host"], "b");
    assert_eq!(culprit["text"], "G0: host to G0 is 20% slower after a step on 2026-06-10");
}

#[test]
fn what_is_no_history_is_refused() {
    in_json([on(0, node("a", 50.0, QUIET))]).is_refused_with("nothing can be compared");
    in_json([node("a", 50.0, QUIET)]).is_refused_with("does not say when it started");
    compare("--history .", []).is_refused_with("holds no .json file");
    compare("--history . --baseline old", []).is_refused_with("cannot be used with");
    compare("--history .", [("1/2/3/4/5/a.json".into(), json!({}))])
        .is_refused_with("limit of 4 levels");
}

#[test]
fn an_outputs_name_takes_the_day_of_its_run() {
    let folder = tempfile::tempdir().unwrap();
    let names =
        || Vec::from_iter(std::fs::read_dir(&folder).unwrap().map(|one| one.unwrap().path()));
    run(busmark("run C0->C0->C0 --size 4K -o {date}.json").current_dir(&folder)).exits(0);
    let fresh = Report::open(&names()[0]).unwrap();
    assert!(names()[0].ends_with(format!("{}.json", &fresh.started[..10])), "{:?}", names());

    let (stored, mut show) = (fixture("run-h100.json"), busmark("report -o {host}-{date}.txt"));
    run(show.arg(fixture_path("run-h100.json")).current_dir(&folder)).exits(0);
    let [host, started] = ["host", "started"].map(|field| stored[field].as_str().unwrap());
    assert!(folder.path().join(format!("{host}-{}.txt", &started[..10])).exists(), "{:?}", names());
}

/// A month of one figure: noise of 0.3% to 2% of which part lasts for days, and one night in fifty
/// on which other work costs up to 30%.
fn noisy_month(chance: &mut fastrand::Rng) -> Vec<f64> {
    let (sigma, mut slow) = (0.003 + 0.017 * chance.f64(), 0.0);
    let night = |_| {
        let [a, b] = [0; 2].map(|_| (0..12).map(|_| chance.f64()).sum::<f64>() - 6.0);
        slow = 0.7 * slow + 0.3 * a;
        let busy = if chance.u8(..50) == 0 { 0.05 + 0.25 * chance.f64() } else { 0.0 };
        (1.0 + sigma * (slow + 0.9 * b)) * (1.0 - busy)
    };
    (0..NIGHTS).map(night).collect()
}

/// 1,000 healthy series, beside 200 that lose 10% by a step or a drift.
#[test]
fn every_loss_of_a_tenth_is_found_with_at_most_one_false_alarm() {
    let seed = std::env::var("BUSMARK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut chance, mut losses) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
    let mut template = open(&node("", 1.0, QUIET)).unwrap();
    template.tests.truncate(1);
    template.system = Default::default();
    let mut reports = Vec::new();
    for number in 0..1200 {
        let (onset, length) = match number {
            0..100 => (chance.usize(3..=NIGHTS - 3), 1),
            100..200 => {
                let onset = chance.usize(1..=NIGHTS - 8);
                (onset, chance.usize(4..=NIGHTS - onset))
            }
            _ => (NIGHTS, 1),
        };
        losses.extend((onset < NIGHTS).then(|| (format!("n{number}"), (onset, length))));
        for (night, share) in noisy_month(&mut chance).into_iter().enumerate() {
            let lost = 0.1 * (night + 1).saturating_sub(onset).min(length) as f64 / length as f64;
            let mut report = template.clone();
            (report.host, report.started) =
                (format!("n{number}"), format!("{}T02:00:00Z", day(night)));
            report.tests[0].transfers[0].gb_per_s = Some(50.0 * share * (1.0 - lost));
            reports.push(report);
        }
    }
    let mut options = CompareOptions::default();
    options.history = true;
    let report = busmark::compare(&reports, &options).unwrap();

    let is_blamed = |host: &&String| report.culprits.iter().any(|one| one.host == **host);
    let missed: Vec<_> = losses.iter().filter(|(host, _)| !is_blamed(host)).collect();
    let false_alarms: Vec<_> =
        report.culprits.iter().filter(|one| !losses.contains_key(&one.host)).collect();
    let dated = report.comparison.as_ref().unwrap().reports.iter().filter(|one| {
        let found = losses.get(&one.host).zip(one.changes.first());
        found.is_some_and(|(&(onset, length), change)| {
            let found = (change.kind, change.trend, change.began.clone());
            length == 1 && found == (ChangeKind::Slower, Some(Trend::Step), Some(day(onset)))
        })
    });
    let dated = dated.count();
    println!(
        "{} missed, {} false alarms, {dated} of 100 steps on their day",
        missed.len(),
        false_alarms.len()
    );
    assert!(
        missed.is_empty() && false_alarms.len() <= 1 && dated >= 85,
        "{missed:?} {false_alarms:#?}"
    );
}
