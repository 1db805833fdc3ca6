//! A report's versions and settings as a flat list.
//!
//! The snapshot is walked as JSON, so that a field added to it is compared without a change here.

use serde_json::Value;

use crate::report::{FindingStatus, Report};

/// Fields that differ between healthy hosts or from minute to minute, or that name the hardware.
const NOT_SETTINGS: [&str; 28] = [
    "address",
    "at_rest",
    "available_bytes",
    "available_memory_bytes",
    "class",
    "cpu_caches",
    "cpu_model",
    "denied_files",
    "device_files",
    "device_id",
    "driver_faults",
    "folder",
    "free_bytes",
    "guid",
    "host",
    "link_traffic",
    "other_processes",
    "pci_address",
    "predates_device_files",
    "role",
    "route",
    "runtime_failures",
    "serial",
    "suspended",
    "sysroot",
    "total_bytes",
    "uuid",
    "vendor_id",
];
/// Flags that change only what is shown, or from where.
const VIEW_FLAGS: [&str; 3] = ["all", "explain", "sysroot"];
/// Levels of the snapshot that would add nothing to a name.
const SILENT_LEVELS: [&str; 6] = ["cards", "platform", "process", "settings", "survey", "versions"];
/// Lists whose items have a letter in the transfer language.
const DEVICE_LISTS: [(&str, char); 3] = [("gpus", 'G'), ("nics", 'I'), ("numa_nodes", 'C')];

struct Walk<'a> {
    report: &'a Report,
    settings: Vec<(String, String)>,
}

pub(super) fn of(report: &Report) -> Vec<(String, String)> {
    let mut walk = Walk { report, settings: vec![("busmark".into(), report.version.clone())] };
    walk.visit("", &serde_json::to_value(&report.system).unwrap_or_default());
    let mpi = report.mpi.as_ref();
    walk.visit("MPI", &serde_json::to_value(mpi).unwrap_or_default());
    let options = report.options.iter().filter(|(flag, _)| !VIEW_FLAGS.contains(&flag.as_str()));
    walk.settings.extend(options.map(|(flag, value)| (format!("--{flag}"), value.clone())));
    let rules = report.findings.iter().filter(|one| one.status != FindingStatus::NotApplicable);
    walk.settings.extend(rules.map(|one| (format!("rule {}", one.rule), one.status.name().into())));
    // A rule may have several findings; it keeps the first.
    walk.settings.sort_by(|a, b| a.0.cmp(&b.0));
    walk.settings.dedup_by(|a, b| a.0 == b.0);
    walk.settings
}

impl Walk<'_> {
    fn visit(&mut self, name: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                let wanted = fields.iter().filter(|(key, _)| !NOT_SETTINGS.contains(&key.as_str()));
                wanted.for_each(|(key, value)| self.visit_field(name, key, value));
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                for (index, item) in items.iter().enumerate() {
                    self.visit(&format!("{name} {index}"), item);
                }
            }
            other => self.settings.push((name.trim_start().into(), text(other))),
        }
    }

    fn visit_field(&mut self, parent: &str, key: &str, value: &Value) {
        let letter = DEVICE_LISTS.iter().find(|(list, _)| *list == key).map(|(_, letter)| letter);
        if let Some((letter, devices)) = letter.zip(value.as_array()) {
            self.settings.push((key.into(), devices.len().to_string()));
            for (index, device) in devices.iter().enumerate() {
                self.visit(&format!("{letter}{index}"), device);
            }
        } else if SILENT_LEVELS.contains(&key) {
            self.visit(parent, value);
        } else if let Some(gpu) = self.report.system.gpus.iter().position(|g| g.pci_address == key)
        {
            self.visit(&format!("G{gpu}{parent}"), value);
        } else {
            self.visit(&format!("{parent} {key}"), value);
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(" "),
        Value::Number(number) if number.is_f64() => {
            format!("{:.1}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}
