//! `gfxsweep`: the same kernel transfers under every combination of settings.

use itertools::iproduct;

use super::choices::check_product;
use super::settings_sweep::{Row, Sweep};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::options::{
    CACHE_HINTS, WAVE_ORDERS, WORD_BYTES, has_kernel, word_bytes,
};
use crate::error::Result;
use crate::plan::{ExecutorKind, Tuning};

/// The values of five variables, in the order of [`Setting::NAMES`].
#[derive(Clone, Copy, Default)]
struct Setting([u32; 5]);

impl Setting {
    const NAMES: [(&str, &str); 5] = [
        ("WaveOrder", "GFX_WAVE_ORDER"),
        ("WordSize", "GFX_WORD_SIZE"),
        ("Temporal Mode", "GFX_TEMPORAL"),
        ("BlockSize", "GFX_BLOCK_SIZE"),
        ("Unroll", "GFX_UNROLL"),
    ];

    fn all(bench: &Bench, counts: usize) -> Result<Vec<Self>> {
        let variables = bench.variables;
        let lists = [
            variables.list("WAVE_ORDERS", &[0], 0..=WAVE_ORDERS.len() as u32 - 1)?,
            variables.list("WORDSIZES", &[4], 1..=4)?,
            variables.list("TEMPORAL_MODES", &[0], 0..=CACHE_HINTS.len() as u32 - 1)?,
            bench.block_sizes(&[256, 512, 768, 1024])?,
            bench.unrolls(&[1, 2, 4, 8, 16])?,
        ];
        for &words in &lists[1] {
            word_bytes(variables, "WORDSIZES", words)?;
        }
        check_product(&[&lists.each_ref().map(Vec::len)[..], &[counts]].concat())?;
        let [orders, words, hints, sizes, unrolls] = lists;
        Ok(iproduct!(orders, words, hints, sizes, unrolls).map(|one| Self(one.into())).collect())
    }

    fn tuning(self) -> Option<Tuning> {
        let [order, words, temporal, block_size, unroll] = self.0;
        has_kernel(block_size, unroll).then(|| Tuning {
            wave_order: Some(WAVE_ORDERS[order as usize]),
            word_size: Some(words * WORD_BYTES),
            cache_hint: Some(CACHE_HINTS[temporal as usize]),
            block_size: Some(block_size),
            unroll: Some(unroll),
            ..Tuning::default()
        })
    }

    fn row(self, gap: char) -> Row {
        let [order, words, temporal, size, unroll] = self.0;
        let label = format!(
            "  {order}  {gap}  {words}  {gap}  {temporal}  {gap} {size:4} {gap} {unroll:2}  {gap}  0  "
        );
        let values =
            Self::NAMES.into_iter().zip(self.0).chain([(("Kernel", "GFX_KERNEL"), 0)]).collect();
        Row { label, tuning: self.tuning(), values }
    }
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let sweep = Sweep::read(
        bench,
        ("GFX_TRANSFER", "R0G0->R0G0->R0G0"),
        ExecutorKind::Kernel,
        &[4, 8, 16, 32, 64],
        bytes,
    )?;
    let gap = bench.options.style.separator();
    let rows: Vec<_> = Setting::all(bench, sweep.tests_in_a_row())?
        .into_iter()
        .map(|setting| setting.row(gap))
        .collect();
    sweep.run("GFX", &format!(" WvO {gap} WSz {gap} TpM {gap} BlkS {gap} UnR {gap} KrN "), &rows)
}
