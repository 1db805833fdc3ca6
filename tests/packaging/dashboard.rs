//! The queries of the Grafana dashboard, answered by a Prometheus that scrapes node_exporter.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use busmark::Format;
use harness::{Trial, run, start, trials};
use serde_json::{Value, json};

use crate::is_installed;
use crate::samples::{fixture, render, save};

const DASHBOARD: &str = include_str!("../../examples/grafana.json");
const PROGRAMS: [&str; 3] = ["prometheus", "prometheus-node-exporter", "promtool"];
const DEADLINE: Duration = Duration::from_secs(120);

pub fn trials() -> Vec<Trial> {
    trials![PROGRAMS.into_iter().all(is_installed); prometheus_answers_every_query_of_the_dashboard]
}

/// Two sound hosts, of which one has an old report, a slow one and a corrupt one.
fn fleet() -> [Value; 4] {
    let host = |name: &str| {
        let mut report = fixture("check-h100.json");
        report["host"] = name.into();
        report["started"] = humantime::format_rfc3339(SystemTime::now()).to_string().into();
        report
    };
    let [sound, mut old, mut slow, mut corrupt] = ["sound", "old", "slow", "corrupt"].map(host);
    old["started"] = "2020-01-01T00:00:00Z".into();
    old["check"]["untested"] = json!([{ "what": "nic", "why": "left out by --skip" }]);
    let path = &mut slow["check"]["paths"][2];
    path["gb_per_s"] = (path["gb_per_s"].as_f64().unwrap() / 2.0).into();
    path["verdict"] = "slow".into();
    slow["status"] = "slow".into();
    slow["findings"][1]["status"] = "fail".into();
    corrupt["status"] = "corrupt".into();
    corrupt["culprits"] = json!([{ "host": "corrupt", "device": "G0", "status": "corrupt" }]);
    [sound, old, slow, corrupt]
}

/// Each series as the values of its labels and then its own.
fn ask(server: &str, query: &str) -> Option<Vec<String>> {
    let query = query.replace("$host", ".*").replace("$path", "host to G0");
    let answer =
        run(Command::new("promtool").args(["query", "instant", "-o", "json", server, &query]));
    let describe = |series: &Value| {
        let labels = series["metric"].as_object().unwrap().values();
        let value: f64 = series["value"][1].as_str().unwrap().parse().unwrap();
        let value = if value > 1e9 { value / 1e9 } else { value };
        labels.map(|label| format!("{} ", label.as_str().unwrap())).collect::<String>()
            + &format!("{value:.1}")
    };
    let series: Vec<Value> = serde_json::from_str(&answer.stdout).ok()?;
    let mut all = Vec::from_iter(series.iter().map(describe));
    all.sort();
    Some(all)
}

fn prometheus_answers_every_query_of_the_dashboard() {
    let folder = tempfile::tempdir().unwrap();
    for (index, report) in fleet().iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.prom")), render(report, Format::Prometheus))
            .unwrap();
    }
    let reserved = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [exporter, server] = reserved.map(|listener| listener.local_addr().unwrap().to_string());
    let scrape = json!({ "job_name": "node", "scrape_interval": "1s", "static_configs": [{ "targets": [exporter] }] });
    save(folder.path(), "prometheus.yml", &json!({ "scrape_configs": [scrape] }));
    let serve = |program: &str, address: &str, flags: &str| {
        let mut command = Command::new(program);
        command.arg(format!("--web.listen-address={address}")).args(flags.split(' '));
        start(command.current_dir(&folder))
    };
    let textfile =
        "--collector.disable-defaults --collector.textfile --collector.textfile.directory=.";
    let _exporter = serve("prometheus-node-exporter", &exporter, textfile);
    let _server =
        serve("prometheus", &server, "--config.file=prometheus.yml --storage.tsdb.path=data");

    let (server, begun) = (format!("http://{server}"), Instant::now());
    while ask(&server, "up == 1").is_none_or(|series| series.is_empty()) {
        assert!(begun.elapsed() < DEADLINE, "Prometheus has scraped nothing");
        std::thread::sleep(Duration::from_millis(500));
    }

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let answer = |query: &str| ask(&server, query).expect(query).join(", ");
    let of_panel = |panel: &Value| {
        (
            panel["title"].as_str().unwrap().to_owned(),
            answer(panel["targets"][0]["expr"].as_str().unwrap()),
        )
    };
    let answers = BTreeMap::from_iter(dashboard["panels"].as_array().unwrap().iter().map(of_panel));
    let each = |sound, slow| {
        let hosts = [("corrupt", sound), ("old", sound), ("slow", slow), ("sound", sound)];
        hosts.map(|(host, value)| format!("{host} host to G0 {value}")).join(", ")
    };
    let expected = [
        ("Hosts", "4.0"),
        ("Did not pass", "2.0"),
        ("Corrupt data", "1.0"),
        ("Not checked for a day", "1.0"),
        ("Culprits", "corrupt G0 corrupt 1.0"),
        ("Paths that did not pass", "slow host to G0 slow 1.0"),
        ("Rules that warn or fail", "slow pcie-width fail 1.0"),
        ("Untested", "old 1.0"),
        ("Verdicts", "corrupt 3.0, old 0.0, slow 1.0, sound 0.0"),
        ("Rate", &each("51.2", "25.6")),
        ("Share of the limit", &each("0.8", "0.4")),
        ("Against the chosen hosts", &each("1.0", "0.5")),
        ("Against the past two weeks", &each("1.0", "1.0")),
    ];
    assert_eq!(answers, expected.map(|(title, series)| (title.into(), series.into())).into());

    for (variable, wanted) in [(1, "sound"), (2, "host to G0")] {
        let query = dashboard["templating"]["list"][variable]["query"].as_str().unwrap();
        let call = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (series, label) = call.and_then(|call| call.rsplit_once(", ")).unwrap();
        harness::assert_holds(&answer(&format!("group by ({label}) ({series})")), wanted);
    }
}
