//! Options that several presets share: what moves the data, from which memory, and how.

use std::fmt;
use std::str::FromStr;

use clap::{Args, ValueEnum};

use crate::error::{Error, Result};
use crate::plan::language::MAX_LOCATIONS;
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Transfer, value_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Executor {
    #[default]
    #[value(alias = "G")]
    Kernel,
    #[value(alias = "D")]
    Dma,
    #[value(alias = "T")]
    Bulk,
    #[value(alias = "B")]
    Batch,
}

impl Executor {
    pub(crate) fn kind(self) -> ExecutorKind {
        match self {
            Self::Kernel => ExecutorKind::Kernel,
            Self::Dma => ExecutorKind::Dma,
            Self::Bulk => ExecutorKind::Bulk,
            Self::Batch => ExecutorKind::Batch,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum GpuMemory {
    #[default]
    #[value(alias = "G")]
    Device,
    #[value(alias = "F")]
    FineGrained,
    #[value(alias = "U")]
    Uncached,
    #[value(alias = "M")]
    Managed,
}

impl GpuMemory {
    pub(crate) fn kind(self) -> MemoryKind {
        match self {
            Self::Device => MemoryKind::Device,
            Self::FineGrained => MemoryKind::FineGrained,
            Self::Uncached => MemoryKind::UncachedDevice,
            Self::Managed => MemoryKind::Managed,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum HostMemory {
    #[default]
    #[value(alias = "C")]
    Pinned,
    #[value(alias = "B")]
    Coherent,
    #[value(alias = "D")]
    NonCoherent,
    #[value(alias = "K")]
    Uncached,
    #[value(alias = "H")]
    Pageable,
}

impl HostMemory {
    pub(crate) fn kind(self) -> MemoryKind {
        match self {
            Self::Pinned => MemoryKind::Pinned,
            Self::Coherent => MemoryKind::Coherent,
            Self::NonCoherent => MemoryKind::NonCoherent,
            Self::Uncached => MemoryKind::UncachedHost,
            Self::Pageable => MemoryKind::Pageable,
        }
    }
}

/// How many sources a transfer reads and how many destinations it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode {
    pub sources: usize,
    pub destinations: usize,
}

impl Mode {
    pub(crate) const COPY: Self = Self { sources: 1, destinations: 1 };
    pub(crate) const READ: Self = Self { sources: 1, destinations: 0 };
    pub(crate) const WRITE: Self = Self { sources: 0, destinations: 1 };
    const NAMED: [(&str, Self); 3] =
        [("copy", Self::COPY), ("read", Self::READ), ("write", Self::WRITE)];

    /// The sources are at `from` and one destination at `to`. Any others are at `from` too, as
    /// when a collective keeps a copy of what it sends.
    pub(crate) fn transfer(
        self,
        from: Location,
        by: ExecutorId,
        to: Location,
        bytes: u64,
    ) -> Transfer {
        let destinations = [to].into_iter().chain(std::iter::repeat(from)).take(self.destinations);
        Transfer::new(&vec![from; self.sources], by, &destinations.collect::<Vec<_>>(), bytes)
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, mode)) = Self::NAMED.iter().find(|row| row.0.eq_ignore_ascii_case(text)) {
            return Ok(*mode);
        }
        match text.split_once(':').map(|(s, d)| (s.parse::<usize>(), d.parse::<usize>())) {
            Some((Ok(0), Ok(0))) => Err("0:0 would neither read nor write".into()),
            Some((Ok(sources), Ok(destinations))) if sources.max(destinations) <= MAX_LOCATIONS => {
                Ok(Self { sources, destinations })
            }
            _ => Err(format!(
                "give copy, read, write, or up to {MAX_LOCATIONS} sources and destinations as in \
                 2:1"
            )),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Self::NAMED.iter().find(|row| row.1 == *self) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "{}:{}", self.sources, self.destinations),
        }
    }
}

// How a GPU moves data. A doc comment here would become the preset's description in `--help`.
#[derive(Args, Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct GpuCopyOptions {
    /// What moves the data on a GPU [default: kernel]
    #[arg(long, value_enum, ignore_case = true, value_name = "KIND")]
    pub executor: Option<Executor>,

    /// The kind of GPU memory [default: device]
    #[arg(long, value_enum, ignore_case = true, value_name = "KIND")]
    pub gpu_memory: Option<GpuMemory>,

    /// The receiver fetches the data, rather than the sender storing it
    #[arg(long)]
    pub remote_read: bool,
}

impl GpuCopyOptions {
    pub(crate) fn memory(&self) -> MemoryKind {
        self.gpu_memory.unwrap_or_default().kind()
    }

    pub(crate) fn mover(&self, gpu: u32) -> ExecutorId {
        ExecutorId::new(self.executor.unwrap_or_default().kind(), gpu)
    }

    /// Such as `kernel` or `dma, managed memory`.
    pub(super) fn description(&self) -> String {
        let executor = value_name(self.executor.unwrap_or_default());
        match self.gpu_memory {
            Some(memory) => format!("{executor}, {}", memory.kind().description()),
            None => executor,
        }
    }
}

// What one GPU does to another.
#[derive(Args, Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Flow {
    #[command(flatten)]
    pub means: GpuCopyOptions,

    /// copy; read, by the receiver; write, by the sender; or S:D, which sums S sources of the
    /// sender into one destination on the receiver and D-1 on the sender [default: copy]
    #[arg(long, value_name = "copy|read|write|S:D")]
    pub mode: Option<Mode>,
}

impl Flow {
    fn mode(&self) -> Mode {
        self.mode.unwrap_or(Mode::COPY)
    }

    /// A sender that only read its own memory would use no link.
    fn receiver_works(&self) -> bool {
        self.means.remote_read || self.mode().destinations == 0
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.means.remote_read && self.mode().sources == 0 {
            let mode = self.mode();
            return Err(Error::input(format!(
                "--remote-read has nothing to read in --mode {mode}"
            )));
        }
        Ok(())
    }

    pub(crate) fn transfer(
        &self,
        from: Location,
        to: Location,
        workers: Option<u32>,
        bytes: u64,
    ) -> Transfer {
        let mover = self.means.mover(if self.receiver_works() { to.index } else { from.index });
        Transfer { workers, ..self.mode().transfer(from, mover, to, bytes) }
    }

    /// Such as `copy by the sender's kernel`.
    pub(super) fn description(&self) -> String {
        let worker = if self.receiver_works() { "receiver" } else { "sender" };
        format!("{} by the {worker}'s {}", self.mode(), self.means.description())
    }
}
