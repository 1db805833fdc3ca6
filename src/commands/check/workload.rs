//! The paths of a node as a session's workload.

use crate::backends::fabric::Buffer;
use crate::backends::{Hardware, verbs};
use crate::error::Result;
use crate::plan::check::{Criteria, Path, Subject, paths};
use crate::plan::presets::Plan;
use crate::plan::{Location, MemoryKind, RankPlan};
use crate::report::{Command, Report};
use crate::session::Workload;
use crate::system::{Nic, System};
use crate::units::SizeRange;

const PROBED_BYTES: u64 = 2 << 20;

pub(super) struct Paths<'a>(pub &'a Criteria);

impl Paths<'_> {
    fn wants(&self, path: &Path) -> bool {
        self.0.leaves_out(path.listing.kind).is_none()
    }

    /// Every path of a host, the unwanted ones too.
    pub(super) fn of(&self, system: &System, sizes: SizeRange) -> Vec<Path> {
        let probed = |path| if self.wants(&path) { skip_unusable_nic(path, system) } else { path };
        paths(system, sizes.last).into_iter().map(probed).collect()
    }
}

impl Workload for Paths<'_> {
    fn blank_report(&self) -> Report {
        Report::blank(Command::Check)
    }

    fn plan(&self, systems: &[System], rank: u32, sizes: SizeRange) -> Result<RankPlan> {
        RankPlan::replicated(systems, rank, |system| {
            let wanted = self.of(system, sizes).into_iter().filter(|path| self.wants(path));
            let tests = wanted.filter_map(|path| path.test);
            Ok(Plan::of(tests.filter(|test| !test.transfers.is_empty()).collect()))
        })
    }

    fn spares_other_jobs(&self) -> bool {
        true
    }

    fn may_leave_devices_unused(&self) -> bool {
        true
    }
}

/// A NIC that this process has no way to use is untested, and not at fault.
fn skip_unusable_nic(path: Path, system: &System) -> Path {
    let (&(Subject::Nic(index) | Subject::GpuNic { nic: index, .. }), Some(test)) =
        (&path.subject, &path.test)
    else {
        return path;
    };
    // Its source and its destination are both locked.
    let bytes = test.transfers.iter().map(|transfer| transfer.bytes.saturating_mul(2)).sum();
    match probe_nic(&system.nics[index as usize], system, bytes) {
        Ok(()) => path,
        Err(why) => path.skipped(why),
    }
}

/// Why this process cannot use a NIC with buffers of `bytes` in all, if it cannot.
pub(super) fn probe_nic(nic: &Nic, system: &System, bytes: u64) -> Result<(), String> {
    let memlock = |()| match &system.survey {
        Some(survey) => verbs::probe_memlock(&survey.settings, bytes),
        None => Ok(()),
    };
    verbs::probe(nic).and_then(memlock).map_err(|unusable| unusable.to_string())
}

/// A GPU whose memory its NIC cannot register has no such route to test. The rule `gpu-rdma` judges that.
pub(super) fn skip_unreachable_gpu(path: Path, hardware: &Hardware) -> Path {
    let (&Subject::GpuNic { gpu, nic }, Some(_)) = (&path.subject, &path.test) else { return path };
    let system = &hardware.system;
    // A GPU that gives no memory at all fails when it is measured.
    let Ok(buffer) = Buffer::new(Location::new(MemoryKind::Device, gpu), PROBED_BYTES, hardware)
    else {
        return path;
    };
    let (name, gpu) = (&system.nics[nic as usize].name, &system.gpus[gpu as usize]);
    match verbs::WriteStream::open(
        name,
        &hardware.nic_options,
        buffer.memory,
        PROBED_BYTES,
        Some(gpu),
    ) {
        Ok(_) => path,
        Err(error) => path.skipped(error.to_string()),
    }
}
