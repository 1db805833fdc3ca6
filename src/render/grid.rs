//! Columns that line up.

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

pub(crate) struct Grid {
    /// How many columns, from the left, hold words. The others hold numbers and align right.
    word_columns: usize,
    rows: Vec<Vec<String>>,
}

impl Grid {
    pub(crate) fn new(
        word_columns: usize,
        header: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let mut grid = Self { word_columns, rows: Vec::new() };
        grid.row(header);
        grid
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell.to_string())).collect());
    }

    /// Indented by two spaces. A column with nothing under its header is left out.
    pub(crate) fn lines(&self) -> Vec<String> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let cells =
            |column| self.rows.iter().map(move |row| row.get(column).map_or("", String::as_str));
        let mut lines = vec![String::new(); self.rows.len()];
        for column in (0..columns).filter(|&c| cells(c).skip(1).any(|cell| !cell.is_empty())) {
            let width = cells(column).map(str::width).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells(column)) {
                let gap = " ".repeat(width - cell.width());
                let parts = if column < self.word_columns { [cell, &gap] } else { [&gap, cell] };
                line.extend(["  ", parts[0], parts[1]]);
            }
        }
        lines
    }
}
