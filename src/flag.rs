//! How messages name the settings that a drop-in's users know by other names.

use std::fmt;
use std::sync::OnceLock;

/// A flag, or a phrase about one, as busmark's own command line has it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Flag(pub &'static str);

pub(crate) const BLOCK_SIZE: Flag = Flag("--block-size");
pub(crate) const CU_MASK: Flag = Flag("--cu-mask");
pub(crate) const FILE_ROUTE: Flag = Flag("--file-route");
pub(crate) const GID_INDEX: Flag = Flag("--gid-index");
pub(crate) const GID_KIND: Flag = Flag("--roce-version or --gid-ipv6");
pub(crate) const LOCAL_GPU: Flag = Flag("--local-gpu");
pub(crate) const NICS: Flag = Flag("--nics");
pub(crate) const NIC_CHUNK: Flag = Flag("--nic-chunk");
pub(crate) const NIC_PORT: Flag = Flag("--nic-port");
pub(crate) const OVERWRITE: Flag = Flag("--overwrite-storage");
pub(crate) const PATTERN: Flag = Flag("--pattern");
pub(crate) const PKEY: Flag = Flag("--pkey");
pub(crate) const RELAXED_ORDERING: Flag = Flag("--relaxed-ordering");
pub(crate) const REMOTE_GPU: Flag = Flag("--remote-gpu");
pub(crate) const SHARED_MEMORY: Flag = Flag("--shared-memory");
pub(crate) const SIZE: Flag = Flag("--size");
pub(crate) const STORAGE: Flag = Flag("--storage");
pub(crate) const UNROLL: Flag = Flag("--unroll");
pub(crate) const WRITE_LIMIT: Flag = Flag("--write-limit");
pub(crate) const TIMEOUT_ASIDE: Flag = Flag(" (--timeout)");
pub(crate) const TIMEOUT_ADVICE: Flag = Flag("; if it is only slow, raise --timeout");

static OTHER_NAMES: OnceLock<&[(Flag, &str)]> = OnceLock::new();

/// A drop-in calls it once, before any message is made.
pub(crate) fn rename(names: &'static [(Flag, &str)]) {
    OTHER_NAMES.get_or_init(|| names);
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let other = OTHER_NAMES.get().and_then(|names| names.iter().find(|(own, _)| own == self));
        out.write_str(other.map_or(self.0, |(_, name)| name))
    }
}
