//! Whatever a saved report holds, nothing that reads it panics.

use std::sync::LazyLock;

use busmark::Format;
use harness::{busmark, run};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::samples::{HOSTILE_TEXT, change_fields, fixtures, keys, open, save};

/// Each stored report, with the names of its fields.
static STORED: LazyLock<Vec<(Value, Vec<String>)>> = LazyLock::new(|| {
    let with_keys = |(_, report): (_, Value)| (report.clone(), keys(&report, |_| true));
    fixtures().into_iter().map(with_keys).collect()
});

/// Which field's name, which new value, and every how many fields of that name get it.
type Damage = (Index, Index, usize);

fn replacements(value: &Value) -> Vec<Value> {
    match value {
        Value::Null => vec![json!(0), json!(u32::MAX), json!(-1e300), json!(HOSTILE_TEXT)],
        Value::Bool(truth) => vec![json!(!truth)],
        Value::Number(number) if number.is_f64() => {
            [0.0, -1.0, 5e-324, 1e-30, 1e30, f64::MAX, f64::MIN].map(Value::from).into()
        }
        Value::Number(_) => [0, 1, 77, u32::MAX.into(), u64::MAX].map(Value::from).into(),
        Value::String(_) => {
            let words = ["", HOSTILE_TEXT, "corrupt", "skipped", "G9->G4294967295->P7", "é->é->"];
            words.map(Value::from).into()
        }
        Value::Array(items) => {
            let inner = items.first().map(replacements).unwrap_or_default();
            let lists = [Vec::new(), items.iter().rev().chain(items).cloned().collect()];
            lists
                .into_iter()
                .chain(inner.into_iter().map(|item| vec![item]))
                .map(Value::from)
                .collect()
        }
        Value::Object(_) => vec![json!({}), Value::Null],
    }
}

fn garble(which: Index, damage: &[Damage]) -> Value {
    let (report, keys) = which.get(&STORED);
    let mut report = report.clone();
    for (key, choice, stride) in damage {
        let mut seen = 0..;
        change_fields(&mut report, key.get::<String>(keys), |value| {
            if seen.next().is_some_and(|count: usize| count.is_multiple_of(*stride)) {
                *value = choice.get(&replacements(value)).clone();
            }
        });
    }
    report
}

fn damage() -> impl Strategy<Value = Vec<Damage>> {
    prop::collection::vec((any::<Index>(), any::<Index>(), 1..3_usize), 1..24)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_format_renders(which: Index, damage in damage(), view: Option<Index>) {
        let mut report = garble(which, &damage);
        if let Some(view) = view {
            report["command"] = view.get(&STORED).0["command"].clone();
        }
        let report = open(&report).expect("only damage that still opens is kept");
        for format in [Format::Table, Format::Json, Format::Csv, Format::Prometheus] {
            prop_assert!(!report.render(format).contains('\x1b'));
        }
        let page = report.render(Format::Html);
        prop_assert!(page.ends_with("</html>\n") && !page.contains("<script"));
    }

    #[test]
    fn a_comparison_ends_with_a_verdict_or_a_refusal(which: Index, damage in damage(), is_fleet: bool) {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "old.json", &which.get(&STORED).0);
        save(folder.path(), "new.json", &garble(which, &damage));
        let flag = if is_fleet { "" } else { "--baseline" };
        let mut compare = busmark(&format!("compare {flag} new.json old.json --format html"));
        let finished = run(compare.current_dir(&folder));
        prop_assert!(matches!(finished.status, Some(0..=2)), "{}", finished.stderr);
    }
}
