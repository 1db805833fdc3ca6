//! NetPIPE's options. They take any number of dashes, and a later one overrides an earlier.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::slice::Iter;

use super::Module::{self, Memcpy, Mpi, Tcp, Verbs};
use crate::error::{Error, Result};
use crate::plan::NicOptions;
use crate::plan::pipe::{Cache, Mode, MpiForm, Plan, VerbsForm};
use crate::text::quoted;

const BYTES: RangeInclusive<u64> = 1..=1 << 40;
const SHIFTS: RangeInclusive<u64> = 0..=1 << 20;
pub(super) const REPEATS: RangeInclusive<u64> = 1..=1_000_000_000;

/// NetPIPE's options that nothing here can honour.
const UNSUPPORTED: &str = "burst workload doubles double reset memset pipe events acks ack \
    unreliable UD ud qps sendqps copy memcopy unpinned";

pub(super) const HELP: &str = "\
busmark in place of NetPIPE 5

Usage: mpirun -np N NPmpi|NPtcp|NPibverbs|NPmemcpy [OPTION]...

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
";

/// What NPmemcpy does with its buffers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Memcpy,
    Copy,
    Read,
    Write,
}

pub(super) struct Options {
    pub plan: Plan,
    pub doubling: bool,
    pub trials: u64,
    pub trial_seconds: f64,
    pub integrity: bool,
    pub hostnames: bool,
    pub operation: Operation,
    pub file: PathBuf,
}

/// The arguments that are still to be read.
type Rest<'a> = Peekable<Iter<'a, String>>;

impl Options {
    /// `None` if they ask for the help.
    pub(super) fn parse(module: Module, arguments: &[String]) -> Result<Option<Self>> {
        let mut options = Self {
            plan: Plan::default(),
            doubling: false,
            trials: 7,
            trial_seconds: 0.25,
            integrity: false,
            hostnames: false,
            operation: Operation::Memcpy,
            file: "np.out".into(),
        };
        options.plan.range.last = if module == Memcpy { 100_000_000 } else { 10_000_000 };
        let mut rest = arguments.iter().peekable();
        while let Some(argument) = rest.next() {
            match argument.trim_start_matches('-') {
                "help" | "h" => return Ok(None),
                name => options.apply(module, name, &mut rest)?,
            }
        }
        let Plan { range, mpi_forms, .. } = &mut options.plan;
        mpi_forms.sort();
        mpi_forms.dedup();
        if range.first > range.last {
            return Err(Error::input(format!(
                "--start {} is beyond --end {}",
                range.first, range.last
            )));
        }
        Ok(Some(options))
    }

    fn apply(&mut self, module: Module, name: &str, rest: &mut Rest) -> Result<()> {
        let plan = &mut self.plan;
        match (name, module) {
            ("o" | "outfile", _) => self.file = value(name, rest)?.into(),
            ("start", _) => plan.range.first = number(name, rest, BYTES)?,
            ("end", _) => plan.range.last = number(name, rest, BYTES)?,
            ("pert" | "perturbation", _) => plan.perturb = number(name, rest, SHIFTS)?,
            ("soffset" | "send_offset", _) => plan.send_offset = number(name, rest, SHIFTS)?,
            ("roffset" | "recv_offset", _) => plan.receive_offset = number(name, rest, SHIFTS)?,
            ("repeats" | "repeat", _) => plan.repeats = Some(number(name, rest, REPEATS)?),
            ("fac2" | "factorsof2", _) => (self.doubling, plan.perturb) = (true, 0),
            ("quick" | "quicker" | "quickest", _) => {
                self.trials = if name == "quick" { 3 } else { 1 };
                (self.trial_seconds, plan.perturb) = (0.1, 0);
                plan.repeats = plan.repeats.or((name == "quickest").then_some(1));
            }
            ("integrity", _) => (self.integrity, self.trials) = (true, 1),
            ("printhostnames", _) => self.hostnames = true,
            ("cache", _) => plan.cache = Cache::Warm,
            ("nocache" | "inval", Mpi | Tcp | Verbs) => plan.cache = Cache::Cold,
            ("stream" | "bidir" | "bidirectional", Mpi | Tcp | Verbs) => {
                let mode = if name == "stream" { Mode::Stream } else { Mode::Bidir };
                if ![Mode::Pingpong, mode].contains(&std::mem::replace(&mut plan.mode, mode)) {
                    return Err(Error::input("--stream and --bidir exclude each other"));
                }
            }
            ("async" | "asynchronous", Mpi) => plan.mpi_forms.push(MpiForm::Preposted),
            ("sync" | "syncSend", Mpi) => plan.mpi_forms.push(MpiForm::Synchronous),
            ("anysource", Mpi) => plan.mpi_forms.push(MpiForm::AnySource),
            ("buffersize", Tcp) => plan.socket_buffer = Some(number(name, rest, 1..=1 << 30)?),
            ("device", Verbs) => plan.nic_options.nics = vec![value(name, rest)?.clone()],
            ("port", Verbs) => plan.nic_options.nic_port = Some(number(name, rest, 1..=255)? as u8),
            ("mtu", Verbs) => {
                let bytes = NicOptions::parse_mtu(value(name, rest)?);
                plan.nic_options.mtu =
                    Some(bytes.map_err(|why| Error::input(why).within("--mtu"))?);
            }
            ("rdma", Verbs) => plan.verbs_form = Some(VerbsForm::Write),
            ("memcpy", Memcpy) => self.operation = Operation::Memcpy,
            ("dcopy", Memcpy) => self.operation = Operation::Copy,
            ("dread", Memcpy) => self.operation = Operation::Read,
            ("dwrite", Memcpy) => self.operation = Operation::Write,
            // These are how it always works.
            ("async" | "asynchronous" | "polling" | "pinned" | "inline", Verbs)
            | ("stream", Memcpy) => {}
            _ if UNSUPPORTED.split(' ').any(|known| known == name) => {
                return Err(Error::input(format!("--{name} is not supported")));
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

fn value<'a>(name: &str, rest: &mut Rest<'a>) -> Result<&'a String> {
    let missing = || Error::input(format!("--{name} needs a value"));
    rest.next_if(|next| !next.starts_with("--")).ok_or_else(missing)
}

fn number(name: &str, rest: &mut Rest, allowed: RangeInclusive<u64>) -> Result<u64> {
    let text = value(name, rest)?;
    text.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| {
        let (least, most, text) = (allowed.start(), allowed.end(), quoted(text));
        Error::input(format!("--{name} takes a number from {least} to {most}, not {text}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(arguments: &str) -> Vec<u64> {
        let arguments: Vec<_> = arguments.split_whitespace().map(String::from).collect();
        Options::parse(Mpi, &arguments).unwrap().unwrap().sizes()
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
