//! NetPIPE's lines on the screen and in `np.out`.

use std::fs::File;
use std::io::Write;

use super::options::{Options, Release};
use crate::compat::mean;
use crate::console::{print, tell};
use crate::error::{Error, Result};
use crate::plan::pipe::Mode;
use crate::ranks::Ranks;

/// The latency is the mean time of this many of the smallest sizes.
const LATENCY_SIZES: usize = 10;

/// One size's result.
pub(super) struct Point {
    pub bytes: u64,
    /// Messages in a trial.
    pub repeats: u64,
    /// Pairs of ranks, or ranks that copy by themselves.
    pub streams: u64,
    /// The time of one message in each trial. Damaged data leaves none.
    pub seconds: Vec<f64>,
    pub failures: u64,
}

pub(super) struct Screen<'a> {
    options: &'a Options,
    /// Only one rank has it, and prints.
    file: Option<File>,
    /// Each size's mean time and rate in Gb/s.
    shown: Vec<(f64, f64)>,
    /// Held back, since the other ranks would go on without this one.
    written: Result<()>,
}

impl<'a> Screen<'a> {
    /// All ranks call this together.
    pub(super) fn open(options: &'a Options, ranks: &Ranks, reports: bool) -> Result<Self> {
        let path = options.file.display();
        let file = reports.then(|| File::create(&options.file)).transpose();
        let file = file.map_err(|error| Error::input(format!("cannot write {path}: {error}")));
        let mut screen =
            Self { options, file: ranks.agree(file)?, shown: Vec::new(), written: Ok(()) };
        let mut text = String::new();
        if options.hostnames {
            let members = ranks.members().iter().enumerate();
            text.extend(
                members.map(|(rank, one)| format!("Proc {rank} is on host {}\n", one.host)),
            );
            text += "\n";
        }
        if options.release == Release::Three {
            screen.write(&(text + "Now starting the main loop\n"), "");
            return Ok(screen);
        }
        text += &format!(
            "\n      Clock resolution ~ {}      Clock accuracy ~ {}\n\n\
             Start testing with {} trials for each message size\n",
            time(clock_resolution()),
            time(ranks.members()[0].listing(0).clock_resolution_seconds),
            options.trials
        );
        screen.write(&text, "");
        Ok(screen)
    }

    pub(super) fn add(&mut self, point: &Point) {
        let Point { repeats, failures, seconds, .. } = point;
        let bytes = point.bytes * if self.options.plan.mode == Mode::Bidir { 2 } else { 1 };
        let gbps = |time| 8.0 * crate::stats::gb_per_s(bytes * point.streams, time).unwrap_or(0.0);
        let average = mean(seconds);
        self.shown.push((average, gbps(average)));
        if self.options.release == Release::Three {
            return self.add_as_netpipe_3(point, bytes);
        }
        let mut line =
            format!("{:3}: {} {repeats:9} times -->  ", self.shown.len(), size(point.bytes));
        let row = if self.options.integrity {
            line += &format!(" {failures:8} failures");
            format!("{bytes:9} bytes {repeats:6} times {failures:8} failures")
        } else {
            line += &format!("{}  in  {}", rate(gbps(average)), time(average));
            if *failures > 0 {
                line += &format!("   {failures} failures");
            }
            let [lowest, highest] = [f64::max, f64::min]
                .map(|pick| gbps(seconds.iter().copied().reduce(pick).unwrap_or(0.0)));
            format!(
                "{bytes:9} {:9.3} {lowest:9.3} {highest:9.3} {:7.2}",
                gbps(average),
                average * 1e6
            )
        };
        self.write(&(line + "\n"), &(row + "\n"));
    }

    /// It shows the best trial, in units of 2^20 bits. Its file has no line for a failed check.
    fn add_as_netpipe_3(&mut self, point: &Point, bytes: u64) {
        let Point { repeats, failures, .. } = point;
        let best = point.seconds.iter().copied().reduce(f64::min).unwrap_or(0.0);
        let rate = crate::stats::gb_per_s(bytes * point.streams, best).unwrap_or(0.0);
        let mbps = rate * 8e9 / f64::from(1 << 20);
        let (result, row) = match (self.options.integrity, failures) {
            (true, 0) => ("Integrity check passed".into(), format!("{bytes:8} {repeats}\n")),
            (true, _) => (format!("Integrity check failed: {failures} damaged"), String::new()),
            (false, _) => (
                format!("{mbps:8.2} Mbps in {:10.2} usec", best * 1e6),
                format!("{bytes:8} {mbps:.6} {best:12.8}\n"),
            ),
        };
        let (number, size) = (self.shown.len() - 1, point.bytes);
        self.write(&format!("{number:3}: {size:7} bytes {repeats:6} times -->  {result}\n"), &row);
    }

    /// `completed` tells whether every size was run.
    pub(super) fn close(mut self, completed: bool) -> Result<()> {
        let intact = self.shown.iter().copied().filter(|&(seconds, _)| seconds > 0.0);
        let (mut times, mut rates): (Vec<_>, Vec<_>) = intact.unzip();
        times.truncate(LATENCY_SIZES);
        rates.sort_by(|a, b| b.total_cmp(a));
        rates.truncate(if self.options.plan.perturb > 0 { 10 } else { 5 });
        let (top, latency) = (rate(mean(&rates)), time(mean(&times)));
        if completed && self.options.release == Release::Five {
            let text = format!(
                "\nCompleted with        max bandwidth  {top}      {latency} latency\n\n\n"
            );
            self.write(&text, "");
        }
        self.written
    }

    fn write(&mut self, screen: &str, table: &str) {
        let Some(file) = self.file.as_mut().filter(|_| self.written.is_ok()) else { return };
        let failed =
            |error| Error::failed(format!("cannot write {}: {error}", self.options.file.display()));
        let shown = match self.options.release {
            Release::Three => {
                tell(screen);
                Ok(())
            }
            Release::Five => print(screen),
        };
        self.written = shown.and(file.write_all(table.as_bytes()).map_err(failed));
    }
}

/// `value` in the largest of these units, each a thousand times the one before, that it reaches.
fn scaled(value: f64, units: &[&str]) -> String {
    let steps = (1..units.len()).take_while(|&step| value >= 1e3f64.powi(step as i32)).count();
    format!("{:7.3} {}", value / 1e3f64.powi(steps as i32), units[steps])
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes:7}  B"),
        _ => scaled(bytes as f64 / 1e3, &["KB", "MB", "GB", "TB"]),
    }
}

fn rate(gbps: f64) -> String {
    scaled(gbps * 1e9, &[" bps", "Kbps", "Mbps", "Gbps", "Tbps"])
}

fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, &["nsecs", "usecs", "msecs", " secs"])
}

fn clock_resolution() -> f64 {
    let step = rustix::time::clock_getres(rustix::time::ClockId::Monotonic);
    step.tv_sec as f64 + step.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_decimal_and_keep_their_width() {
        assert_eq!([96, 1024, 8_388_611].map(size), ["     96  B", "  1.024 KB", "  8.389 MB"]);
        assert_eq!(
            [0.0, 0.5748, 28.529].map(rate),
            ["  0.000  bps", "574.800 Mbps", " 28.529 Gbps"]
        );
        assert_eq!(
            [5e-7, 110.265e-6, 2.0].map(time),
            ["500.000 nsecs", "110.265 usecs", "  2.000  secs"]
        );
    }
}
