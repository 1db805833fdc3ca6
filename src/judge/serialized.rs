//! Transfers that took turns although they were released together, and why.

use std::collections::BTreeMap;

use crate::plan::{self, MoverKind};
use crate::report::{self, Note};
use crate::system::System;

/// Below this, the skew between two launches is as long as the transfers themselves.
const SHORTEST_SECONDS: f64 = 20e-6;
/// A transfer waited for another if it started this late in the other's run, or later.
const LATE: f64 = 0.9;

pub(super) fn notes(result: &report::Test, test: &plan::Test, system: &System) -> Vec<Note> {
    let mut by_executor: BTreeMap<_, Vec<(f64, f64)>> = BTreeMap::new();
    for (transfer, measured) in test.transfers.iter().zip(&result.transfers) {
        let mover = transfer.route.mover;
        // Logical GPUs are one card, and go by the first of their numbers.
        let card = system.gpus.get(mover.index as usize).filter(|_| mover.kind.is_gpu());
        let first =
            card.and_then(|card| system.gpus.iter().position(|gpu| gpu.ordinal == card.ordinal));
        let executor =
            plan::Mover { index: first.map_or(mover.index, |index| index as u32), ..mover };
        by_executor
            .entry(executor)
            .or_default()
            .extend(measured.start_seconds.zip(measured.end_seconds));
    }
    let note = |(executor, runs): (plan::Mover, Vec<(f64, f64)>)| {
        let long = runs.iter().filter(|(start, end)| end - start >= SHORTEST_SECONDS);
        let first_turn_over =
            long.map(|(start, end)| start + LATE * (end - start)).reduce(f64::min)?;
        let waited = runs.iter().filter(|(start, _)| *start >= first_turn_over).count();
        let cause = cause(executor, runs.len(), runs.len() - waited, system);
        (waited > 0).then(|| {
            let text = format!(
                "{waited} of the {} transfers on {executor} started only as another ended, so their \
                 rates do not add up and only the total counts. Likely cause: {cause}",
                runs.len()
            );
            Note::new("serialized", text)
        })
    };
    by_executor.into_iter().filter_map(note).collect()
}

fn cause(executor: plan::Mover, transfers: usize, at_once: usize, system: &System) -> String {
    let queues = system.gpu_runtime.as_ref().filter(|_| executor.kind.is_gpu()).map(|r| &r.queues);
    match (executor.kind, queues) {
        // As many ran at once as there are queues, so the hardware may have had room for more.
        (_, Some(queues))
            if transfers > queues.count as usize && at_once >= queues.count as usize =>
        {
            format!(
                "the runtime has only {} hardware queues for each GPU; set {}={}",
                queues.count,
                queues.variable,
                transfers.next_power_of_two().min(32)
            )
        }
        (MoverKind::Dma, _) if at_once == 1 => {
            "one copy engine serves this route, and takes one copy at a time".into()
        }
        (MoverKind::Dma, _) => {
            format!("the copy engines for these routes take {at_once} copies at a time")
        }
        (MoverKind::Nic | MoverKind::NearestNic, _) => "the NIC serves them in turn".into(),
        (MoverKind::Cpu, _) => "there are more threads than free CPUs".into(),
        _ => "the first kernels' blocks fill the GPU; ask for fewer, or leave the count out".into(),
    }
}
