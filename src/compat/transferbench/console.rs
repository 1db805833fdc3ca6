//! Where text goes. Standard output has only what TransferBench would print.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;

use crate::error::{Error, Result};
use crate::flag::{self, Flag};
use crate::text::printable;

/// These users know variables, and have no timeout to set.
pub(super) const FLAG_NAMES: &[(Flag, &str)] = &[
    (flag::BLOCK_SIZE, "GFX_BLOCK_SIZE"),
    (flag::CU_MASK, "CU_MASK"),
    (flag::GID_INDEX, "IB_GID_INDEX"),
    (flag::GID_KIND, "ROCE_VERSION or IP_ADDRESS_FAMILY"),
    (flag::LOCAL_GPU, "LOCAL_IDX"),
    (flag::NIC_CHUNK, "NIC_CHUNK_BYTES"),
    (flag::NIC_PORT, "IB_PORT_NUMBER"),
    (flag::NICS, "TB_NIC_FILTER"),
    (flag::PATTERN, "FILL_PATTERN or FILL_COMPRESS"),
    (flag::RELAXED_ORDERING, "NIC_RELAX_ORDER"),
    (flag::REMOTE_GPU, "REMOTE_IDX"),
    (flag::SHARED_MEMORY, "TDM_LDS_BYTES"),
    (flag::STORAGE, "TB_STORAGE_PATHS"),
    (flag::WRITE_LIMIT, "BUSMARK_WRITE_LIMIT"),
    (
        flag::OVERWRITE,
        "TB_STORAGE_ALLOW_OVERWRITE=1, or for a device TB_STORAGE_ALLOW_BLOCK_WRITE=1",
    ),
    (flag::SIZE, "SIZE"),
    (flag::TIMEOUT_ADVICE, ""),
    (flag::TIMEOUT_ASIDE, ""),
    (flag::UNROLL, "GFX_UNROLL"),
];

type Sink = Box<dyn Fn(&str) -> Result<()>>;

pub(super) struct Console {
    output: Sink,
    remarked: RefCell<HashSet<String>>,
    complaint: RefCell<String>,
    is_silent: bool,
}

impl Console {
    pub(super) fn new(output: impl Fn(&str) -> Result<()> + 'static) -> Self {
        let (remarked, complaint) = Default::default();
        Self { output: Box::new(output), remarked, complaint, is_silent: false }
    }

    /// For a rank that leaves the printing to another.
    pub(super) fn silent() -> Self {
        Self { is_silent: true, ..Self::new(|_| Ok(())) }
    }

    /// The latest error, or nothing.
    pub(super) fn complaint(&self) -> String {
        self.complaint.borrow().clone()
    }

    pub(super) fn print(&self, text: impl AsRef<str>) -> Result<()> {
        (self.output)(text.as_ref())
    }

    /// A warning that TransferBench would not give: once, and on standard error.
    pub(super) fn remark(&self, text: &str) {
        if self.remarked.borrow_mut().insert(text.into()) {
            self.aside(&format!("[WARN] {text}"));
        }
    }

    /// A line on standard error, which may be closed.
    pub(super) fn aside(&self, text: &str) {
        if !self.is_silent {
            let _ = writeln!(std::io::stderr(), "{}", printable(text));
        }
    }

    pub(super) fn complain(&self, error: &Error) {
        let message = error.to_string();
        let line = |line: &str| match line.is_empty() || line.starts_with(' ') {
            true => printable(line) + "\n",
            false => format!("[ERROR] {}\n", printable(line)),
        };
        let text: String = message.lines().map(line).collect();
        self.complaint.replace(message);
        if self.print(&text).is_err() {
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
}
