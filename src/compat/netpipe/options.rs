//! NetPIPE's options. They take any number of dashes, and a later one overrides an earlier.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::slice::Iter;

use super::Module::{self, Disk, Memcpy, Mpi, Tcp, Verbs};
use super::letters;
use crate::error::{Error, Result};
use crate::plan::NicOptions;
use crate::plan::pipe::{Cache, Mode, MpiForm, Plan, VerbsForm};
use crate::text::quoted;

const BYTES: RangeInclusive<u64> = 1..=1 << 40;
const SHIFTS: RangeInclusive<u64> = 0..=1 << 20;
pub(super) const REPEATS: RangeInclusive<u64> = 1..=1_000_000_000;

/// NetPIPE's options that nothing here can honour.
const UNSUPPORTED: &str = "burst workload doubles double reset memset pipe events acks ack \
    unreliable UD ud qps sendqps copy memcopy unpinned B A X f g c";
/// Those of NPdisk measure the C library or `cp`.
const UNSUPPORTED_ON_DISK: &str = "char string double unformatted cp cpto scp overwrite createfile";

pub(super) const HELP: &str = "\
busmark in place of NetPIPE 3 and 5

Usage: mpirun -np N NPmpi|NPtcp|NPibverbs|NPmemcpy|NPdisk [OPTION]...

  -o FILE                        The table of results [default: np.out]
  --start BYTES, --end BYTES     The range of sizes
  --pert BYTES                   Also send each size this much shorter and longer [default: 3]
  --fac2                         Double the size each time
  --repeats N                    Messages in a trial [default: as many as take 0.25 s]
  --quick, --quicker, --quickest Three short trials, one, or one message; no perturbation
  --integrity                    Show only the count of damaged messages
  --stream, --bidir              Send one way without waiting, or both ways at once
  --nocache                      Flush the buffers to memory before they are used
  --soffset N, --roffset N       Move the send or receive buffer off its alignment
  --printhostnames               Name each rank's host

  NPmpi:     --async, --sync, --anysource
  NPtcp:     --buffersize BYTES
  NPibverbs: --device NAME, --port N, --mtu BYTES, --rdma
  NPmemcpy:  --memcpy, --dcopy, --dread, --dwrite
  NPdisk:    --binary, --datafile FILE, --write, --read

Any of NetPIPE 3's options also selects its output, as BUSMARK_NETPIPE_VERSION=3 does:
  -l BYTES, -u BYTES, -p BYTES   As --start, --end and --pert
  -n N, -O SEND[,RECEIVE]        As --repeats, and the two offsets
  -i, -I, -s, -2                 As --integrity, --nocache, --stream and --bidir
  -h HOST, -P PORT               Transmit to the receiver there, which runs without -h [default: 5002]

  NPmpi:     -a, -S, -z
  NPtcp:     -b BYTES, -r
  NPibverbs: -D NAME[:PORT], -m BYTES, -t send_recv|rdma_write|rdma_write_with_imm
";

/// Whose output is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Release {
    Three,
    Five,
}

/// What NPmemcpy does with its buffers, or NPdisk with its file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Memcpy,
    Copy,
    Read,
    Write,
}

pub(super) struct Options {
    pub release: Release,
    pub plan: Plan,
    pub doubling: bool,
    pub trials: u64,
    pub trial_seconds: f64,
    pub integrity: bool,
    pub hostnames: bool,
    pub operation: Operation,
    pub file: PathBuf,
    /// Whether each size has a connection of its own.
    pub reconnects: bool,
    /// The host that this process transmits to.
    pub receiver: Option<String>,
    pub port: u16,
    pub datafile: PathBuf,
    is_binary: bool,
}

/// The arguments that are still to be read.
type Rest<'a> = Peekable<Iter<'a, String>>;

impl Options {
    /// `None` if they ask for the help.
    pub(super) fn parse(
        module: Module,
        release: Release,
        arguments: &[String],
    ) -> Result<Option<Self>> {
        let (arguments, has_letter) = letters::separate(arguments);
        let release = if has_letter { Release::Three } else { release };
        let mut options = Self {
            release,
            plan: Plan::default(),
            doubling: false,
            trials: if release == Release::Three { 3 } else { 7 },
            trial_seconds: 0.25,
            integrity: false,
            hostnames: false,
            operation: Operation::Memcpy,
            file: "np.out".into(),
            reconnects: false,
            receiver: None,
            port: 5002,
            datafile: "npdisk.out".into(),
            is_binary: false,
        };
        options.plan.range.last = if module == Memcpy { 100_000_000 } else { 10_000_000 };
        if module == Disk {
            (options.trials, options.plan.perturb, options.operation) = (1, 0, Operation::Write);
        }
        let mut rest = arguments.iter().peekable();
        while let Some(argument) = rest.next() {
            match argument.trim_start_matches('-') {
                "help" => return Ok(None),
                "h" if rest.peek().is_none_or(|next| next.starts_with('-')) => return Ok(None),
                name => options.apply(module, name, &mut rest)?,
            }
        }
        if module == Disk && !options.is_binary {
            return Err(Error::input(
                "NPdisk needs --binary: its other forms time the C library, not the disk",
            ));
        }
        let Plan { range, mpi_forms, .. } = &mut options.plan;
        mpi_forms.sort();
        mpi_forms.dedup();
        if range.first > range.last {
            let [start, end] = if has_letter { ["-l", "-u"] } else { ["--start", "--end"] };
            return Err(Error::input(format!(
                "{start} {} is beyond {end} {}",
                range.first, range.last
            )));
        }
        Ok(Some(options))
    }

    fn apply(&mut self, module: Module, name: &str, rest: &mut Rest) -> Result<()> {
        let plan = &mut self.plan;
        match (name, module) {
            ("o" | "outfile", _) => self.file = value(name, rest)?.into(),
            ("start" | "l", _) => plan.range.first = number(name, rest, BYTES)?,
            ("end" | "u", _) => plan.range.last = number(name, rest, BYTES)?,
            ("pert" | "perturbation" | "p", _) => plan.perturb = number(name, rest, SHIFTS)?,
            ("soffset" | "send_offset", _) => plan.send_offset = number(name, rest, SHIFTS)?,
            ("roffset" | "recv_offset", _) => plan.receive_offset = number(name, rest, SHIFTS)?,
            ("repeats" | "repeat" | "n", _) => plan.repeats = Some(number(name, rest, REPEATS)?),
            ("fac2" | "factorsof2", _) => (self.doubling, plan.perturb) = (true, 0),
            ("quick" | "quicker" | "quickest", _) => {
                self.trials = if name == "quick" { 3 } else { 1 };
                (self.trial_seconds, plan.perturb) = (0.1, 0);
                plan.repeats = plan.repeats.or((name == "quickest").then_some(1));
            }
            ("integrity", _) => (self.integrity, self.trials) = (true, 1),
            ("printhostnames", _) => self.hostnames = true,
            ("cache", _) => plan.cache = Cache::Warm,
            ("nocache" | "inval" | "I", Mpi | Tcp | Verbs) => plan.cache = Cache::Cold,
            ("stream" | "s" | "bidir" | "bidirectional" | "2", Mpi | Tcp | Verbs) => {
                let mode = if name.starts_with('s') { Mode::Stream } else { Mode::Bidir };
                if ![Mode::Pingpong, mode].contains(&std::mem::replace(&mut plan.mode, mode)) {
                    return Err(Error::input("--stream (-s) and --bidir (-2) exclude each other"));
                }
            }
            ("async" | "asynchronous" | "a", Mpi) => plan.mpi_forms.push(MpiForm::Preposted),
            ("sync" | "syncSend" | "S", Mpi) => plan.mpi_forms.push(MpiForm::Synchronous),
            ("anysource" | "z", Mpi) => plan.mpi_forms.push(MpiForm::AnySource),
            ("buffersize", Tcp) => plan.socket_buffer = Some(number(name, rest, 1..=1 << 30)?),
            ("device", Verbs) => plan.nic_options.nics = vec![value(name, rest)?.clone()],
            ("port", Verbs) => plan.nic_options.nic_port = Some(number(name, rest, 1..=255)? as u8),
            ("mtu" | "m", Verbs) => {
                let bytes = NicOptions::parse_mtu(value(name, rest)?);
                plan.nic_options.mtu =
                    Some(bytes.map_err(|why| Error::input(why).within(flag(name)))?);
            }
            ("rdma", Verbs) => plan.verbs_form = Some(VerbsForm::Write),
            ("memcpy", Memcpy) => self.operation = Operation::Memcpy,
            ("dcopy", Memcpy) => self.operation = Operation::Copy,
            ("dread", Memcpy) => self.operation = Operation::Read,
            ("dwrite", Memcpy) => self.operation = Operation::Write,
            ("i", _) => {
                (self.integrity, self.trials) = (true, 1);
                (plan.range.first, plan.perturb) = (5, 0);
            }
            ("O", _) => {
                let both = value(name, rest)?;
                let (send, receive) = both.split_once(',').unwrap_or((both, both));
                (plan.send_offset, plan.receive_offset) =
                    (parse(name, send, SHIFTS)?, parse(name, receive, SHIFTS)?);
            }
            ("h", Tcp | Verbs) => self.receiver = Some(value(name, rest)?.clone()),
            ("P", Tcp | Verbs) => self.port = number(name, rest, 1..=u16::MAX.into())? as u16,
            ("b", Tcp) => {
                plan.socket_buffer =
                    Some(number(name, rest, 0..=1 << 30)?).filter(|&bytes| bytes > 0)
            }
            ("r", Tcp) => self.reconnects = true,
            ("D", Verbs) => {
                let both = value(name, rest)?;
                let (device, port) = both
                    .split_once(':')
                    .map_or((&**both, None), |(device, port)| (device, Some(port)));
                plan.nic_options.nics = vec![device.into()];
                plan.nic_options.nic_port =
                    port.map(|port| parse(name, port, 1..=255)).transpose()?.map(|port| port as u8);
            }
            ("t", Verbs) => {
                plan.verbs_form = Some(match value(name, rest)?.as_str() {
                    "send_recv" => VerbsForm::Send,
                    "rdma_write" | "rdma_write_with_imm" => VerbsForm::Write,
                    other => {
                        return Err(Error::input(format!("-t {} is not supported", quoted(other))));
                    }
                })
            }
            ("binary", Disk) => self.is_binary = true,
            ("datafile", Disk) => self.datafile = value(name, rest)?.into(),
            ("read", Disk) => self.operation = Operation::Read,
            ("write", Disk) => self.operation = Operation::Write,
            (_, Disk) if UNSUPPORTED_ON_DISK.split(' ').any(|known| known == name) => {
                return Err(Error::input(format!(
                    "--{name} is not supported: only --binary times the disk"
                )));
            }
            // These are how it always works.
            ("async" | "asynchronous" | "polling" | "pinned" | "inline" | "a", Verbs)
            | ("stream", Memcpy | Disk)
            | ("flush", Disk) => {}
            _ if UNSUPPORTED.split(' ').any(|known| known == name) => {
                return Err(Error::input(format!("{} is not supported", flag(name))));
            }
            _ => {
                let (tool, name) = (module.tool(), quoted(name));
                return Err(Error::input(format!("{tool} takes no option {name}; see --help")));
            }
        }
        Ok(())
    }

    /// The step starts at half the first size, and from then on doubles every second time.
    pub(super) fn sizes(&self) -> Vec<u64> {
        let Plan { range, perturb, .. } = self.plan;
        let (mut bytes, mut step) = (range.first, (range.first / 2).max(1));
        let (mut sizes, lead) = (Vec::new(), usize::from(range.first > 1));
        while bytes <= range.last {
            let count = lead + sizes.len();
            if self.doubling {
                step = bytes;
            } else if count > 2 && count % 2 == 1 {
                step *= 2;
            }
            if perturb > 0 && step > perturb + 1 && bytes > perturb {
                sizes.extend([bytes - perturb, bytes, bytes + perturb]);
            } else {
                sizes.push(bytes);
            }
            bytes += step;
        }
        sizes
    }
}

fn flag(name: &str) -> String {
    format!("{}{name}", if name.len() == 1 { "-" } else { "--" })
}

fn value<'a>(name: &str, rest: &mut Rest<'a>) -> Result<&'a String> {
    let missing = || Error::input(format!("{} needs a value", flag(name)));
    rest.next_if(|next| !next.starts_with("--")).ok_or_else(missing)
}

fn number(name: &str, rest: &mut Rest, allowed: RangeInclusive<u64>) -> Result<u64> {
    parse(name, value(name, rest)?, allowed)
}

fn parse(name: &str, text: &str, allowed: RangeInclusive<u64>) -> Result<u64> {
    text.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| {
        let (least, most, text) = (allowed.start(), allowed.end(), quoted(text));
        Error::input(format!("{} takes a number from {least} to {most}, not {text}", flag(name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(arguments: &str) -> Vec<u64> {
        let arguments: Vec<_> = arguments.split_whitespace().map(String::from).collect();
        Options::parse(Mpi, Release::Five, &arguments).unwrap().unwrap().sizes()
    }

    #[test]
    fn the_default_ladder_is_that_of_pipe() {
        assert_eq!(sizes(""), Plan::default().sizes());
        assert_eq!(sizes("--pert 0").len(), 46);
    }

    #[test]
    fn a_start_of_its_own_sets_the_steps() {
        assert_eq!(sizes("--quick --start 1000 --end 6000"), [1000, 1500, 2000, 3000, 4000, 6000]);
        assert_eq!(sizes("--fac2 --start 3 --end 30"), [3, 6, 12, 24]);
        assert_eq!(sizes("-start 393216 -end 393216"), [393_213, 393_216, 393_219]);
    }
}
