//! nvbandwidth's JSON, which appears once the run is over.

use serde_json::{Value, json};

use super::figures::Matrix;
use super::{BUILD, Event, Options, SMALL_BUFFER_NOTE, VERSION};
use crate::error::Error;

pub(super) fn document(events: &[Event], error: Option<&Error>, options: &Options) -> String {
    let mut root = json!({ "version": VERSION, "git_version": BUILD });
    let mut cases = Vec::new();
    for event in events {
        match event {
            Event::SmallBuffer => root["warning"] = SMALL_BUFFER_NOTE.into(),
            Event::Machine(machine) => {
                root["CUDA Runtime Version"] = machine.runtime_version.into();
                root["Driver Version"] = machine.driver_version.as_str().into();
                let listed = |device| format!("{device}: ({})", machine.host);
                root["GPU Device list"] = machine.devices.iter().map(listed).collect();
            }
            Event::Unknown(name) => cases.push(json!({ "name": name, "status": "ERROR" })),
            Event::Waived(name) => cases.push(json!({ "name": name, "status": "Waived" })),
            Event::Measured { case, matrices, failure } => {
                let mut entry = json!({ "name": case.name, "status": "Passed" });
                add_results(&mut entry, matrices, options);
                if let Some(why) = failure {
                    (entry["status"], entry["error"]) = ("Error".into(), (*why).into());
                }
                cases.push(entry);
            }
            Event::Running(_) | Event::Samples(_) | Event::Finished => {}
        }
    }
    if !cases.is_empty() {
        root["testcases"] = cases.into();
    }
    if let Some(error) = error {
        root["error"] = error.to_string().into();
    }
    styled(&json!({ "nvbandwidth": root }), "") + "\n\n"
}

/// Several matrices are stacked, and the last one gives the description and the sum.
fn add_results(entry: &mut Value, matrices: &[Matrix], options: &Options) {
    let Some(last) = matrices.last() else { return };
    let row = |row: &Vec<Option<f64>>| -> Value {
        row.iter().map(|cell| cell.map_or("N/A".into(), six_digits)).collect()
    };
    entry["bandwidth_matrix"] = matrices.iter().flat_map(|matrix| &matrix.rows).map(row).collect();
    entry["bandwidth_description"] = last.title.as_str().into();
    entry["sum"] = last.sum().into();
    if options.verbose {
        [entry["min"], entry["max"], entry["average"]] = last.spread().map(Value::from);
    }
}

fn six_digits(value: f64) -> String {
    format!("{value:.5e}").parse().unwrap_or(value).to_string()
}

/// JsonCpp's layout, since some scripts read this by the line.
fn styled(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}\t");
    let member = |(key, value): (&String, &Value)| {
        let opens = value.is_array() || value.is_object();
        let gap = if opens { format!("\n{inner}") } else { String::new() };
        format!("{} : {gap}{}", Value::from(key.as_str()), styled(value, &inner))
    };
    let (open, items, close): (_, Vec<_>, _) = match value {
        Value::Array(items) => ('[', items.iter().map(|item| styled(item, &inner)).collect(), ']'),
        Value::Object(members) => {
            let sorted: std::collections::BTreeMap<_, _> = members.iter().collect();
            ('{', sorted.into_iter().map(member).collect(), '}')
        }
        plain => return plain.to_string(),
    };
    format!("{open}\n{inner}{}\n{indent}{close}", items.join(&format!(",\n{inner}")))
}
