//! Why a site's jobs may reach another rate than busmark does.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};

use libloading::os::unix::{Library, RTLD_NOW};

use super::abi::ibv_context;
use super::device::Device;
use super::port::Port;
use crate::report::Note;

/// NCCL's and RCCL's variables that are set, and differ from what the port uses.
pub(super) fn of_job_settings(port: &Port) -> Option<Note> {
    let options = &port.options;
    let numbers = [
        ("NCCL_IB_TC", "--traffic-class", options.traffic_class.unwrap_or(0)),
        ("NCCL_IB_SL", "--service-level", options.service_level.unwrap_or(0)),
        ("NCCL_IB_GID_INDEX", "--gid-index", port.address.gid.index),
    ];
    let differing = numbers.into_iter().filter_map(|(name, flag, used)| {
        let set = std::env::var(name).ok()?.trim().parse::<u8>().ok().filter(|&set| set != used)?;
        Some(format!("{name} is {set}, but this used {used} ({flag})"))
    });
    let nics =
        std::env::var("NCCL_IB_HCA").ok().filter(|set| !set.is_empty() && options.nics.is_empty());
    let nics =
        nics.map(|set| format!("NCCL_IB_HCA is {set}, but this chose its own NICs (--nics)"));
    let texts: Vec<_> = differing.chain(nics).collect();
    (!texts.is_empty()).then(|| Note::new("nccl-settings", texts.join("; ")))
}

/// For a NIC that reaches a GPU's memory.
pub(super) fn of_data_direct(device: &Device) -> Option<Note> {
    type SysfsPath = unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int;
    let mut path = [0; libc::PATH_MAX as usize];
    // SAFETY: libibverbs has loaded the provider if it is in use, so no initialiser runs. The call
    // has this signature in `mlx5dv.h`, refuses another vendor's context, and writes within the room.
    let code = unsafe {
        let provider = Library::open(Some("libmlx5.so.1"), RTLD_NOW | libc::RTLD_NOLOAD).ok()?;
        let query = provider.get::<SysfsPath>("mlx5dv_get_data_direct_sysfs_path").ok()?;
        query(device.context, path.as_mut_ptr(), path.len())
    };
    let text = format!(
        "{} has Data Direct, which NCCL uses and busmark does not, so this is the rate through the CPU",
        device.name
    );
    (code == 0).then(|| Note::new("data-direct", text))
}

/// `cpus` has the CPU of each NIC's thread.
pub(super) fn of_shared_cpus(cpus: &[u32]) -> Option<Note> {
    let (threads, distinct) = (cpus.len(), BTreeSet::from_iter(cpus).len());
    let text = format!(
        "the threads of {threads} NICs share {distinct} CPU{}, which may slow them; give the rank \
         more, as with srun --cpu-bind=none or mpirun --bind-to none",
        if distinct == 1 { "" } else { "s" }
    );
    (distinct < threads).then(|| Note::new("shared-cpu", text))
}
