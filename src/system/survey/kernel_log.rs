//! The GPU drivers' faults in the kernel's log. No other line of it is kept.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use rustix::time::{ClockId, clock_gettime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_RECORDS: usize = 1 << 18;
const MAX_FAULTS: usize = 256;
const RECOVERY_ACTION_CHANGED: u32 = 154;

/// One fault that a GPU's driver logged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DriverFault {
    pub pci_address: String,
    /// NVIDIA's code for it. Without one, amdgpu logged it.
    pub xid: Option<u32>,
    /// Whether the code is an NVSwitch's SXid, and the address the switch's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub of_switch: bool,
    /// Whether it is fatal, where the message itself says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fatal: Option<bool>,
    pub seconds_ago: u64,
}

/// `None` if the log may not be read.
pub(super) fn driver_faults() -> Option<Vec<DriverFault>> {
    let mut log =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    // The log's times follow this clock.
    let now = clock_gettime(ClockId::Monotonic);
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
            faults.retain(|old| DriverFault { seconds_ago: new.seconds_ago, ..old.clone() } != new);
            faults.push(new);
        }
    }
    Some(faults.split_off(faults.len().saturating_sub(MAX_FAULTS)))
}

fn fault(record: &str, now_seconds: u64) -> Option<DriverFault> {
    let (header, message) = record.split_once(';')?;
    let microseconds: u64 = header.split(',').nth(2)?.parse().ok()?;
    let seconds_ago = now_seconds.saturating_sub(microseconds / 1_000_000);
    Some(DriverFault { seconds_ago, ..of_nvidia(message).or_else(|| of_amdgpu(message))? })
}

fn of_nvidia(message: &str) -> Option<DriverFault> {
    let (source, rest) = message.split_once("Xid (")?;
    let of_switch = source.starts_with("nvidia-nvswitch");
    let (device, rest) = rest.split_once("): ").filter(|_| of_switch || source == "NVRM: ")?;
    // In MIG mode, the instance follows the address.
    let device = device.trim_start_matches("PCI:").split([' ', '.']).next()?;
    let mut words = rest.split([' ', ',', '\n']);
    let xid = words.next()?.parse().ok()?;
    let said = |word| match word {
        "Fatal" => Some(true),
        "Nonfatal" | "Non-fatal" => Some(false),
        _ => None,
    };
    let fatal = match xid {
        // It names the recovery that the GPU needs from now on.
        RECOVERY_ACTION_CHANGED if !of_switch => Some(!rest.contains("to 0x0 ")),
        _ => words.find_map(said),
    };
    let pci_address = format!("{}.0", device.to_ascii_lowercase());
    Some(DriverFault { pci_address, xid: Some(xid), of_switch, fatal, seconds_ago: 0 })
}

fn of_amdgpu(message: &str) -> Option<DriverFault> {
    let (device, rest) = message.strip_prefix("amdgpu ")?.split_once(": ")?;
    let has_failed = rest.contains("GPU reset(") && rest.contains(") failed")
        || ["GPU Recovery Failed", "device lost from bus"].iter().any(|words| rest.contains(words));
    (has_failed || rest.contains("GPU reset begin")).then(|| DriverFault {
        pci_address: device.into(),
        fatal: has_failed.then_some(true),
        ..DriverFault::default()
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

    #[test]
    fn a_message_may_say_whether_it_is_fatal() {
        for (message, fatal) in [
            ("NVRM: Xid (PCI:0000:3b:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00", Some(true)),
            ("NVRM: Xid (PCI:0000:3b:00): 145, RLW_CTRL Nonfatal XC0 i0 Link 00", Some(false)),
            ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=7, name=Fatal, Contained", None),
            ("NVRM: Xid (0000:3b:00): 154, changed from 0x0 (None) to 0x1 (Reset)", Some(true)),
            ("NVRM: Xid (0000:3b:00): 154, changed from 0x1 (Reset) to 0x0 (None)", Some(false)),
            ("nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 24007, Fatal, Link 28", Some(true)),
            ("amdgpu 0000:3b:00.0: amdgpu: GPU reset(2) failed", Some(true)),
        ] {
            let fault = fault(&format!("4,9,1,-;{message}"), 100).expect(message);
            assert_eq!((&*fault.pci_address, fault.fatal), ("0000:3b:00.0", fatal), "{message}");
        }
    }
}
