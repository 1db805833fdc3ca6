//! bandwidthTest's arguments: `NAME` or `NAME=VALUE`, in any case, after any number of dashes.

use std::collections::BTreeMap;

use crate::compat::warn;
use crate::error::{Error, Result};
use crate::text::quoted;

const SWITCHES: [&str; 6] = ["help", "csv", "htod", "dtoh", "dtod", "wc"];
const VALUED: [&str; 6] = ["device", "memory", "mode", "start", "end", "increment"];
const QUICK_BYTES: u64 = 32_000_000;
const MAX_SIZES: u64 = 1 << 14;
/// The step between the sizes below each limit. The last size is the first beyond the last limit.
const SHMOO_STEPS: [(u64, u64); 7] = [
    (20_000, 1_000),
    (50_000, 2_000),
    (100_000, 10_000),
    (1_000_000, 100_000),
    (16_000_000, 1_000_000),
    (32_000_000, 2_000_000),
    (64_000_001, 4_000_000),
];

pub(super) const HELP: &str = "\
busmark in place of bandwidthTest

Usage: bandwidthTest [OPTION]...

  --htod, --dtoh, --dtod     The directions to measure [default: all three]
  --device=N|all             The GPU, or the sum over all GPUs, one after another [default: 0]
  --memory=pinned|pageable   The kind of host memory [default: pinned]
  --wc                       Make pinned memory write-combined
  --mode=quick|range|shmoo   One size, a range of your own, or 1 kB to 68 MB [default: quick]
  --start=BYTES --end=BYTES --increment=BYTES
                             The range
  --csv                      One comma-separated line for each result
";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    ToDevice,
    ToHost,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Quick,
    Range,
    Shmoo,
}

pub(super) struct Options {
    pub csv: bool,
    /// `None` is all of them.
    pub device: Option<u32>,
    pub pageable: bool,
    pub write_combined: bool,
    pub mode: Mode,
    pub sizes: Vec<u64>,
    pub directions: Vec<Direction>,
}

impl Options {
    /// `None` if they ask for the help.
    pub(super) fn parse(arguments: &[String]) -> Result<Option<Self>> {
        let given = Given(arguments.iter().map(|one| split(one)).collect::<Result<_>>()?);
        if given.has("help") {
            return Ok(None);
        }
        let modes = [("quick", Mode::Quick), ("range", Mode::Range), ("shmoo", Mode::Shmoo)];
        let mode = given.choice("mode", &modes)?;
        let all = [
            ("htod", Direction::ToDevice),
            ("dtoh", Direction::ToHost),
            ("dtod", Direction::Local),
        ];
        let none_named = !all.iter().any(|(name, _)| given.has(name));
        let directions = all.into_iter().filter(|(name, _)| none_named || given.has(name));
        let options = Self {
            csv: given.has("csv"),
            device: given.device()?,
            pageable: given.choice("memory", &[("pinned", false), ("pageable", true)])?,
            write_combined: given.has("wc"),
            mode,
            sizes: given.sizes(mode)?,
            directions: directions.map(|(_, direction)| direction).collect(),
        };
        if options.write_combined && options.pageable {
            warn("--wc has no effect on pageable memory");
        }
        Ok(Some(options))
    }
}

fn split(argument: &str) -> Result<(String, &str)> {
    let bare = argument.trim_start_matches('-');
    let (name, value) = bare.split_once('=').map_or((bare, None), |(name, it)| (name, Some(it)));
    let name = name.to_ascii_lowercase();
    let problem = match (SWITCHES.contains(&&*name), VALUED.contains(&&*name), value) {
        (true, _, None) | (_, true, Some(_)) => return Ok((name, value.unwrap_or_default())),
        (true, _, Some(_)) => format!("--{name} takes no value"),
        (_, true, None) => format!("--{name} needs a value, as in --{name}=VALUE"),
        _ if name == "cputiming" => {
            "--cputiming is not supported: copies of pinned memory are timed by the GPU".into()
        }
        _ => format!("no option {}; --help shows them", quoted(argument)),
    };
    Err(Error::input(problem))
}

/// The last value of each option.
struct Given<'a>(BTreeMap<String, &'a str>);

impl Given<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn refuse(&self, name: &str, wanted: &str) -> Error {
        Error::input(format!("--{name} takes {wanted}, not {}", quoted(self.0[name])))
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.0.get(name).unwrap_or(&choices[0].0);
        choices.iter().find(|choice| choice.0 == *word).map(|choice| choice.1).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            self.refuse(name, &words.join(" or "))
        })
    }

    fn device(&self) -> Result<Option<u32>> {
        match *self.0.get("device").unwrap_or(&"0") {
            "all" => Ok(None),
            n => n.parse().map(Some).map_err(|_| self.refuse("device", "a GPU's number or all")),
        }
    }

    fn bytes(&self, name: &str) -> Result<u64> {
        let missing = || Error::input(format!("--mode=range needs --{name}=BYTES"));
        let bytes = self.0.get(name).ok_or_else(missing)?.parse().ok().filter(|&bytes| bytes > 0);
        bytes.ok_or_else(|| self.refuse(name, "a number of bytes above zero"))
    }

    fn sizes(&self, mode: Mode) -> Result<Vec<u64>> {
        let range = ["start", "end", "increment"];
        for name in range.into_iter().filter(|name| mode != Mode::Range && self.has(name)) {
            warn(&format!("--{name} has no effect without --mode=range"));
        }
        match mode {
            Mode::Quick => Ok(vec![QUICK_BYTES]),
            Mode::Shmoo => Ok(std::iter::successors(next_in_shmoo(&0), next_in_shmoo).collect()),
            Mode::Range => {
                let [start, end, increment] = range.map(|name| self.bytes(name));
                let (start, end, increment) = (start?, end?, increment?);
                let beyond = || Error::input(format!("--start={start} is beyond --end={end}"));
                let steps = end.checked_sub(start).ok_or_else(beyond)? / increment;
                if steps >= MAX_SIZES {
                    return Err(Error::input(format!(
                        "the range is over the limit of {MAX_SIZES} sizes; raise --increment"
                    )));
                }
                Ok((0..=steps).map(|step| start + step * increment).collect())
            }
        }
    }
}

fn next_in_shmoo(bytes: &u64) -> Option<u64> {
    SHMOO_STEPS.iter().find(|(limit, _)| bytes < limit).map(|(_, step)| bytes + step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shmoo_has_81_sizes_and_ends_one_step_past_64_mb() {
        let sizes = Options::parse(&["mode=shmoo".into()]).unwrap().unwrap().sizes;
        assert_eq!((sizes.len(), sizes[0], sizes[80]), (81, 1000, 68_000_000));
        assert_eq!(sizes[19..21], [20_000, 22_000]);
    }
}
