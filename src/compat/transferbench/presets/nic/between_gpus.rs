//! `a2a_n`: every GPU to every GPU through their nearest NICs, in one test.

use crate::compat::mean;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::{highest, lowest, sum};
use crate::compat::transferbench::presets::choices::by_nearest_nics;
use crate::compat::transferbench::presets::matrix::with_totals;
use crate::error::Result;

pub(in super::super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let gpus =
        bench.gpus_of_all_ranks(bench.gpu_memory("MEM_TYPE", 2)?.kind(), bench.gpu_count(1)?);
    let (count, queue_pairs) = (gpus.len(), bench.queue_pairs(1)?);
    bench.introduce(Some("AllToAll Network"))?;
    super::common_nics(bench)?;
    bench.print(format!(
        "GPU-RDMA All-To-All benchmark:\n==========================\n- Copying {bytes} bytes \
         between all pairs of GPUs using {queue_pairs} QPs per Transfer ({} Transfers)\n",
        count * count
    ))?;
    let pairs = gpus.iter().flat_map(|&from| gpus.iter().map(move |&to| [from, to]));
    let transfers = pairs.map(|pair| by_nearest_nics(pair, false, queue_pairs, bytes));
    let measured = bench.measure(transfers.collect(), true)?;

    let (rates, gap) = (measured.rates(), bench.options.style.separator());
    let rows = with_totals(
        rates.chunks(count).map(|row| row.iter().copied().map(Some).collect()).collect(),
    );
    let mut rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.into_iter().flatten().collect()).collect();
    // The last row ends with the range of Actual, not with its sum.
    let actual: Vec<_> = rows[..count].iter().map(|row| row[count + 1]).collect();
    rows[count].splice(count + 1.., [lowest(&actual), highest(&actual)]);

    let mut text = format!("Summary: [{bytes} bytes per Transfer]\n{}\nSRC\\DST ", "=".repeat(58));
    text.extend((0..count).map(|gpu| format!("{gap}GPU {gpu:02}    ")));
    text += &format!("   {gap}STotal     {gap}Actual\n");
    for (gpu, row) in rows.iter().enumerate() {
        text += &if gpu < count { format!("GPU {gpu:02}") } else { "\nRTotal".into() };
        text.extend(row[..count].iter().map(|rate| format!("{gap}{rate:8.3}  ")));
        text.extend(row[count..].iter().map(|rate| format!("   {gap}{rate:8.3}")));
        text += "\n";
    }
    bench.print(format!(
        "{text}\nAverage   bandwidth (Tx Thread Timed): {:8.3} GB/s\n\
         Aggregate bandwidth (Tx Thread Timed): {:8.3} GB/s\n\
         Aggregate bandwidth       (CPU Timed): {:8.3} GB/s\n",
        mean(&rates),
        sum(&rates),
        measured.total().gb_per_s()
    ))
}
