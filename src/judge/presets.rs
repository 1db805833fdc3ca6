//! What a preset's tests come to: each cell's figure, the odd cells and the best setting.

use std::collections::HashMap;

use crate::report::{BestSetting, Cell, Table, Test};

/// A cell is odd below this share of its siblings' speed. Healthy links differ by far less.
const ODD_BELOW: f64 = 0.8;

/// Fills a planned table in. `commands` has one for each test, or none.
pub(crate) fn fill(table: &mut Table, tests: &[Test], commands: &[String]) {
    for cell in &mut table.cells {
        if let Some(test) = cell.test.and_then(|index| tests.get(index)) {
            cell.read_figure(test);
        }
    }
    compare(table, commands);
}

/// Finds the odd cells and the best setting of a table that has its figures.
pub(crate) fn compare(table: &mut Table, commands: &[String]) {
    compare_siblings(&mut table.cells);
    table.best = best_setting(table, commands);
}

fn compare_siblings(cells: &mut [Cell]) {
    let mut kinds = HashMap::<_, Vec<_>>::new();
    for cell in cells {
        if let Some((kind, speed)) = cell.siblings.clone().zip(cell.speed()) {
            kinds.entry(kind).or_default().push((speed, cell));
        }
    }
    for mut siblings in kinds.into_values().filter(|siblings| siblings.len() > 1) {
        siblings.sort_by(|a, b| a.0.total_cmp(&b.0));
        // The upper median, so that the slower of two is measured against the faster.
        let typical = siblings[siblings.len() / 2].0;
        for (speed, cell) in siblings {
            let share = speed / typical;
            (cell.share_of_siblings, cell.odd) = (Some(share), share < ODD_BELOW);
        }
    }
}

fn best_setting(table: &Table, commands: &[String]) -> Option<BestSetting> {
    let measured = table.cells.iter().filter_map(|cell| cell.test.zip(cell.gb_per_s));
    let (test, gb_per_s) = measured.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(BestSetting { test, gb_per_s, command: commands.get(test)?.clone() })
}
