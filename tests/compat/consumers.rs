//! How other projects read these tools' output. Each panics on what would trip its original.

use std::collections::BTreeMap;

use serde_json::Value;

/// By row and column. `None` is `N/A`.
pub type Matrix = Vec<Vec<Option<f64>>>;

fn number(word: &str) -> f64 {
    word.parse().unwrap_or_else(|_| panic!("{word:?} was read as a number"))
}

fn cell(word: &str) -> Option<f64> {
    (word != "N/A").then(|| number(word))
}

/// Every field after the first is a rate.
fn row(line: &str) -> Vec<Option<f64>> {
    line.split_whitespace().skip(1).map(cell).collect()
}

#[derive(Default)]
pub struct SuperBench {
    pub started: Vec<String>,
    /// By the name on the `SUM` line, with `_bw` or `_lat`.
    pub matrices: BTreeMap<String, (Matrix, f64)>,
    pub unsupported: Vec<String>,
    pub failed: Vec<String>,
}

pub fn superbench_nvbandwidth(text: &str) -> SuperBench {
    let (mut found, mut open) = (SuperBench::default(), None);
    for line in text.lines().map(str::trim) {
        let headers = ["memcpy", "memory latency", "Device to Device Latency"];
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["Running", name] => found.started.push(name.strip_suffix('.').unwrap().into()),
            ["ERROR:", "Testcase", name, "not", "found!"] => found.unsupported.push(name.into()),
            ["Error:", ..] => found.failed.extend(found.started.last().cloned()),
            ["SUM", name, sum] => {
                let (metric, rows): (_, Matrix) = open.take().expect("a sum ends a matrix");
                assert!(name.starts_with(found.started.last().unwrap()), "{line}");
                // The first line that starts with a digit holds the columns' numbers.
                found.matrices.insert(format!("{name}_{metric}"), (rows[1..].into(), number(sum)));
            }
            _ if headers.iter().any(|header| line.starts_with(header)) => {
                open = Some((if line.contains("bandwidth") { "bw" } else { "lat" }, Vec::new()));
            }
            _ if line.starts_with(|c: char| c.is_ascii_digit()) => {
                open.iter_mut().for_each(|(_, rows)| rows.push(row(line)));
            }
            _ => {}
        }
    }
    found
}

/// The entries of `--list`: an index, a comma, a name and a colon.
pub fn superbench_list(text: &str) -> Vec<(usize, &str)> {
    let pairs = text.lines().filter_map(|line| line.strip_suffix(':')?.split_once(", "));
    pairs.filter_map(|(index, name)| Some((index.parse().ok()?, name))).collect()
}

/// The highest first decimal in the second field of the lines that name a direction.
pub fn superbench_bandwidth_test(text: &str) -> Option<f64> {
    let lines = text.lines().filter(|line| ["H2D", "D2H", "D2D"].iter().any(|w| line.contains(w)));
    let rate = |line: &str| {
        let mut words = line.split(',').nth(1).unwrap().split(' ');
        number(words.find(|word| word.contains('.')).unwrap())
    };
    lines.map(rate).reduce(f64::max)
}

/// After `Running`, all lines without `memcpy` but the first are rates.
pub fn azure_nvbandwidth(text: &str) -> BTreeMap<&str, Matrix> {
    let blocks = text.split("\nRunning ").skip(1).map(|block| block.split_once(".\n").unwrap());
    let matrix = |block: &str| {
        let lines = block.lines().filter(|line| !line.is_empty() && !line.contains("memcpy"));
        lines.skip(1).map(row).collect()
    };
    blocks.map(|(name, block)| (name, matrix(block))).collect()
}

/// Whether each listed device is a GPU, and all that follows the one-way title.
pub fn azure_rocm(text: &str) -> (Vec<bool>, Matrix) {
    let devices = text.lines().filter(|line| line.contains("Device: "));
    let rest = text.lines().skip_while(|line| !line.contains("Unidirectional copy"));
    let rows = rest.filter(|line| !line.is_empty()).skip(2).map(row);
    (devices.map(|line| line.contains("GPU")).collect(), rows.collect())
}

/// Each case's name, status and matrix.
pub fn dcgm(document: &Value) -> Vec<(&str, String, Matrix)> {
    let root = &document["nvbandwidth"];
    assert!(root["CUDA Runtime Version"].is_i64(), "{root}");
    assert!(root["Driver Version"].is_string() && root["git_version"].is_string(), "{root}");
    let mut cases = Vec::new();
    for case in root["testcases"].as_array().unwrap() {
        let status = case["status"].as_str().unwrap().to_lowercase();
        assert!(["passed", "waived", "error", "not found"].contains(&status.as_str()), "{case}");
        let rows = case["bandwidth_matrix"].as_array().into_iter().flatten();
        let cells = |row: &Value| {
            row.as_array().unwrap().iter().map(|word| cell(word.as_str().unwrap())).collect()
        };
        cases.push((case["name"].as_str().unwrap(), status, rows.map(cells).collect()));
    }
    cases
}

/// `None` is a fault. It sees both streams.
pub fn autopilot(run: &harness::Finished) -> Option<f64> {
    let text = format!("{}{}", run.stdout, run.stderr);
    let is_clean = !["error", "802", "SKIP", "ABORT"].iter().any(|word| text.contains(word));
    let rate = text.split_once("Bandwidth = ")?.1.split_once(" GB/s")?.0;
    is_clean.then(|| number(rate))
}
