//! Bordered tables. Cells bring their own margins.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    pub csv: bool,
    pub borders: bool,
}

impl Style {
    /// What stands between the fields of a table without borders.
    pub(super) fn separator(self) -> char {
        if self.csv { ',' } else { ' ' }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Alignment {
    Left,
    Centre,
}

#[derive(Default)]
pub(super) struct Table {
    /// Each row's cells, and the columns that have a bar before them in that row.
    rows: Vec<(Vec<String>, Vec<usize>)>,
    /// The bars of the rows to come.
    pub bars: Vec<usize>,
    /// The rows that have a rule above them, and the column that it starts at.
    rules: BTreeMap<usize, usize>,
    /// Any other column is aligned to the right.
    pub alignments: BTreeMap<usize, Alignment>,
}

/// A rate as most tables show it.
pub(super) fn rate_cell(rate: Option<f64>) -> String {
    rate.map_or(" N/A ".into(), |rate| format!(" {rate:.2} "))
}

impl Table {
    pub(super) fn with_bars(bars: impl IntoIterator<Item = usize>) -> Self {
        Self { bars: bars.into_iter().collect(), ..Self::default() }
    }

    /// A short row is filled up with empty cells.
    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.rows.push((cells.into_iter().map(Into::into).collect(), self.bars.clone()));
    }

    pub(super) fn rule(&mut self) {
        self.rule_from(0);
    }

    pub(super) fn rule_from(&mut self, column: usize) {
        self.rules.insert(self.rows.len(), column);
    }

    pub(super) fn render(&self, style: Style) -> String {
        let mut widths = Vec::new();
        for (cells, _) in &self.rows {
            widths.resize(widths.len().max(cells.len()), 0);
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.chars().count().max(*width);
            }
        }
        let mut text = String::new();
        for row in 0..=self.rows.len() {
            if let Some(&start) = self.rules.get(&row).filter(|_| style.borders && !style.csv) {
                text += &self.rule_line(row, start, &widths);
            }
            if row < self.rows.len() {
                text += &self.row_line(row, &widths, style);
            }
        }
        text
    }

    fn has_bar(&self, row: usize, column: usize) -> bool {
        self.rows.get(row).is_some_and(|(_, bars)| bars.contains(&column))
    }

    fn rule_line(&self, row: usize, start: usize, widths: &[usize]) -> String {
        let mut line = String::new();
        for column in 0..=widths.len() {
            let (left, right) = (column > start, (start..widths.len()).contains(&column));
            // Without bars, with one above, with one below, and with both.
            let junctions = match (left, right) {
                (false, false) => [' ', '│', '│', '│'],
                (false, true) => ['-', '└', '┌', '├'],
                (true, true) => ['-', '┴', '┬', '┼'],
                (true, false) => ['-', '┘', '┐', '┤'],
            };
            let above = row > 0 && self.has_bar(row - 1, column);
            line.push(junctions[usize::from(above) + 2 * usize::from(self.has_bar(row, column))]);
            line += &if right { "-" } else { " " }.repeat(*widths.get(column).unwrap_or(&0));
        }
        line + "\n"
    }

    fn row_line(&self, row: usize, widths: &[usize], style: Style) -> String {
        let edge = |column| if style.borders && self.has_bar(row, column) { '│' } else { ' ' };
        let mut line = String::new();
        line.extend((!style.csv).then(|| edge(0)));
        for (column, &width) in widths.iter().enumerate() {
            let cell = self.rows[row].0.get(column).map_or("", String::as_str);
            line += &match self.alignments.get(&column) {
                None => format!("{cell:>width$}"),
                Some(Alignment::Left) => format!("{cell:<width$}"),
                Some(Alignment::Centre) => format!("{cell:^width$}"),
            };
            line.push(if style.csv { ',' } else { edge(column + 1) });
        }
        line + "\n"
    }
}
