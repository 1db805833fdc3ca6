//! The GPU drivers' faults in the kernel's log. No other line of it is kept.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_RECORDS: usize = 1 << 18;
const MAX_FAULTS: usize = 256;

/// One fault that a GPU's driver logged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DriverFault {
    pub pci_address: String,
    /// NVIDIA's code for it. Without one, amdgpu reset the GPU.
    pub xid: Option<u32>,
    pub seconds_ago: u64,
}

/// `None` if the log may not be read.
pub(super) fn driver_faults() -> Option<Vec<DriverFault>> {
    let mut log =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`. The log's times follow this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    let (mut faults, mut record) = (Vec::<DriverFault>::new(), [0; 8192]);
    for _ in 0..MAX_RECORDS {
        let length = match log.read(&mut record) {
            // A container may put an empty file in its place.
            Ok(0) => return None,
            Ok(length) => length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The record was overwritten while we read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
            Err(_) => return None,
        };
        if let Some(new) = fault(&String::from_utf8_lossy(&record[..length]), now.tv_sec as u64) {
            faults.retain(|old| (&old.pci_address, old.xid) != (&new.pci_address, new.xid));
            faults.push(new);
        }
    }
    Some(faults.split_off(faults.len().saturating_sub(MAX_FAULTS)))
}

fn fault(record: &str, now_seconds: u64) -> Option<DriverFault> {
    let (header, message) = record.split_once(';')?;
    let (pci_address, xid) = if let Some(rest) = message.strip_prefix("NVRM: Xid (PCI:") {
        let (device, rest) = rest.split_once("): ")?;
        let code = rest.split(',').next()?.trim().parse().ok()?;
        (format!("{}.0", device.trim_end_matches(".0")), Some(code))
    } else {
        let (device, rest) = message.strip_prefix("amdgpu ")?.split_once(": ")?;
        rest.contains("GPU reset begin").then(|| (device.into(), None))?
    };
    let microseconds: u64 = header.split(',').nth(2)?.parse().ok()?;
    Some(DriverFault {
        pci_address,
        xid,
        seconds_ago: now_seconds.saturating_sub(microseconds / 1_000_000),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_faults_are_kept_each_with_its_age() {
        let read = |record| fault(record, 100).map(|f| (f.pci_address, f.xid, f.seconds_ago));
        let xid =
            "4,9,40000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7, GPU has fallen off the bus.";
        assert_eq!(read(xid), Some(("0000:3b:00.0".into(), Some(79), 60)));
        let reset = "6,9,90000000,-;amdgpu 0000:05:00.0: amdgpu: GPU reset begin!";
        assert_eq!(read(reset), Some(("0000:05:00.0".into(), None, 10)));
        assert_eq!(read("6,9,1,-;amdgpu 0000:05:00.0: amdgpu: ring ready"), None);
    }
}
