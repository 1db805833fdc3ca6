//! The flags that say which messages to send.

use clap::builder::PossibleValuesParser;
use clap::value_parser;

use crate::backends::transport::KINDS;
use crate::plan::pipe::{Cache, Lifetime, Mode, MpiForm, Plan, VerbsForm};
use crate::plan::{Location, MemoryKind, NicOptions};
use crate::report::Note;
use crate::text::quoted;
use crate::units::{SizeRange, format_size, parse_size};

const MAX_SHIFT_BYTES: u64 = 1 << 20;
const MAX_SOCKET_BUFFER_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Messages")]
pub(super) struct MessageOptions {
    /// What carries them; several run in turn [default: mpi under a launcher, otherwise tcp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(KINDS.iter().map(|kind| kind.name)))]
    transport: Vec<String>,

    /// One size, or a range to climb by 1, 2, 3, 4, 6, 8, 12 ... [default: 1..8M]
    #[arg(long)]
    size: Option<SizeRange>,

    /// Also send each size from 16 on this many bytes shorter and longer [default: 3]
    #[arg(long, value_name = "N", value_parser = parse_shift)]
    perturb: Option<u64>,

    /// Messages in one iteration [default: as many as take 5 ms]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 32))]
    repeats: Option<u64>,

    /// Who sends when
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    mode: Mode,

    /// Where the buffers lie: host, or a GPU such as G0
    #[arg(long, value_name = "MEMORY", default_value = "host", value_parser = parse_memory)]
    memory: Placement,

    /// How long the buffers live. Only remap exposes a stale registration cache
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    buffers: Lifetime,

    /// The state of the CPU's caches
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    cache: Cache,

    /// Send from this many bytes past an aligned address
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_shift)]
    send_offset: u64,

    /// Receive at this many bytes past an aligned address
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_shift)]
    receive_offset: u64,

    /// mpi: the calls to use, which may be combined [default: blocking]
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    mpi_form: Vec<MpiForm>,

    /// tcp: the size of the socket's send and receive buffers [default: tuned by the kernel]
    #[arg(long, value_name = "SIZE", value_parser = parse_socket_buffer)]
    socket_buffer: Option<u64>,

    /// verbs: the operation that carries a message [default: send]
    #[arg(long, value_enum, value_name = "FORM", ignore_case = true)]
    verbs_form: Option<VerbsForm>,

    #[command(flatten)]
    nic_options: NicOptions,
}

/// `None` is the host's memory.
#[derive(Clone, Copy)]
struct Placement(Option<Location>);

fn parse_memory(text: &str) -> Result<Placement, String> {
    match text.strip_prefix(['G', 'g']).and_then(|index| index.parse().ok()) {
        Some(index) => Ok(Placement(Some(Location::new(MemoryKind::Device, index)))),
        None if text.eq_ignore_ascii_case("host") => Ok(Placement(None)),
        None => Err(format!("{} is neither host nor a GPU's memory, such as G0", quoted(text))),
    }
}

fn parse_at_most(text: &str, limit: u64) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if bytes <= limit { Ok(bytes) } else { Err(format!("the limit is {}", format_size(limit))) }
}

fn parse_shift(text: &str) -> Result<u64, String> {
    parse_at_most(text, MAX_SHIFT_BYTES)
}

fn parse_socket_buffer(text: &str) -> Result<u64, String> {
    match parse_at_most(text, MAX_SOCKET_BUFFER_BYTES)? {
        0 => Err("a buffer must hold at least 1 byte".into()),
        bytes => Ok(bytes),
    }
}

impl MessageOptions {
    /// On the flags that were given to no effect.
    pub(super) fn notes(&self, plan: &Plan) -> Vec<Note> {
        let is_idle =
            self.perturb > Some(0) && plan.sizes() == Plan { perturb: 0, ..plan.clone() }.sizes();
        let text = "--perturb has no effect: only a size from 16 bytes on, and larger than it, gets neighbours";
        Vec::from_iter(is_idle.then(|| Note::new(Note::NO_EFFECT, text)))
    }

    pub(super) fn plan(&self, launched: bool) -> Plan {
        let known = |name: &String| KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(name));
        let mut transports: Vec<_> =
            self.transport.iter().filter_map(known).map(|kind| kind.name).collect();
        if transports.is_empty() {
            transports.push(if launched { "mpi" } else { "tcp" });
        }
        let (defaults, mut mpi_forms) = (Plan::default(), self.mpi_form.clone());
        mpi_forms.sort();
        mpi_forms.dedup();
        Plan {
            transports,
            range: self.size.unwrap_or(defaults.range),
            perturb: self.perturb.unwrap_or(defaults.perturb),
            repeats: self.repeats,
            mode: self.mode,
            cache: self.cache,
            buffers: self.buffers,
            memory: self.memory.0,
            send_offset: self.send_offset,
            receive_offset: self.receive_offset,
            mpi_forms,
            socket_buffer: self.socket_buffer,
            verbs_form: self.verbs_form,
            nic_options: self.nic_options.clone(),
        }
    }
}
