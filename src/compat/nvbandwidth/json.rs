//! nvbandwidth's JSON, which appears once the run is over.

use serde_json::{Value, json};

use super::figures::Matrix;
use super::machine::Machine;
use super::output::{BUILD, Event};
use super::{Options, Release};
use crate::error::Error;

#[derive(Default)]
pub(super) struct Document {
    root: Value,
    cases: Vec<Value>,
}

impl Document {
    pub(super) fn add(&mut self, event: &Event, options: &Options) {
        let (Self { root, cases }, is_newer) = (self, options.release == Release::Newer);
        match event {
            Event::Started => {
                *root = json!({ "version": options.release.version(), "git_version": BUILD });
                for (part, number) in
                    [("Major", 0), ("Minor", 11), ("Patch", 0)].into_iter().filter(|_| is_newer)
                {
                    root[format!("Version {part}")] = number.into();
                }
            }
            Event::Machine(machine) => add_machine(root, machine, options),
            Event::Unknown(name) => cases.push(json!({ "name": name, "status": "ERROR" })),
            Event::Waived { name, reason } if is_newer => {
                cases.push(json!({ "name": name, "status": "Waived", "waiver_reason": reason }));
            }
            Event::Waived { name, .. } => cases.push(json!({ "name": name, "status": "Waived" })),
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

    pub(super) fn finish(mut self, error: Option<&Error>, options: &Options) -> String {
        if !self.cases.is_empty() {
            self.root["testcases"] = self.cases.into();
        }
        if let Some(error) = error {
            self.root["error"] = error.to_string().into();
        }
        let end = if options.release == Release::Older { "\n\n" } else { "\n" };
        styled(&json!({ "nvbandwidth": self.root }), "") + end
    }
}

fn add_machine(root: &mut Value, machine: &Machine, options: &Options) {
    if options.has_small_buffer() {
        root["warning"] = options.release.small_buffer_note().into();
    }
    root["CUDA Runtime Version"] = machine.runtime_version.into();
    root["Driver Version"] = machine.driver_version.as_str().into();
    root["GPU Device list"] = match machine.processes.is_empty() {
        true => {
            machine.devices().map(|device| format!("{device}: ({})", machine.system.host)).collect()
        }
        false => machine.process_lines().collect(),
    };
    if options.release == Release::Newer {
        root["CUDA Driver API Version"] = machine.runtime_version.into();
        root["bounceBufferConfComputeEnabled"] = machine.is_confidential.into();
    }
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
        if options.release == Release::Newer {
            entry["min"] = last.filled().reduce(f64::min).unwrap_or(0.0).into();
        }
    }
}

pub(super) fn six_digits(value: f64) -> String {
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
