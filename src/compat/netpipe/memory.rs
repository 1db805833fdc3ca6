//! NPmemcpy: each rank copies within its own memory, on one thread.

use super::local::{self, LocalWork};
use super::options::{Operation, Options};
use crate::compat::meter;
use crate::error::Result;
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, Transfer, Tuning};
use crate::ranks::Ranks;
use crate::report::Status;

struct Copies<'a> {
    options: &'a Options,
    node: u32,
}

pub(super) fn run(options: &Options, ranks: &Ranks) -> Result<Status> {
    let (system, node) = ranks.agree(local::own_cpu(ranks))?;
    local::climb(Copies { options, node }, &options.sizes(), &system, options, ranks)
}

impl LocalWork for Copies<'_> {
    const GUESSED_SECONDS: (f64, f64) = (100e-9, 1e-9);
    const MOST_BYTES: u64 = u64::MAX;

    fn test(&self, bytes: u64, repeats: u64) -> plan::Test {
        let Self { options, node } = *self;
        let memory = [Location::new(MemoryKind::Pageable, node)];
        let unless = |operation| if options.operation == operation { &[][..] } else { &memory };
        let (sources, destinations) = (unless(Operation::Write), unless(Operation::Read));
        let transfer = Transfer {
            workers: Some(1),
            tuning: Tuning {
                offset: options.plan.send_offset,
                sub_iterations: Some(repeats as u32),
                libc: options.operation == Operation::Memcpy,
                ..Tuning::default()
            },
            ..Transfer::new(sources, ExecutorId::new(ExecutorKind::Cpu, node), destinations, bytes)
        };
        meter::test(&format!("{bytes} bytes"), vec![transfer])
    }
}
