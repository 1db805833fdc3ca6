//! The cells of a preset's tables, from the ranks that measured them.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::engine::Measured;
use crate::judge;
use crate::report::{Cell, Spread, Status, Table};

/// One cell, over all the ranks and transfers that have fed it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Figure {
    table: usize,
    /// As its first feeder filled it in, with the worst status of all.
    pub cell: Cell,
    spread: Option<Spread>,
    /// Whether all its transfers failed by themselves. One dead NIC must not blank its partners' means.
    has_failed: bool,
}

#[derive(Clone, Default)]
pub(super) struct Figures(BTreeMap<(usize, usize, usize), Figure>);

/// The planned cells that each test feeds, with their tables.
pub(super) struct Cells(HashMap<usize, Vec<(usize, Cell)>>);

impl Cells {
    pub(super) fn of(tables: &[Table]) -> Self {
        let mut by_test = HashMap::<_, Vec<_>>::new();
        for (index, table) in tables.iter().enumerate() {
            for (test, cell) in table.cells.iter().filter_map(|cell| Some((cell.test?, cell))) {
                by_test.entry(test).or_default().push((index, cell.clone()));
            }
        }
        Self(by_test)
    }

    /// What the test of this index gave on `rank`.
    pub(super) fn read(&self, index: usize, result: &Measured, rank: u32) -> Vec<Figure> {
        let mut figures = Figures::default();
        figures.add(self.0.get(&index).into_iter().flatten().map(|(table, cell)| {
            let (table, mut cell) = (*table, cell.clone());
            cell.read_figure_of(&result.test, result.is_complete);
            let has_failed =
                result.is_complete && cell.transfer.is_some() && cell.status == Status::Error;
            let figure = cell.gb_per_s.or(cell.latency_seconds);
            Figure {
                table,
                cell,
                spread: figure.map(|figure| Spread::of_one(figure, rank)),
                has_failed,
            }
        }));
        figures.0.into_values().collect()
    }
}

impl Figures {
    pub(super) fn add(&mut self, figures: impl IntoIterator<Item = Figure>) {
        for new in figures {
            let place = (new.table, new.cell.row, new.cell.column);
            match self.0.get_mut(&place) {
                Some(_) if new.has_failed => {}
                Some(known) if !known.has_failed => {
                    known.cell.status = known.cell.status.worse(new.cell.status);
                    known.spread = known.spread.into_iter().chain(new.spread).reduce(Spread::join);
                }
                _ => drop(self.0.insert(place, new)),
            }
        }
    }

    /// Fills the planned tables in. A cell that several fed shows their mean.
    pub(super) fn fill(mut self, tables: &mut [Table], commands: &[String]) {
        for (index, table) in tables.iter_mut().enumerate() {
            let mut seen = HashSet::new();
            table.cells.retain(|cell| seen.insert((cell.row, cell.column)));
            for cell in &mut table.cells {
                if let Some(figure) = self.0.remove(&(index, cell.row, cell.column)) {
                    *cell = figure.into_cell();
                }
            }
        }
        // The rest are cells that only other ranks planned, whose numbers are not trusted.
        for figure in self.0.into_values() {
            if let Some(table) = tables.get_mut(figure.table) {
                table.cells.push(figure.into_cell());
            }
        }
        tables.iter_mut().for_each(|table| judge::presets::compare(table, commands));
    }
}

impl Figure {
    fn into_cell(self) -> Cell {
        let Self { mut cell, spread, .. } = self;
        let spread = spread.filter(|_| matches!(cell.status, Status::Pass | Status::Slow));
        let mean = spread.map(|spread| spread.mean);
        cell.gb_per_s = cell.gb_per_s.and(mean);
        cell.latency_seconds = cell.latency_seconds.and(mean);
        Cell { spread: spread.filter(|spread| spread.count > 1), ..cell }
    }
}
