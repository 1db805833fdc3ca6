//! Command lines that run a test again.

use super::Report;
use crate::system::System;

/// Such as ` --unroll 4`, or nothing.
pub(crate) fn flag(name: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!(" --{name} {}", value.to_string())).unwrap_or_default()
}

/// The `--gpus` that numbers the GPUs as this snapshot does, if it takes one.
pub(crate) fn gpus_flag(system: &System) -> String {
    let renumbered = (0..).zip(&system.gpus).any(|(index, gpu)| gpu.ordinal != index);
    flag("gpus", renumbered.then(|| gpu_list(system)))
}

pub(crate) fn gpu_list(system: &System) -> String {
    system.gpus.iter().map(|gpu| gpu.ordinal.to_string()).collect::<Vec<_>>().join(",")
}

impl Report {
    /// The flags with which `run` takes the same GPUs and sends the same data.
    pub(crate) fn rerun_flags(&self) -> String {
        let pattern = flag("pattern", self.options.get("pattern"));
        [gpus_flag(&self.system), flag("seed", self.seed), pattern].concat()
    }
}
