//! A user's own `--pattern`, as a repeating mask and literal laid over ours.

use std::fmt;
use std::str::FromStr;

use crate::simd::{LINE_BYTES, Lanes};

const MAX_HEX_BYTES: usize = 4096;
/// For each class of a mix: of every `.1` bytes, the first `.0` keep their data.
const MIX_CLASSES: [(usize, usize); 5] = [(1, 1), (1, 2), (2, 4), (4, 8), (32, 64)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum UserPattern {
    /// These bytes, in memory order, over and over.
    Hex(Vec<u8>),
    /// The percentage of 64-byte lines in each of [`MIX_CLASSES`].
    Mix([u8; 5]),
}

/// A word becomes `word & mask | literal`. Both tables repeat, line by line.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Stencil {
    pub masks: Vec<Lanes>,
    pub literals: Vec<Lanes>,
}

impl Stencil {
    pub(super) fn apply(&self, unit: u64, words: [u32; 4]) -> [u32; 4] {
        let line = (unit / 4 % self.masks.len() as u64) as usize;
        let lane = (unit % 4) as usize * 4;
        std::array::from_fn(|j| {
            words[j] & self.masks[line][lane + j] | self.literals[line][lane + j]
        })
    }
}

impl UserPattern {
    /// The stencil for a payload that starts at position `start`.
    pub(crate) fn stencil(&self, seed: u32, start: u64) -> Stencil {
        match self {
            Self::Hex(bytes) => {
                let phase = bytes.len() - (start % bytes.len() as u64) as usize;
                let period = bytes.len() >> bytes.len().trailing_zeros().min(LINE_BYTES.ilog2());
                let literal = |n| line(|i| bytes[(n * LINE_BYTES + i + phase) % bytes.len()]);
                Stencil {
                    masks: vec![[0; _]; period],
                    literals: (0..period).map(literal).collect(),
                }
            }
            Self::Mix(percentages) => {
                let mut masks = Vec::new();
                for (&share, (kept, of)) in percentages.iter().zip(MIX_CLASSES) {
                    let mask = line(|i| if i % of < kept { 0xFF } else { 0 });
                    masks.extend(std::iter::repeat_n(mask, share.into()));
                }
                fastrand::Rng::with_seed(seed.into()).shuffle(&mut masks);
                Stencil { literals: vec![[0; _]; masks.len()], masks }
            }
        }
    }

    /// What the diagnosis can no longer tell.
    pub(crate) fn weakness(&self) -> &'static str {
        match self {
            Self::Hex(_) => {
                "--pattern sends the same bytes every time, so stale, foreign and some misplaced \
                 data would pass; missing and flipped data is still found"
            }
            Self::Mix(_) => {
                "--pattern zeroes part of the payload: damage that writes zeros there would pass, \
                 and foreign data may be reported as unknown"
            }
        }
    }
}

fn line(byte: impl Fn(usize) -> u8) -> Lanes {
    std::array::from_fn(|lane| u32::from_le_bytes(std::array::from_fn(|i| byte(lane * 4 + i))))
}

impl FromStr for UserPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.strip_prefix("mix:") {
            Some(shares) => parse_mix(shares),
            None => parse_hex(text.strip_prefix("0x").unwrap_or(&text)),
        }
    }
}

fn parse_hex(text: &str) -> Result<UserPattern, String> {
    let digit = |c: char| {
        c.to_digit(16).ok_or(format!(
            "{c:?} is no hex digit; write bytes, such as deadbeef, or a mix, such as mix:50,0,0,0,50"
        ))
    };
    let digits = text.chars().filter(|c| !c.is_whitespace()).map(digit);
    let digits = digits.collect::<Result<Vec<_>, _>>()?;
    let (pairs, odd) = digits.as_chunks::<2>();
    if pairs.is_empty() || !odd.is_empty() {
        return Err(format!("a byte takes two hex digits, but there are {}", digits.len()));
    }
    if pairs.len() > MAX_HEX_BYTES {
        return Err(format!("{} bytes is over the limit of {MAX_HEX_BYTES}", pairs.len()));
    }
    Ok(UserPattern::Hex(pairs.iter().map(|[high, low]| (high * 16 + low) as u8).collect()))
}

fn parse_mix(text: &str) -> Result<UserPattern, String> {
    let mut shares = [0; 5];
    for (class, share) in text.split(',').enumerate() {
        let slot = shares.get_mut(class).ok_or("a mix has at most five percentages")?;
        let number = share.trim().trim_end_matches('%').parse();
        *slot = number.map_err(|_| format!("{share:?} is no percentage"))?;
    }
    match shares.iter().map(|&share| u32::from(share)).sum() {
        100 => Ok(UserPattern::Mix(shares)),
        total => Err(format!("the percentages add up to {total}, not 100")),
    }
}

impl fmt::Display for UserPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hex(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Mix(shares) => write!(f, "mix:{}", shares.map(|n| n.to_string()).join(",")),
        }
    }
}
