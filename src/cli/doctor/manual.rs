//! The rules in words: one for `--explain`, or all as `docs/doctor.md`.

use crate::judge::doctor::{RULES, Rule};
use crate::render::grid::Grid;
use crate::render::words::paragraph;

const INTRODUCTION: &str = include_str!("introduction.md");
const BIOS_TITLE: &str = "For an AMD EPYC 9004 host with Instinct GPUs. Linux cannot read these, so compare them by eye.";
const BIOS_SETTINGS: [(&str, &str); 14] = [
    ("SR-IOV support", "Enabled"),
    ("Global C-state control", "Auto"),
    ("DF C-states", "Auto"),
    ("Memory interleaving", "Auto"),
    ("PCIe ten-bit tags", "Auto"),
    ("xGMI max speed", "Auto"),
    ("4-link xGMI max speed", "32 Gbps"),
    ("xGMI link width", "Manual, forced to x16"),
    ("Determinism", "Manual, Power"),
    ("cTDP", "Manual, the CPU's maximum (400 W)"),
    ("Package power limit", "Manual, the CPU's maximum (400 W)"),
    ("APBDIS", "1"),
    ("Fixed SoC P-state", "P0"),
    ("TSME", "Disabled"),
];

fn page(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn entries(rule: &Rule, indent: usize, bullet: &str) -> Vec<String> {
    let fix = if rule.needs_administrator { "Fix (administrator)" } else { "Fix" };
    let entries = [
        ("Wanted", rule.wants),
        ("Otherwise", rule.consequence),
        (fix, rule.fix),
        ("Applies to", rule.scope),
    ];
    entries
        .iter()
        .flat_map(|(label, text)| paragraph(indent, &format!("{bullet}{label}: {text}")))
        .collect()
}

pub(super) fn of_rule(rule: &Rule) -> String {
    page([rule.name.into()].into_iter().chain(entries(rule, 2, "")))
}

pub(super) fn bios_checklist() -> String {
    let mut grid = Grid::new(3, ["", "BIOS setting", "wanted"]);
    BIOS_SETTINGS.iter().for_each(|(setting, value)| grid.row(["[ ]", setting, value]));
    page([BIOS_TITLE.into(), String::new()].into_iter().chain(grid.lines()))
}

pub(super) fn in_markdown() -> String {
    let mut text = INTRODUCTION.to_owned();
    for rule in RULES {
        text += &format!("\n### {}\n\n{}", rule.name, page(entries(rule, 0, "- ")));
    }
    text += &format!("\n## BIOS checklist\n\n{BIOS_TITLE}\n\n| Setting | Wanted |\n|---|---|\n");
    text + &page(BIOS_SETTINGS.map(|(setting, value)| format!("| {setting} | {value} |")))
}
