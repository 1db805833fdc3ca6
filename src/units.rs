//! Sizes and durations as people write and read them.

use std::str::FromStr;
use std::time::Duration;

use crate::text::{is_minus, is_space, quoted};

const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The bytes that a suffix such as `k`, `MB` or `GiB` stands for.
pub(crate) fn size_suffix(suffix: &str) -> Option<u64> {
    let power = match suffix.strip_suffix(['b', 'B']).unwrap_or(suffix).as_bytes() {
        [] => 0,
        [prefix] | [prefix, b'i' | b'I'] => {
            1 + b"kmgt".iter().position(|known| known.eq_ignore_ascii_case(prefix))?
        }
        _ => return None,
    };
    Some(1 << (10 * power))
}

/// Reads `4096`, `64MB`, `1.5G` or `64 MiB`. Suffixes are binary, and part of a byte is dropped.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim_matches(is_space);
    if text.starts_with(is_minus) {
        return Err(format!("{} is negative, and a size cannot be", quoted(text)));
    }
    let malformed = || format!("{} is not a size such as 4096, 64M or 1.5GiB", quoted(text));
    let number_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return Err(malformed());
    }
    let suffix = suffix.trim_start_matches(is_space);
    let is_bytes = ["byte", "bytes"].iter().any(|word| suffix.eq_ignore_ascii_case(word));
    let unit = size_suffix(if is_bytes { "" } else { suffix }).ok_or_else(malformed)?;

    // Long multiplication from the last digit is exact however many digits there are.
    let value = |digit: u8| u64::from(digit - b'0');
    let part = fraction.bytes().rev().fold(0, |carry, digit| (value(digit) * unit + carry) / 10);
    // `4.096` may have a thousands separator, and to some callers a size of 0 means the default.
    let is_lost = part == 0 && whole.bytes().all(|digit| digit == b'0');
    if (unit == 1 && !matches!(fraction, "" | "0")) || (is_lost && fraction.contains(|c| c != '0'))
    {
        return Err(format!("{} is no whole number of bytes", quoted(text)));
    }
    whole
        .bytes()
        .try_fold(0_u64, |sum, digit| sum.checked_mul(10)?.checked_add(value(digit)))
        .and_then(|whole| whole.checked_mul(unit)?.checked_add(part))
        .ok_or_else(|| format!("{} is too large: a size must be below 2^64 bytes", quoted(text)))
}

/// One size, or the sizes from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeRange {
    pub first: u64,
    pub last: u64,
}

impl SizeRange {
    pub(crate) fn only(bytes: u64) -> Self {
        Self { first: bytes, last: bytes }
    }

    /// `first`, twice that and so on, always ending with `last`.
    pub(crate) fn doublings(&self) -> Vec<u64> {
        std::iter::successors(Some(self.first.max(1)), |size| size.checked_mul(2))
            .take_while(|&size| size < self.last)
            .chain([self.last])
            .collect()
    }
}

impl FromStr for SizeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ends = ["…", "...", ".."].iter().find_map(|dots| text.split_once(dots));
        if ends.is_some_and(|(first, last)| first.is_empty() || last.is_empty()) {
            return Err(format!("{} lacks an end: write a range as 1K..1G", quoted(text)));
        }
        let (first, last) = ends.unwrap_or((text, text));
        let (first, last) = (parse_size(first)?, parse_size(last)?);
        if first == 0 || last == 0 {
            return Err("a size must be at least 1 byte".into());
        }
        if first > last {
            return Err(format!("{} runs backwards: put the smaller size first", quoted(text)));
        }
        Ok(Self { first, last })
    }
}

fn nanos_of_unit(unit: &str) -> Option<f64> {
    Some(match unit.to_lowercase().as_str() {
        "ns" | "nsec" | "nanosecond" | "nanoseconds" => 1.0,
        // The micro sign and the Greek letter look the same.
        "us" | "\u{b5}s" | "\u{3bc}s" | "usec" | "microsecond" | "microseconds" => 1e3,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1e6,
        "s" | "sec" | "secs" | "second" | "seconds" => 1e9,
        "m" | "min" | "mins" | "minute" | "minutes" => 60e9,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600e9,
        "d" | "day" | "days" => 86_400e9,
        _ => return None,
    })
}

/// Reads `1.2ms` or `1h 30m`. The units must fall, so that a mistyped one is not added silently.
fn nanos_with_units(mut text: &str) -> Option<f64> {
    let (mut nanos, mut next_unit) = (0.0, 0.0);
    while !text.is_empty() {
        let before_unit = text.trim_end_matches(char::is_alphabetic);
        let unit = nanos_of_unit(&text[before_unit.len()..]).filter(|&unit| unit > next_unit)?;
        let before_unit = before_unit.trim_end_matches(is_space);
        let earlier =
            before_unit.trim_end_matches(|c: char| c.is_ascii_digit() || ".eE+-".contains(c));
        // The `e` may be the end of `minute`.
        let number = before_unit[earlier.len()..].trim_start_matches(['e', 'E']);
        text = before_unit[..before_unit.len() - number.len()].trim_end_matches(is_space);
        let is_alone = text.is_empty() && next_unit == 0.0;
        nanos += unit * number.parse::<f64>().ok().filter(|&number| is_alone || number >= 0.0)?;
        next_unit = unit;
    }
    Some(nanos)
}

/// Reads Slurm's `minutes:seconds`, `hours:minutes:seconds` and `days-hours:minutes[:seconds]`.
fn nanos_of_clock(text: &str) -> Option<f64> {
    let number = |text: &str| text.parse::<u32>().ok().map(f64::from);
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<_> = clock.split(':').map(number).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match (days, &parts[..]) {
        _ if parts[1..].iter().any(|&part| part >= 60.0) => return None,
        (_, &[hours, minutes, seconds]) => [hours, minutes, seconds],
        (Some(_), &[hours, minutes]) => [hours, minutes, 0.0],
        (None, &[minutes, seconds]) => [0.0, minutes, seconds],
        _ => return None,
    };
    Some(
        1e9 * (((days.map_or(Some(0.0), number)? * 24.0 + hours) * 60.0 + minutes) * 60.0
            + seconds),
    )
}

/// Reads `30` or `0.5` as seconds, numbers with units such as `1.2ms` or `1h30m`, or `01:00:00`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim_matches(is_space);
    let malformed =
        || format!("{} is not a duration such as 30, 1.2ms, 1h30m or 01:30:00", quoted(text));
    let plain = text.replace(is_minus, "-");
    let bare = plain.parse::<f64>().ok().map(|seconds| 1e9 * seconds);
    let nanos = bare.or_else(|| nanos_of_clock(&plain)).or_else(|| nanos_with_units(&plain));
    let nanos = nanos.filter(|_| !text.is_empty()).ok_or_else(malformed)?.round();
    if nanos.is_nan() {
        Err(malformed())
    } else if nanos < 1.0 {
        Err(format!("{} is too short: a duration must be at least 1 ns", quoted(text)))
    } else if nanos > LONGEST_DURATION.as_nanos() as f64 {
        Err(format!("{} is too long: a duration must be at most a year", quoted(text)))
    } else {
        Ok(Duration::from_nanos(nanos as u64))
    }
}

/// The exact size, in the largest unit that divides it.
pub(crate) fn format_size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    let power = power.min(SIZE_UNITS.len() - 1);
    format!("{} {}", bytes >> (10 * power), SIZE_UNITS[power])
}

/// The exact size as one word, for a command line.
pub(crate) fn compact_size(bytes: u64) -> String {
    format_size(bytes).replace(' ', "")
}

/// The size to a tenth of its unit, such as `78.6 GiB`.
pub(crate) fn approximate_size(bytes: u64) -> String {
    let power = (bytes.checked_ilog2().unwrap_or(0) as usize / 10).min(SIZE_UNITS.len() - 1);
    if power == 0 {
        return format_size(bytes);
    }
    format!("{:.1} {}", bytes as f64 / (1_u64 << (10 * power)) as f64, SIZE_UNITS[power])
}

/// Three or four significant digits, such as `1.20 ms` or `812.5 µs`.
pub(crate) fn format_seconds(seconds: f64) -> String {
    // The bounds lie just below 1000 and 100, since rounding may add a digit.
    let (value, unit) = [(1e9, "ns"), (1e6, "µs"), (1e3, "ms")]
        .into_iter()
        .map(|(scale, unit)| (seconds * scale, unit))
        .find(|(value, _)| value.abs() < 999.95)
        .unwrap_or((seconds, "s"));
    let decimals = match value.abs() {
        ..99.995 => 2,
        99.995..999.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

/// A time as a report's options hold it.
pub(crate) fn time_option(time: Duration) -> String {
    format!("{}s", time.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_binary_and_exact() {
        for (text, bytes) in [
            ("0", 0),
            ("1048576", 1 << 20),
            ("100B", 100),
            ("4096 bytes", 4096),
            ("4096.0", 4096),
            ("4k", 4096),
            ("64MB", 64 << 20),
            (" 64 MiB ", 64 << 20),
            ("64\u{a0}mib", 64 << 20),
            ("1.5G", 3 << 29),
            (".5K", 512),
            ("1T", 1 << 40),
            ("0.1K", 102),
            ("0.99999999999999999999999999999G", (1 << 30) - 1),
            ("9007199254740993", (1 << 53) + 1),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn bad_sizes_say_what_is_wrong() {
        for text in ["", ".", "M", "1.2.3", "64X", "1 2", "1,5G", "0x10", "1e9", "4KK"] {
            assert!(parse_size(text).unwrap_err().contains("is not a size"), "{text}");
        }
        for text in ["18446744073709551616", "16777216T"] {
            assert!(parse_size(text).unwrap_err().contains("too large"), "{text}");
        }
        for text in ["4.096", "64.000", "0.5", "1.5B", "0.0001K"] {
            assert!(parse_size(text).unwrap_err().contains("no whole number"), "{text}");
        }
        for text in ["-1", "\u{2212}4K"] {
            assert!(parse_size(text).unwrap_err().contains("negative"), "{text}");
        }
    }

    #[test]
    fn ranges_double_up_to_their_end() {
        let sizes = |text: &str| text.parse::<SizeRange>().map(|range| range.doublings());
        assert_eq!(sizes("64M"), Ok(vec![64 << 20]));
        assert_eq!(sizes("1K..4K"), Ok(vec![1024, 2048, 4096]));
        assert_eq!(sizes("3 … 13"), Ok(vec![3, 6, 12, 13]));
        assert_eq!(sizes("1...2"), Ok(vec![1, 2]));
        assert_eq!(sizes("1..18446744073709551615").unwrap().len(), 65);
        assert!(sizes("0").unwrap_err().contains("at least 1 byte"));
        assert!(sizes("1G..1K").unwrap_err().contains("backwards"));
        assert!(sizes("1K..").unwrap_err().contains("lacks an end"));
    }

    #[test]
    fn durations_take_units_and_default_to_seconds() {
        for (text, nanos) in [
            ("30", 30_000_000_000),
            ("0.5", 500_000_000),
            ("1e-3", 1_000_000),
            ("1.2ms", 1_200_000),
            ("800us", 800_000),
            ("800 µs", 800_000),
            ("5ns", 5),
            ("3S", 3_000_000_000),
            ("20m", 1_200_000_000_000),
            ("20min", 1_200_000_000_000),
            ("1h", 3_600_000_000_000),
            ("1e3ms", 1_000_000_000),
            ("1h30m", 5_400_000_000_000),
            ("1 minute 5 seconds", 65_000_000_000),
            ("1minute5s", 65_000_000_000),
            ("2hours", 7_200_000_000_000),
            ("1d", 86_400_000_000_000),
            ("01:00:00", 3_600_000_000_000),
            ("1:30", 90_000_000_000),
            ("1-02:00", 93_600_000_000_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
        for text in
            ["1h30", "30m1h", "1m1m", "1h-30m", "h", "1:60", "1:2:3:4", ":", "-1:00", "366d"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        for text in ["", "0", "-1", "0.1ns", "NaN", "nan s", "inf", "inf s", "1e400", "9999h", "3x"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_and_times_print_in_their_natural_unit() {
        let exact = [0, 393_219, 1536 << 10, 64 << 20, 1 << 30, 1 << 50].map(format_size);
        assert_eq!(exact, ["0 B", "393219 B", "1536 KiB", "64 MiB", "1 GiB", "1024 TiB"]);
        let rough = [0, 1000, 1536, 84_396_107_366].map(approximate_size);
        assert_eq!(rough, ["0 B", "1000 B", "1.5 KiB", "78.6 GiB"]);
        let times = [5e-9, 812.5e-6, 999.99e-6, 12.34e-3, 3.0, 3600.0].map(format_seconds);
        assert_eq!(times, ["5.00 ns", "812.5 µs", "1.00 ms", "12.34 ms", "3.00 s", "3600 s"]);
    }

    proptest! {
        #[test]
        fn a_printed_size_reads_back(number: u64, shift in 0..64) {
            prop_assert_eq!(parse_size(&format_size(number << shift)), Ok(number << shift));
        }

        #[test]
        fn whatever_is_accepted_is_in_range(text in "[-0-9.…eEkKmMsiBµ \u{a0}]{0,12}|.*") {
            if let Ok(range) = text.parse::<SizeRange>() {
                prop_assert!(0 < range.first && range.first <= range.last);
            }
            if let Ok(duration) = parse_duration(&text) {
                prop_assert!(!duration.is_zero() && duration <= LONGEST_DURATION);
            }
        }
    }
}
