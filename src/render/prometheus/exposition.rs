//! Prometheus's text format.

use std::collections::{BTreeMap, HashMap};

use crate::text::printable;

/// A gauge's name after `busmark_`, and its help text.
pub(super) type Gauge = (&'static str, &'static str);
pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

/// Samples by gauge, since the format wants each gauge's together.
pub(super) struct Exposition {
    common_labels: String,
    samples: BTreeMap<Gauge, String>,
    /// How often each series has been added.
    counts: HashMap<String, u32>,
}

impl Exposition {
    pub(super) fn new(common_labels: Labels) -> Self {
        let common_labels = label_list(common_labels).trim_start_matches(',').into();
        Self { common_labels, samples: BTreeMap::new(), counts: HashMap::new() }
    }

    /// What is not known has no sample.
    pub(super) fn add(&mut self, gauge: Gauge, labels: Labels, value: impl Into<Option<f64>>) {
        let series = format!("busmark_{}{{{}{}", gauge.0, self.common_labels, label_list(labels));
        let count = *self.counts.entry(series.clone()).and_modify(|n| *n += 1).or_insert(1);
        // One series that comes twice would make the collector drop it, or the whole file.
        let repeat = if count > 1 { format!(",repeat=\"{count}\"") } else { String::new() };
        if let Some(value) = value.into().filter(|value| value.is_finite()) {
            *self.samples.entry(gauge).or_default() += &format!("{series}{repeat}}} {value}\n");
        }
    }

    pub(super) fn into_text(self) -> String {
        let family = |((name, help), samples): (Gauge, String)| {
            format!("# HELP busmark_{name} {help}\n# TYPE busmark_{name} gauge\n{samples}")
        };
        self.samples.into_iter().map(family).collect()
    }
}

fn label_list(labels: Labels) -> String {
    let escaped = |value| printable(value).replace('\\', "\\\\").replace('"', "\\\"");
    labels.iter().map(|(name, value)| format!(",{name}=\"{}\"", escaped(value))).collect()
}
