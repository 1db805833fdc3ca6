//! NPdisk: each rank writes or reads one message after another, in a file of its own.

use std::path::Path;

use super::local::{self, LocalWork};
use super::options::{Operation, Options};
use crate::compat::{meter, warn};
use crate::error::{Error, Result};
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, Transfer, Tuning};
use crate::ranks::Ranks;
use crate::report::{self, Status};
use crate::system::Storage;

struct FileAccess {
    reads: bool,
    node: u32,
    /// Whether this rank has yet to say so if no device serves the file.
    may_warn: bool,
}

pub(super) fn run(options: &Options, ranks: &Ranks) -> Result<Status> {
    let (mut sizes, sector) = (options.sizes(), Tuning::SECTOR_BYTES);
    sizes.retain(|bytes| bytes.is_multiple_of(sector));
    let plan::pipe::Plan { perturb, send_offset, receive_offset, .. } = options.plan;
    if sizes.is_empty() || [perturb, send_offset, receive_offset] != [0; 3] {
        return Err(Error::input(format!(
            "NPdisk uses direct I/O, so it needs a size that is a multiple of {sector}, and takes no \
             perturbation or offset"
        )));
    }
    // The file has no name, so only the folder of the one that was named matters.
    let folder = options.datafile.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let prepared = local::own_cpu(ranks).and_then(|(mut system, node)| {
        if !folder.is_dir() {
            return Err(Error::input(format!(
                "--datafile: there is no folder {}",
                folder.display()
            )));
        }
        system.add_storage(folder, false, Storage::DEFAULT_WRITE_LIMIT_BYTES)?;
        Ok((system, node))
    });
    let (system, node) = ranks.agree(prepared)?;
    let work = FileAccess {
        reads: options.operation == Operation::Read,
        node,
        may_warn: ranks.place_on_host() == 0,
    };
    local::climb(work, &sizes, &system, options, ranks)
}

impl LocalWork for FileAccess {
    const GUESSED_SECONDS: (f64, f64) = (1e-3, 10e-9);
    const MOST_BYTES: u64 = 256 << 20;

    fn test(&self, bytes: u64, repeats: u64) -> plan::Test {
        let (memory, file) =
            (Location::new(MemoryKind::Pageable, self.node), Location::new(MemoryKind::Storage, 0));
        let (from, to) = if self.reads { (file, memory) } else { (memory, file) };
        let mover = ExecutorId::new(ExecutorKind::File, self.node);
        let mut transfer = Transfer::new(&[from], mover, &[to], bytes.saturating_mul(repeats));
        (transfer.workers, transfer.tuning.chunk_bytes) = (Some(1), Some(bytes));
        meter::test(&format!("{bytes} bytes"), vec![transfer])
    }

    fn passed(&mut self, result: &report::Transfer) {
        if self.may_warn && result.shape.get("served-by").is_some_and(|server| server != "device") {
            self.may_warn = false;
            warn("the kernel counted no I/O of a device, so these may be the rates of a cache");
        }
    }
}
