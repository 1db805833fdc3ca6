//! The tables of `busmark peak`, and what they come to.

use super::grid::Grid;
use super::words;
use crate::report::peak::{
    AMD_SHAPES, DRIVER_COPY, LINK_DIRECTIONS, NON_TEMPORAL, PAGEABLE_ROW, PINNED_ROW, link_table,
    memory_table,
};
use crate::report::{Limit, Note, Rating, Report, Status, Table, Test, Transfer};
use crate::system::Gpu;
use crate::units::{approximate_size, format_seconds};

/// Notes that a table shows in its cells instead.
const SHOWN_IN_CELLS: [&str; 3] = [Note::CACHE_RESIDENT, Note::NOISY, Note::OVER_LIMIT];

/// A table with the report that holds its tests.
struct View<'a> {
    table: &'a Table,
    report: &'a Report,
}

pub(super) fn lines(report: &Report) -> Vec<String> {
    if report.status == Status::Skipped {
        return super::transfers::lines(report);
    }
    let mut lines = Vec::new();
    for table in &report.tables() {
        lines.extend(View { table, report }.lines());
        lines.push(String::new());
    }
    let legend = "Rates are GB/s (10^9 bytes a second) of payload, each byte once; traffic counts \
                  every read and write. A cache's name marks buffers that fit in it, ^ a rate that \
                  a cache lifted over the limit, and ~ noisy samples.";
    lines.extend(words::paragraph(0, legend));
    if report.cluster.is_some() {
        lines.push(format!("Each table shows rank 0, on {}, and then all ranks.", report.host));
    }
    if let Some(rating) = &report.rating {
        lines.push(String::new());
        lines.extend(words::paragraph(0, &rating_text(rating)));
    }
    lines.extend(words::ending(report));
    lines
}

impl View<'_> {
    fn test(&self, row: &str, column: &str) -> Option<&Test> {
        self.table.tests(self.report).find(|(labels, _)| *labels == [row, column]).map(|one| one.1)
    }

    fn transfer(&self, row: &str, column: &str) -> Option<&Transfer> {
        self.test(row, column)?.transfers.first()
    }

    /// The fastest of the shapes that a size was measured in.
    fn fastest(&self, size: &str, column: &str) -> Option<&Transfer> {
        let shapes = ["", NON_TEMPORAL, AMD_SHAPES].into_iter();
        let all = shapes.filter_map(|shape| self.transfer(&format!("{size}{shape}"), column));
        all.reduce(|best, other| if other.gb_per_s > best.gb_per_s { other } else { best })
    }

    fn lines(&self) -> Vec<String> {
        let (Table { title, rows, columns, .. }, report) = (self.table, self.report);
        let owner = |title_of: &dyn Fn(u32) -> String| {
            (0..)
                .zip(&report.system.gpus)
                .find(|(index, _)| title_of(*index) == *title)
                .map(|(_, gpu)| gpu)
        };
        let memory_of = owner(&|index| memory_table(format!("G{index}")));
        let link_of = owner(&link_table);
        let is_memory = memory_of.is_some()
            || (0..report.system.numa_nodes.len())
                .any(|node| memory_table(format!("C{node}")) == *title);
        let mut grid = Grid::new(1, [&String::new()].into_iter().chain(columns));
        let mut add_row = |label: &str, cell: &dyn Fn(&str) -> Option<String>| {
            let cells: Vec<_> =
                columns.iter().map(|column| cell(column).unwrap_or_default()).collect();
            if cells.iter().any(|cell| !cell.is_empty()) {
                grid.row([label.to_owned()].into_iter().chain(cells));
            }
        };
        rows.iter().for_each(|row| add_row(row, &|column| self.test(row, column).map(cell)));
        let top = rows
            .last()
            .map_or("", String::as_str)
            .trim_end_matches(NON_TEMPORAL)
            .trim_end_matches(AMD_SHAPES);
        if is_memory {
            let traffic = |column: &str| self.fastest(top, column)?.traffic_gb_per_s;
            add_row(&format!("{top} as traffic"), &|column| Some(words::rate(traffic(column))));
            add_row("  of theoretical", &|column| {
                self.fastest(top, column).map(words::share_of_limit)
            });
        }
        let (about, conclusion) = match (memory_of, link_of) {
            (Some(gpu), _) => {
                (about_memory(gpu), self.explain_copy(top).or_else(|| self.explain_no_kernels(gpu)))
            }
            (_, Some(gpu)) => (about_link(gpu), self.explain_pinning()),
            _ if is_memory => (self.about_node(report), None),
            _ => ("all compute units together".into(), None),
        };
        let mut lines = words::paragraph(0, &format!("{title}: {about}"));
        lines.extend(grid.lines());
        lines.extend(conclusion.iter().flat_map(|text| words::paragraph(2, text)));
        let labelled = self.table.tests(report).map(|(labels, test)| (labels.join(", "), test));
        lines.extend(words::ranks::of_tests(report, labelled));
        let mut codes_shown = SHOWN_IN_CELLS.to_vec();
        for (_, test) in self.table.tests(report) {
            lines.extend(words::trouble_in(report, test));
            for note in &test.notes {
                if !codes_shown.contains(&note.code.as_str()) {
                    codes_shown.push(&note.code);
                    lines.extend(words::note(2, note));
                }
            }
        }
        lines
    }

    fn about_node(&self, report: &Report) -> String {
        let workers =
            self.table.tests(report).find_map(|(_, test)| test.transfers.first()?.workers);
        format!(
            "{}, {}; the theoretical peak of host memory cannot be read",
            report.system.cpu_model,
            words::count(workers.unwrap_or(0).into(), "thread")
        )
    }

    fn explain_copy(&self, row: &str) -> Option<String> {
        let (driver, copy) = (self.transfer(row, DRIVER_COPY)?, self.fastest(row, "copy")?);
        let share = |column| self.fastest(row, column).map(words::share_of_limit);
        Some(format!(
            "The data sheet counts traffic, and a copy reads and writes every byte, so it cannot \
             pass {} GB/s. The driver's copy reaches {} and a kernel's {}. Memory reaches {} of \
             its theoretical rate when only read, {} when only written, and {} when it must turn \
             between the two: those are the peaks to aim for.",
            words::rate(Some(copy.limit.as_ref()?.gb_per_s)),
            words::rate(driver.gb_per_s),
            words::rate(copy.gb_per_s),
            share("read")?,
            share("write")?,
            share("copy")?,
        ))
    }

    fn explain_no_kernels(&self, gpu: &Gpu) -> Option<String> {
        (!gpu.runs_kernels && !self.table.columns.iter().any(|column| column == "copy")).then(|| {
            format!(
                "Read, write, copy and add are not measured, because busmark has no kernels for {}. \
                 Only the driver's copy and fill run on this GPU.",
                gpu.architecture
            )
        })
    }

    fn explain_pinning(&self) -> Option<String> {
        let rate = |row, column| self.transfer(row, column)?.gb_per_s;
        let [to, from] =
            LINK_DIRECTIONS.map(|way| Some(rate(PINNED_ROW, way)? / rate(PAGEABLE_ROW, way)?));
        Some(format!(
            "Pinned memory is {:.1} times as fast as pageable to the GPU, and {:.1} times from it.",
            to?, from?
        ))
    }
}

fn about_memory(gpu: &Gpu) -> String {
    let theoretical = match Limit::of_memory(gpu) {
        Some(limit) => format!("theoretical traffic {:.0} GB/s ({})", limit.gb_per_s, limit.basis),
        None => "theoretical peak unknown".into(),
    };
    let (size, ecc) = (approximate_size(gpu.memory_bytes), if gpu.ecc { "on" } else { "off" });
    format!("{} at {}, {size}, ECC {ecc}; {theoretical}", gpu.name, gpu.pci_address)
}

fn about_link(gpu: &Gpu) -> String {
    match gpu.pcie_gb_per_s.filter(|_| !gpu.coherent_host_link) {
        Some(rate) => format!("PCIe line rate {rate:.1} GB/s each way"),
        None => "line rate unknown".into(),
    }
}

fn cell(test: &Test) -> String {
    let Some(transfer) = test.transfers.first().filter(|_| test.status == Status::Pass) else {
        return test.status.name().into();
    };
    let mark = |code, mark| if test.notes.iter().any(|note| note.code == code) { mark } else { "" };
    let cache = transfer.cache.as_deref().filter(|cache| cache.starts_with('L'));
    let cache = cache.map(|cache| format!("{cache} ")).unwrap_or_default();
    format!(
        "{cache}{}{}{}",
        mark(Note::OVER_LIMIT, "^"),
        mark(Note::NOISY, "~"),
        words::rate(transfer.gb_per_s)
    )
}

fn rating_text(rating: &Rating) -> String {
    let (read, written) =
        (approximate_size(rating.read_bytes), approximate_size(rating.written_bytes));
    let (time, traffic) = (format_seconds(rating.elapsed_seconds), rating.traffic_gb_per_s);
    let mut text = format!(
        "Your kernel read {read} and wrote {written} in {time}: {} GB/s of traffic.",
        words::rate(Some(traffic))
    );
    let Some(attainable) = rating.attainable_gb_per_s else { return text };
    text += &format!(
        " That is {:.1}% of the {} GB/s that {} attains with this mix of reads and writes",
        100.0 * traffic / attainable,
        words::rate(Some(attainable)),
        rating.memory
    );
    if let Some(theoretical) = rating.theoretical_gb_per_s {
        text += &format!(", and {:.1}% of theoretical", 100.0 * traffic / theoretical);
    }
    if traffic > 1.02 * attainable {
        text + ". It is above the peak, so caches served part of it, or the bytes are overcounted."
    } else {
        let least = format_seconds(rating.elapsed_seconds * traffic / attainable);
        text + &format!(". At the attainable peak it would take {least}.")
    }
}
