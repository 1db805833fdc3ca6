//! `tdmsweep`: the same bulk copies under every block size and amount of shared memory.

use itertools::iproduct;

use super::choices::check_product;
use super::settings_sweep::{Row, Sweep};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::options::{MAX_BLOCK_SIZE, staging_bytes};
use crate::error::Result;
use crate::plan::{ExecutorKind, Tuning};

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (variables, gpu) = (bench.variables, bench.cluster.first_gpu());
    let sweep = Sweep::read(
        bench,
        ("TDM_TRANSFER", "G0->T0->G0"),
        ExecutorKind::Bulk,
        &[2, 4, 8, 16, 32, 64],
        bytes,
    )?;
    let sizes = variables.list("BLOCKSIZES", &[64, 128, 256, 512, 1024], 1..=MAX_BLOCK_SIZE)?;
    let stagings = variables.list("LDS_BYTES", &[8192, 16384, 32768, 65536, 0], 0..=u32::MAX)?;
    check_product(&[sizes.len(), stagings.len(), sweep.tests_in_a_row()])?;
    let gap = bench.options.style.separator();
    let row = |(size, staging): (u32, u32)| {
        let shared_bytes = Some(staging_bytes(staging, gpu));
        let tuning = Tuning { block_size: Some(size), shared_bytes, ..Tuning::default() };
        Row {
            label: format!("  0   {gap}  {size:4}  {gap}  {staging:8} "),
            tuning: (staging <= staging_bytes(0, gpu) || gpu.is_none()).then_some(tuning),
            values: vec![
                (("BlockOrder", "TDM_BLOCK_ORDER"), 0),
                (("BlockSize", "TDM_BLOCK_SIZE"), size),
                (("LDS Bytes", "TDM_LDS_BYTES"), staging),
            ],
        }
    };
    let rows: Vec<_> = iproduct!(sizes, stagings).map(row).collect();
    sweep.run("TDM", &format!(" BlkO {gap}  BlkS  {gap}  LDSBytes "), &rows)
}
