//! What `pipe` sends: the sizes, the pairs, and where each message lies in its buffer.

mod ladder;
mod ring;

use std::collections::BTreeMap;

use clap::ValueEnum;

pub(crate) use ring::Ring;

use super::{Location, value_name};
use crate::plan::NicOptions;
use crate::report::{self, Messages, Place};
use crate::units::{SizeRange, format_size};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    /// Each message is answered before the next is sent
    #[default]
    Pingpong,
    /// One side sends without waiting
    Stream,
    /// Both sides send at once; the rate counts both directions
    Bidir,
    /// As `Stream`, from the higher rank of each pair to the lower.
    #[value(skip)]
    StreamBack,
}

impl Mode {
    fn name(self) -> String {
        value_name(if self == Self::StreamBack { Self::Stream } else { self })
    }

    /// Whether the lower rank of a pair sends messages, and whether the higher does.
    pub(crate) fn senders(self) -> [bool; 2] {
        [self != Self::StreamBack, self != Self::Stream]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Cache {
    /// Buffers were just written, and are in cache if they fit
    #[default]
    Warm,
    /// Buffers are flushed to memory before they are used
    Cold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Lifetime {
    /// Give them back between iterations, and map them again at the same address
    #[default]
    Remap,
    /// Keep them for the whole run
    Reuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum MpiForm {
    /// MPI_Send and MPI_Recv
    Blocking,
    /// Each receive is posted before its message is sent
    Preposted,
    /// MPI_Ssend
    Synchronous,
    /// Receive from MPI_ANY_SOURCE
    AnySource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum VerbsForm {
    /// Send, into a receive that was posted ahead
    #[default]
    Send,
    /// RDMA write, with immediate data to announce it
    Write,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub transports: Vec<&'static str>,
    pub range: SizeRange,
    pub perturb: u64,
    /// Messages in an iteration. `None` leaves it to a trial.
    pub repeats: Option<u64>,
    pub mode: Mode,
    pub cache: Cache,
    pub buffers: Lifetime,
    /// A GPU's memory, in place of the host's.
    pub memory: Option<Location>,
    pub send_offset: u64,
    pub receive_offset: u64,
    pub mpi_forms: Vec<MpiForm>,
    pub socket_buffer: Option<u64>,
    pub verbs_form: Option<VerbsForm>,
    pub nic_options: NicOptions,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            transports: Vec::new(),
            range: SizeRange { first: 1, last: 8 << 20 },
            perturb: 3,
            repeats: None,
            mode: Mode::default(),
            cache: Cache::default(),
            buffers: Lifetime::default(),
            memory: None,
            send_offset: 0,
            receive_offset: 0,
            mpi_forms: Vec::new(),
            socket_buffer: None,
            verbs_form: None,
            nic_options: NicOptions::default(),
        }
    }
}

/// The first rank pairs with the last, the second with the one before, and so on.
pub(crate) fn partner(rank: u32, ranks: u32) -> u32 {
    ranks - 1 - rank
}

impl Plan {
    pub(crate) fn sizes(&self) -> Vec<u64> {
        ladder::sizes(self.range, self.perturb)
    }

    pub(crate) fn largest_size(&self) -> u64 {
        self.sizes().last().copied().unwrap_or(0)
    }

    /// The length of each of a rank's two buffers.
    pub(crate) fn buffer_bytes(&self, ranks: u32) -> u64 {
        let needs = self.sizes().into_iter().map(|bytes| Ring::new(self, bytes, ranks).length());
        needs.max().unwrap_or(0)
    }

    /// Its options by their flag, but for the range of sizes.
    pub(crate) fn options(&self) -> BTreeMap<String, String> {
        let forms: Vec<_> = self.mpi_forms.iter().copied().map(value_name).collect();
        let options = [
            ("transport", Some(self.transports.join(","))),
            ("perturb", Some(self.perturb.to_string())),
            ("repeats", self.repeats.map(|repeats| repeats.to_string())),
            ("mode", Some(self.mode.name())),
            ("cache", Some(value_name(self.cache))),
            ("buffers", Some(value_name(self.buffers))),
            ("memory", Some(self.memory.map_or("host".into(), |memory| memory.to_string()))),
            ("send-offset", Some(self.send_offset.to_string())),
            ("receive-offset", Some(self.receive_offset.to_string())),
            ("mpi-form", (!forms.is_empty()).then(|| forms.join(","))),
            ("socket-buffer", self.socket_buffer.map(|bytes| bytes.to_string())),
            ("verbs-form", self.verbs_form.map(value_name)),
        ];
        let given = options.into_iter().filter_map(|(flag, value)| Some((flag.into(), value?)));
        given.chain(self.nic_options.listing()).collect()
    }

    /// Such as `R1` or `R1G0`.
    pub(crate) fn buffer_name(&self, rank: u32) -> String {
        format!("R{rank}{}", self.memory.map(|memory| memory.to_string()).unwrap_or_default())
    }

    /// A test for each transport and size, with a transfer for each pair.
    pub(crate) fn listing(&self, ranks: u32) -> Vec<report::Test> {
        let test = |transport: &str, bytes: u64| {
            let [forth, back] = self.mode.senders();
            let (forth, back) = (if forth { ">" } else { "" }, if back { "<" } else { "" });
            let transfer = |rank| {
                let [from, to] = [rank, partner(rank, ranks)].map(|rank| self.buffer_name(rank));
                let spec = format!("{from}{back}-{transport}-{forth}{to}");
                report::Transfer { spec, bytes, ..report::Transfer::default() }
            };
            report::Test {
                name: format!("{transport} {}", format_size(bytes)),
                place: Some(Place::new(transport, &bytes.to_string(), &self.mode.name())),
                messages: Some(Messages {
                    transport: transport.into(),
                    bytes,
                    ..Messages::default()
                }),
                transfers: (0..ranks / 2).map(transfer).collect(),
                ..report::Test::default()
            }
        };
        let ladder = |&transport| self.sizes().into_iter().map(move |bytes| test(transport, bytes));
        self.transports.iter().flat_map(ladder).collect()
    }
}
