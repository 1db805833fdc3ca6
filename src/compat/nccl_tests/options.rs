//! The flags and the variables of nccl-tests.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

use crate::error::{Error, Result};
use crate::integrity::operands::{ElementType, Reduction};
use crate::plan::collective::{Grouping, MAX_BYTES};
use crate::session::MAX_ITERATIONS;
use crate::text::quoted;

pub(super) const MAX_ROWS: usize = 1 << 16;
/// By [`ElementType`], and by [`Reduction`].
pub(super) const TYPES: [&str; 10] =
    ["int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16"];
pub(super) const OPERATIONS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];

/// Declares the flags that are honoured only at their default.
macro_rules! only_at_default {
    ($($short:literal $name:ident = $default:literal,)*) => {
        #[derive(clap::Args)]
        #[command(rename_all = "snake_case")]
        struct OnlyAtDefault {
            $(#[arg(short = $short, long, hide = true, default_value = $default)] $name: String,)*
        }

        impl OnlyAtDefault {
            fn changed(&self) -> Option<String> {
                [$((self.$name != $default).then(|| format!("-{} (--{})", $short, stringify!($name))),)*].into_iter().flatten().next()
            }
        }
    };
}

only_at_default! {
    'm' agg_iters = "1",
    'z' blocking = "0",
    'G' cudagraph = "0",
    'R' local_register = "0",
    'I' per_iter_timing = "0",
    'K' per_iter_skip = "0",
    'C' report_cputime = "0",
    'S' report_timestamps = "0",
    'M' memory = "0",
    'y' stream_null = "0",
    'u' unalign = "0",
    'x' cta_policy = "0",
    'D' device_implementation = "0",
    'V' device_cta_count = "16",
}

/// Times a collective as nccl-tests 2.19 does, and checks every call
#[derive(Parser)]
#[command(rename_all = "snake_case", args_override_self = true)]
pub(super) struct Options {
    /// Multiplies the GPUs of a process. One thread drives them all
    #[arg(short = 't', long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub nthreads: u32,
    /// The GPUs of a process
    #[arg(short = 'g', long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub ngpus: u32,
    /// The first size
    #[arg(short = 'b', long, default_value = "32M", value_parser = parse_size)]
    pub minbytes: u64,
    /// The largest size
    #[arg(short = 'e', long, default_value = "32M", value_parser = parse_size)]
    pub maxbytes: u64,
    /// What is added from size to size
    #[arg(short = 'i', long, default_value = "1M", value_parser = parse_size)]
    pub stepbytes: u64,
    /// The factor from size to size, if it is over 1
    #[arg(short = 'f', long, default_value_t = 1)]
    pub stepfactor: u64,
    /// Timed calls
    #[arg(short = 'n', long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    pub iters: u64,
    /// Untimed calls before them
    #[arg(short = 'w', long, default_value_t = 1, value_parser = value_parser!(u64).range(..=MAX_ITERATIONS))]
    pub warmup_iters: u64,
    /// How often all sizes are run
    #[arg(short = 'N', long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    pub run_cycles: u32,
    /// Every call is checked, whatever this says
    #[arg(short = 'c', long, default_value_t = 1)]
    pub check: u32,
    /// sum, prod, max, min, avg or all
    #[arg(short = 'o', long, default_value = "sum")]
    op: String,
    /// int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16 or all
    #[arg(short = 'd', long, default_value = "float")]
    datatype: String,
    /// The root's rank
    #[arg(short = 'r', long, default_value_t = 0)]
    pub root: u32,
    /// The time is that of rank 0 (0), the mean (1), the least (2) or the most (3)
    #[arg(short = 'a', long, default_value_t = 1, value_parser = value_parser!(u8).range(..=3))]
    pub average: u8,
    /// Give up after this many seconds without progress [default: 30]
    #[arg(short = 'T', long)]
    timeout: Option<u32>,
    /// Has no effect
    #[arg(short = 'p', long, default_value_t = 0)]
    pub parallel_init: u32,
    /// Write the JSON of nccl-tests to this file. One that exists is kept, and the new one is numbered
    #[arg(short = 'J', long)]
    pub output_file: Option<PathBuf>,
    /// The format of rccl-tests' file
    #[arg(short = 'Z', long, value_parser = ["json"], requires = "rccl_output_file")]
    rccl_output_format: Option<String>,
    // ROCm's cvs looks for the whole flag in the binary.
    /// Write the format of -Z to this file (--rccl_output_file)
    #[arg(short = 'X', long, requires = "rccl_output_format")]
    pub rccl_output_file: Option<PathBuf>,
    #[command(flatten)]
    rest: OnlyAtDefault,
}

/// A fraction is allowed, and K, M and G are binary.
fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.to_lowercase();
    let number = lower.trim_end_matches(['k', 'm', 'g', 'b']);
    let shift =
        lower[number.len()..].chars().next().and_then(|unit| "bkmg".find(unit)).unwrap_or(0);
    let bytes = number.parse::<f64>().map(|number| number * (1u64 << (10 * shift)) as f64);
    let bytes = bytes.ok().filter(|bytes| (0.0..=MAX_BYTES as f64).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or("give a size of up to 1024G, such as 8, 64K or 1.5G".into())
}

fn chosen<T: ValueEnum>(flag: &str, word: &str, names: &[&str]) -> Result<Vec<T>> {
    let all =
        T::value_variants().iter().zip(names).filter(|(_, name)| [name, "all"].contains(&word));
    let found: Vec<_> = all.map(|(value, _)| value.clone()).collect();
    let unknown = || {
        Error::input(format!(
            "{flag} {} is not supported; give {} or all",
            quoted(word),
            names.join(", ")
        ))
    };
    Some(found).filter(|found| !found.is_empty()).ok_or_else(unknown)
}

pub(super) fn variable<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.trim().parse().map_err(|_| Error::input(format!("{name} cannot be {}", quoted(&text))))
    };
    std::env::var(name).ok().filter(|text| !text.is_empty()).map(parse).transpose()
}

impl Options {
    pub(super) fn refuse_unsupported(&self) -> Result<()> {
        self.rest
            .changed()
            .map_or(Ok(()), |flag| Err(Error::input(format!("{flag} is not supported"))))
    }

    pub(super) fn types(&self) -> Result<Vec<ElementType>> {
        chosen("-d", &self.datatype, &TYPES)
    }

    pub(super) fn reductions(&self) -> Result<Vec<Reduction>> {
        chosen("-o", &self.op, &OPERATIONS)
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.timeout
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()))
    }

    pub(super) fn sizes(&self) -> Result<Vec<u64>> {
        let next = |&size: &u64| {
            if self.stepfactor > 1 {
                size.checked_mul(self.stepfactor)
            } else {
                size.checked_add(self.stepbytes)
            }
        };
        let sizes = std::iter::successors(Some(self.minbytes), next)
            .take_while(|&size| size <= self.maxbytes);
        match Vec::from_iter(sizes.take(MAX_ROWS + 1)) {
            sizes if sizes.is_empty() => Err(Error::input("-b is larger than -e")),
            sizes if sizes.len() > MAX_ROWS => {
                Err(Error::input(format!("-b, -e, -i and -f make over {MAX_ROWS} sizes")))
            }
            sizes => Ok(sizes),
        }
    }

    pub(super) fn grouping(&self) -> Result<Option<Grouping>> {
        let mask = variable::<String>("NCCL_TESTS_SPLIT_MASK")?
            .map(|mask| format!("and 0x{}", mask.trim_start_matches("0x")));
        let Some(rule) = mask.or(variable("NCCL_TESTS_SPLIT")?) else { return Ok(None) };
        let (operator, number) =
            rule.split_at(rule.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let signs = [("&", "and"), ("|", "or"), ("%", "mod"), ("/", "div")];
        let operator = signs
            .iter()
            .find(|(sign, _)| *sign == operator.trim())
            .map_or(operator.trim(), |(_, word)| word);
        let grouping = format!("{operator}:{number}").parse().map_err(|_| {
            Error::input(format!(
                "NCCL_TESTS_SPLIT cannot be {}; give AND, OR, MOD or DIV, and a number",
                quoted(&rule)
            ))
        });
        grouping.map(Some)
    }
}
