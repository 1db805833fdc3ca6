//! Where text goes. Standard output has only what TransferBench would print.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;

use crate::error::{Error, Result};
use crate::text::printable;

/// The core's messages name flags, where these users know variables.
const TRANSLATIONS: [(&str, &str); 19] = [
    ("; if it is only slow, raise --timeout", ""),
    (" (--timeout)", ""),
    ("--block-size", "GFX_BLOCK_SIZE"),
    ("--cu-mask", "CU_MASK"),
    ("--gid-index", "IB_GID_INDEX"),
    ("--iterations", "NUM_ITERATIONS"),
    ("--local-gpu", "LOCAL_IDX"),
    ("--nic-chunk", "NIC_CHUNK_BYTES"),
    ("--nic-port", "IB_PORT_NUMBER"),
    ("--nics", "TB_NIC_FILTER"),
    ("--offset", "BYTE_OFFSET"),
    ("--pattern", "FILL_PATTERN or FILL_COMPRESS"),
    ("--relaxed-ordering", "NIC_RELAX_ORDER"),
    ("--remote-gpu", "REMOTE_IDX"),
    ("--size", "SIZE"),
    ("--unroll", "GFX_UNROLL"),
    ("--traffic-class", "NIC_TRAFFIC_CLASS"),
    ("--verify", "ALWAYS_VALIDATE"),
    ("--warmups", "NUM_WARMUPS"),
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
        let translate = |text: String, (flag, name): &(&str, &str)| text.replace(flag, name);
        let message = TRANSLATIONS.iter().fold(error.to_string(), translate);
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
