//! Giving this process enough hardware queues for its plan.
//!
//! The runtimes read their limit once, when they start, and the plan needs their list of GPUs. So
//! the need is worked out beforehand, on a typical node with as many GPUs as the kernel has.
//! More queues make a GPU slower to open, which is why they are not simply always raised.

use crate::backends::gpu::QUEUE_LIMITS;
use crate::os::environment::set_if_single_threaded;
use crate::plan::Test;
use crate::plan::queues::{MOST_QUEUES, limit_for, needed_by_card};
use crate::report::{Note, Report};
use crate::system::{Gpu, GpuRuntime, PeerLink, System};

const TYPICAL_GPUS: u32 = 8;

/// The numbers of GPUs to plan for, until a plan can be made. The runtime may have more than the
/// kernel shows, as under WSL, so the first errs upwards.
pub(super) fn gpu_counts(in_kernel: u32) -> Vec<u32> {
    let mut counts = match in_kernel {
        0 => vec![MOST_QUEUES as u32, TYPICAL_GPUS],
        _ => vec![in_kernel.max(TYPICAL_GPUS), in_kernel],
    };
    counts.dedup();
    counts
}

/// This host, with `count` GPUs that can do everything.
pub(super) fn typical_node(count: u32) -> System {
    let direct = PeerLink { access: true, hops: Some(1), ..PeerLink::default() };
    let gpu = |ordinal| Gpu {
        ordinal,
        compute_units: 128,
        wave_size: 32,
        runs_kernels: true,
        bulk_copy: true,
        batched_copy: true,
        managed_memory: true,
        nearest_nics: vec![0],
        peers: vec![direct.clone(); count as usize],
        ..Gpu::default()
    };
    System { gpus: (0..count).map(gpu).collect(), ..System::discover_host() }
}

/// The most queues that any card needs in any test.
pub(super) fn needed(tests: &[Test], system: &System) -> usize {
    tests.iter().flat_map(|test| needed_by_card(test, system).into_values()).max().unwrap_or(0)
}

/// The variables that were set for this process.
pub(in crate::cli) struct Raised(Vec<&'static str>);

/// Raises each runtime's limit that is too low, unless the user has set it. It has no effect once
/// the process has a second thread.
pub(super) fn raise_to(needed: usize) -> Raised {
    let too_low = QUEUE_LIMITS.into_iter().filter(|&(variable, default)| {
        needed > default as usize && std::env::var_os(variable).is_none()
    });
    let count = limit_for(needed).to_string();
    let variables = too_low.map(|(variable, _)| variable);
    Raised(variables.filter(|variable| set_if_single_threaded(variable, &count)).collect())
}

impl Raised {
    pub(in crate::cli) fn mention(&self, report: &mut Report) {
        let Some(GpuRuntime { queues, .. }) = &report.system.gpu_runtime else { return };
        if self.0.contains(&queues.variable.as_str()) {
            let text = format!(
                "{}={} was set for this process, so that each of a GPU's transfers can have a \
                 hardware queue; set it yourself to measure another limit",
                queues.variable, queues.count
            );
            report.notes.push(Note::new("queues-raised", text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Tuning;
    use crate::plan::language::{Inventory, Script};

    fn need(text: &str, gpus: &[u32], tuning: Tuning) -> usize {
        let mut system = typical_node(3);
        system.select_gpus(gpus).unwrap();
        let inventory = Inventory::of(std::slice::from_ref(&system));
        needed(
            &Script::from_text("", text).unwrap().expand(&inventory, &[1], tuning).unwrap(),
            &system,
        )
    }

    #[test]
    fn streams_are_counted_for_each_card() {
        let text = "G0->D0->G* G1->G1->G* C0->C0->N\nG0->G0->N";
        assert_eq!(need(text, &[0, 1, 2], Tuning::default()), 4);
        assert_eq!(need(text, &[0, 0, 2], Tuning::default()), 7);
        assert_eq!(need(text, &[0, 0, 2], Tuning { single_launch: true, ..Tuning::default() }), 5);
    }

    #[test]
    fn plans_are_made_for_no_fewer_gpus_than_the_kernel_has() {
        assert_eq!([0, 2, 8, 64].map(|in_kernel| gpu_counts(in_kernel)[0]), [32, 8, 8, 64]);
    }
}
