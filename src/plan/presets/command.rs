//! Spells what a test's line cannot carry as the flags of a command.

use crate::plan::{Transfer, Tuning, value_name};
use crate::report::rerun::flag;
use crate::units::compact_size;

pub(super) fn switch(name: &str, is_on: bool) -> String {
    if is_on { format!(" --{name}") } else { String::new() }
}

pub(super) fn tuning_flags(tuning: &Tuning) -> String {
    [
        flag("unroll", tuning.unroll),
        flag("block-size", tuning.block_size),
        flag("word-size", tuning.word_size),
        flag("wave-order", tuning.wave_order.map(value_name)),
        flag("cu-mask", tuning.cu_mask.map(|mask| mask.to_string())),
        flag("cache-hint", tuning.cache_hint.map(value_name)),
        switch("single-launch", tuning.single_launch),
        flag("chunk", tuning.chunk_bytes.map(compact_size)),
        flag("shared-memory", tuning.shared_bytes),
        switch("hsa", tuning.hsa),
        flag("file-route", tuning.file_route.map(value_name)),
        flag("offset", (tuning.offset > 0).then(|| compact_size(tuning.offset))),
        flag("sub-iterations", tuning.sub_iterations),
    ]
    .concat()
}

/// The comment lines for a test, whose transfers are all tuned alike.
pub(super) fn comments(transfers: &[Transfer]) -> Vec<String> {
    let tuning = transfers.first().map(|transfer| transfer.tuning).unwrap_or_default();
    let flags = tuning_flags(&tuning);
    let chase = "## as a pointer chase; run reads the whole buffer instead";
    let flags = (!flags.is_empty()).then(|| format!("## with{flags}"));
    let probe =
        tuning.probe.map(|_| "## as a time of the GPU itself, which run cannot take".into());
    flags.into_iter().chain(tuning.chase.then(|| chase.into())).chain(probe).collect()
}
