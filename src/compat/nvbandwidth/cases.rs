//! nvbandwidth's test cases, with their names and headings. Pure.

use crate::plan::ExecutorKind::{self, Bulk, Dma, Kernel};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pattern {
    /// A GPU and the host. With `both_ways` the opposite copy runs too, and with `all` so do the
    /// other GPUs' copies.
    Host {
        to_gpu: bool,
        both_ways: bool,
        all: bool,
    },
    /// The row's GPU reads from the column's, or writes to it.
    Pair {
        reads: bool,
        both_ways: bool,
    },
    /// Copies between the column's GPU and all its peers, which are totalled.
    Fan {
        inward: bool,
        reads: bool,
    },
    /// Within one GPU's memory.
    Local {
        reads: bool,
        writes: bool,
    },
    HostLatency,
    PeerLatency,
    /// Every rank writes to the one opposite it, all at once.
    Bisect,
    /// It keeps its index, and is waived for this reason.
    Unsupported(&'static str),
}

const fn host(to_gpu: bool, both_ways: bool, all: bool) -> Pattern {
    Pattern::Host { to_gpu, both_ways, all }
}

/// The cases that exist for both copy engines and kernels, in the order of their indices.
const COPIES: [(&str, Pattern); 16] = [
    ("host_to_device_memcpy", host(true, false, false)),
    ("device_to_host_memcpy", host(false, false, false)),
    ("host_to_device_bidirectional_memcpy", host(true, true, false)),
    ("device_to_host_bidirectional_memcpy", host(false, true, false)),
    ("device_to_device_memcpy_read", Pattern::Pair { reads: true, both_ways: false }),
    ("device_to_device_memcpy_write", Pattern::Pair { reads: false, both_ways: false }),
    ("device_to_device_bidirectional_memcpy_read", Pattern::Pair { reads: true, both_ways: true }),
    (
        "device_to_device_bidirectional_memcpy_write",
        Pattern::Pair { reads: false, both_ways: true },
    ),
    ("all_to_host_memcpy", host(false, false, true)),
    ("all_to_host_bidirectional_memcpy", host(false, true, true)),
    ("host_to_all_memcpy", host(true, false, true)),
    ("host_to_all_bidirectional_memcpy", host(true, true, true)),
    ("all_to_one_write", Pattern::Fan { inward: true, reads: false }),
    ("all_to_one_read", Pattern::Fan { inward: false, reads: true }),
    ("one_to_all_write", Pattern::Fan { inward: false, reads: false }),
    ("one_to_all_read", Pattern::Fan { inward: true, reads: true }),
];

const MULTICAST: Pattern = Pattern::Unsupported("busmark has no multicast");
const COUNTED_WRITE: Pattern = Pattern::Unsupported("busmark has no counted bulk write");
const LOCAL_COPY: Pattern = Pattern::Local { reads: true, writes: true };

/// The cases after those between pairs, each with whether 0.8 lacks it.
const LAST_IN_A_NODE: [(&str, Pattern, ExecutorKind, bool); 7] = [
    ("device_local_copy", LOCAL_COPY, Dma, false),
    ("device_local_copy_sm", LOCAL_COPY, Kernel, true),
    ("device_local_read_sm", Pattern::Local { reads: true, writes: false }, Kernel, true),
    ("device_local_write_sm", Pattern::Local { reads: false, writes: true }, Kernel, true),
    ("device_to_device_latency_tma", Pattern::PeerLatency, Bulk, true),
    ("device_local_copy_tma", LOCAL_COPY, Bulk, true),
    ("device_to_device_latency_counted", COUNTED_WRITE, Bulk, true),
];
const LAST_ACROSS_RANKS: [(&str, Pattern, ExecutorKind, bool); 8] = [
    (
        "device_to_device_all_to_one_write_sm",
        Pattern::Fan { inward: true, reads: false },
        Kernel,
        false,
    ),
    (
        "device_to_device_all_from_one_read_sm",
        Pattern::Fan { inward: false, reads: true },
        Kernel,
        false,
    ),
    ("device_to_device_broadcast_one_to_all_sm", MULTICAST, Kernel, false),
    ("device_to_device_broadcast_all_to_all_sm", MULTICAST, Kernel, false),
    ("bisect_write_ce", Pattern::Bisect, Dma, false),
    ("multicast_fabric_put_sm", MULTICAST, Kernel, true),
    ("multicast_fabric_put_tma", MULTICAST, Bulk, true),
    ("multicast_reduce", MULTICAST, Kernel, true),
];

pub(super) struct Case {
    pub name: String,
    pub pattern: Pattern,
    pub mover: ExecutorKind,
    /// Whether its GPUs are those of the ranks, one each.
    pub is_multinode: bool,
    /// Whether 0.8 lacks it.
    pub is_new: bool,
}

fn engine(mover: ExecutorKind) -> &'static str {
    match mover {
        Dma => "CE",
        Bulk => "TMA",
        _ => "SM",
    }
}

/// One matrix of a case's output.
pub(super) struct Heading {
    pub key: String,
    pub title: String,
}

impl Case {
    /// In the order of their indices, which in 0.8 skip the new ones.
    pub(super) fn all(has_ranks: bool) -> Vec<Self> {
        let case = |(name, pattern, mover, is_new): (&str, _, _, _)| Self {
            name: name.into(),
            pattern,
            mover,
            is_multinode: false,
            is_new,
        };
        let copies = |mover| {
            COPIES.map(|(stem, pattern)| {
                case((
                    &format!("{stem}_{}", engine(mover).to_lowercase()),
                    pattern,
                    mover,
                    mover == Bulk,
                ))
            })
        };
        let pairs = |mover| {
            copies(mover).into_iter().filter(|case| matches!(case.pattern, Pattern::Pair { .. }))
        };
        let mut all: Vec<_> = [Dma, Kernel].into_iter().flat_map(copies).collect();
        all.push(case(("host_device_latency_sm", Pattern::HostLatency, Kernel, false)));
        all.push(case(("device_to_device_latency_sm", Pattern::PeerLatency, Kernel, false)));
        all.extend(pairs(Bulk).chain(LAST_IN_A_NODE.map(case)));
        let across =
            [Dma, Kernel, Bulk].into_iter().flat_map(pairs).chain(LAST_ACROSS_RANKS.map(case));
        all.extend(across.filter(|_| has_ranks).map(|case| Self {
            name: format!("multinode_{}", case.name),
            is_multinode: true,
            ..case
        }));
        all
    }

    /// Whether each of its cells is one pair of GPUs.
    pub(super) fn is_pairwise(&self) -> bool {
        matches!(self.pattern, Pattern::Pair { .. } | Pattern::PeerLatency)
    }

    pub(super) fn is_latency(&self) -> bool {
        matches!(self.pattern, Pattern::HostLatency | Pattern::PeerLatency)
    }

    /// Whether one kernel moves half the buffer each way.
    pub(super) fn is_split(&self) -> bool {
        matches!(self.pattern, Pattern::Host { both_ways: true, .. }) && self.mover == Kernel
    }

    pub(super) fn description(&self) -> String {
        let what = match self.pattern {
            Pattern::Host { to_gpu, both_ways, all } => format!(
                "Each GPU's rate {} the host{}{}",
                if to_gpu { "from" } else { "to" },
                if both_ways { ", against traffic the other way" } else { "" },
                if all { ", with all other GPUs busy too" } else { "" },
            ),
            Pattern::Pair { reads, both_ways } => format!(
                "Each GPU {} each peer{}",
                if reads { "reading from" } else { "writing to" },
                if both_ways { ", while the peer does the same" } else { "" },
            ),
            Pattern::Fan { inward: true, .. } => "The total into each GPU from its peers".into(),
            Pattern::Fan { inward: false, .. } => "The total out of each GPU to its peers".into(),
            Pattern::Local { reads: false, .. } => "Writing each GPU's own memory".into(),
            Pattern::Local { writes: false, .. } => "Reading each GPU's own memory".into(),
            Pattern::Local { .. } => "A copy within each GPU's memory".into(),
            Pattern::Bisect => "Every GPU writing to the one opposite it at once".into(),
            Pattern::Unsupported(why) => return format!("Always waived: {why}"),
            Pattern::HostLatency => "One load from host memory".into(),
            Pattern::PeerLatency => "One load from each peer's memory".into(),
        };
        let scope = if self.is_multinode { ", across the ranks" } else { "" };
        format!("{what}, by {}{scope}", self.mover.description())
    }

    pub(super) fn headings(&self) -> Vec<Heading> {
        let engine = engine(self.mover);
        let copy = |row: &str, arrow: &str, part: &str| {
            format!("memcpy {engine} {row}(row) {arrow} GPU(column) {part}bandwidth (GB/s)")
        };
        let arrow = |rightward| if rightward { "->" } else { "<-" };
        let title = match self.pattern {
            Pattern::Host { both_ways: true, .. } => copy("CPU", "<->", ""),
            Pattern::Host { to_gpu, .. } => copy("CPU", arrow(to_gpu), ""),
            Pattern::Pair { reads, both_ways: true } => {
                let parts = if reads { ["Read1", "Read2"] } else { ["Write1", "Write2"] };
                let heading = |part: &str| Heading {
                    key: format!("{}_{}", self.name, part.to_lowercase()),
                    title: copy("GPU", "<->", &format!("{part} ")),
                };
                return parts.into_iter().chain(["Total"]).map(heading).collect();
            }
            Pattern::Pair { reads, .. } => copy("GPU", arrow(reads), ""),
            Pattern::Fan { inward, .. } if self.is_multinode => {
                format!("memcpy SM All Gpus {} GPU(column) total bandwidth (GB/s)", arrow(inward))
            }
            Pattern::Fan { inward, .. } => copy("GPU", arrow(!inward), ""),
            Pattern::Local { .. } if self.mover == Dma => {
                "memcpy local GPU(column) bandwidth (GB/s)".into()
            }
            Pattern::Local { reads, writes } => {
                let part = if !writes {
                    "read-only "
                } else if !reads {
                    "write-only "
                } else {
                    ""
                };
                format!("memcpy {engine} local GPU(column) {part}bandwidth (GB/s)")
            }
            Pattern::HostLatency => "memory latency SM CPU(row) <-> GPU(column) (ns)".into(),
            Pattern::PeerLatency => {
                format!("Device to Device Latency {engine} GPU(row) <-> GPU(column) (ns)")
            }
            Pattern::Bisect => "Bisect benchmarking, simultaneous write CE BW".into(),
            Pattern::Unsupported(_) => return Vec::new(),
        };
        vec![Heading { key: self.name.clone(), title }]
    }
}
