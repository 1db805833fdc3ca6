//! `nvme`: each GPU writes to each storage path and reads from it, one at a time.

use itertools::iproduct;

use super::choices::with_count;
use crate::compat::transferbench::DEFAULT_BYTES;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::Measured;
use crate::compat::transferbench::table::Table;
use crate::error::{Error, Result};
use crate::plan::language::MAX_THREADS;
use crate::plan::{ExecutorKind, Location, MemoryKind, Transfer};
use crate::report::Status;
use crate::system::StorageKind;

/// The rate and the route.
fn cells(measured: &Measured) -> [String; 2] {
    let route = match measured.report.transfers[0].shape.get("route").map(String::as_str) {
        Some("gpudirect") => "fastpath",
        Some("library") | None => "unknown",
        Some(same) => same,
    };
    [format!(" {:.3} ", measured.rate(0)), format!(" {route} ")]
}

pub(super) fn run(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let (variables, storage) = (bench.variables, &bench.cluster.first().storage);
    let (gpus, bytes) = (bench.gpu_count(1)?, size.unwrap_or(DEFAULT_BYTES));
    let threads = variables.number("NUM_FILE_SE", 4, 1..=MAX_THREADS)?;
    let [writes, reads] =
        variables.choice("NVME_MODE", 0, &[[true, true], [true, false], [false, true]])?;
    let is_paired = variables.switch("NVME_PAIRED", false)?;
    bench.introduce(Some("NVMe"))?;
    if storage.is_empty() {
        return Err(Error::input("name a file, a device or a folder in TB_STORAGE_PATHS"));
    }

    let entries = storage.len() as u32;
    let pairs =
        iproduct!(0..gpus, 0..entries).filter(|(gpu, entry)| !is_paired || gpu % entries == *entry);
    let row = |(gpu, entry): (u32, u32)| {
        let (memory, file) =
            (Location::new(MemoryKind::Device, gpu), Location::new(MemoryKind::Storage, entry));
        let copy = |from, to| {
            with_count(
                Transfer::new(&[from], mover_at(ExecutorKind::File, memory), &[to], bytes),
                threads,
            )
        };
        let write = (writes && storage[entry as usize].writable).then(|| copy(memory, file));
        (gpu, entry, [write, reads.then(|| copy(file, memory))])
    };
    let rows: Vec<_> = pairs.map(row).collect();
    let transfers = rows.iter().flat_map(|row| row.2.iter().flatten());
    let mut runs = bench.start(transfers.map(|transfer| test_of(vec![transfer.clone()])))?;
    for (index, entry) in storage.iter().enumerate() {
        let kind = if entry.kind == StorageKind::BlockDevice { "block device" } else { "file" };
        let guard = if entry.writable { "" } else { ", read-only" };
        bench.print(format!("Storage {index} (S{index}): {} ({kind}{guard})\n", entry.path))?;
    }
    let library = if bench.cluster.is_amd() { "hipFile" } else { "cuFile" };
    bench.print(format!("Bytes Per Transfer {bytes}\nGPU <-> storage bandwidth GB/s ({library}, {threads} I/O thread(s) per Transfer)\n"))?;

    let mut table = Table::with_bars([0, 2, 4, 6, 7]);
    table.rule();
    table.row(
        ["GPU", "Storage", "Write (GB/s)", "Write path", "Read (GB/s)", "Read path", "Result"]
            .map(|heading| format!(" {heading} ")),
    );
    table.rule();
    let (mut all, mut failed, mut unchecked) = (0, 0, 0);
    for (gpu, entry, transfers) in &rows {
        let (mut line, mut result) =
            (vec![format!(" GPU {gpu:02} "), format!(" S{entry} ")], "N/A");
        for transfer in transfers {
            let outcome =
                transfer.as_ref().map(|_| bench.survive(runs.measure_next())).transpose()?;
            all += usize::from(outcome.is_some());
            match &outcome {
                None => line.extend([" N/A ", " N/A "].map(String::from)),
                Some(None) => {
                    line.extend([" FAIL ", " N/A "].map(String::from));
                    (failed, result) = (failed + 1, "FAIL");
                }
                Some(Some(measured)) => {
                    line.extend(cells(measured));
                    let is_checked = measured.report.checked_bytes() > 0;
                    unchecked += usize::from(!is_checked);
                    if result != "FAIL" {
                        result = if is_checked { "PASS" } else { "UNVALIDATED" };
                    }
                }
            }
        }
        table.row(line.into_iter().chain([format!(" {result} ")]));
    }
    table.rule();
    bench.print(table.render(bench.options.style))?;
    match (failed, unchecked) {
        (0, 0) => bench.print(format!("All {all} Transfers passed\n"))?,
        (0, _) => bench
            .print(format!("{all} Transfers completed ({unchecked} without data validation)\n"))?,
        _ => return Err(Error::failed(format!("{failed} of {all} Transfers FAILED"))),
    }
    Ok(Status::Pass)
}
