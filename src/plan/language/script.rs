//! A whole file or command line, and the tests it makes.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use super::inventory::Inventory;
use super::parse_error::{ParseError, Parsed, visible};
use super::spelling::{plain, without_comment};
use super::syntax::{Entry, Work, shape_of};
use super::wildcards::for_each_route;
use super::{MAX_FILE_BYTES, MAX_LINE_BYTES, MAX_PLAN_TRANSFERS, MAX_TEST_TRANSFERS, forms};
use crate::error::{Error, Result};
use crate::flag::SIZE;
use crate::input::too_large;
use crate::plan::{Pong, RankTest, Route, Test, Transfer, Tuning, validate};
use crate::text::{is_space, printable, quoted, with_line_feeds};
use crate::units::{approximate_size, format_size};

const MAX_REPORTED_MISTAKES: usize = 5;
/// What the plan and the report of a dry run take, at least.
const BYTES_PER_TEST: u64 = 512;
const BYTES_PER_TRANSFER: u64 = 1024;
/// A shorter text is planned in no time.
const LONG_TEXT_BYTES: usize = 256 << 10;
const EXAMPLE: &str = "'C0->D0->G0'";

/// Text that is known to be well formed and to hold a test.
///
/// It keeps the text and parses it again to expand it: the entries of a large file would take
/// thirty times the room, before it is known whether the plan is within its limits.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    /// `None` for the command line.
    file_name: Option<String>,
    text: String,
    /// The least memory for the tests that run once, and for those that run at each size.
    least_bytes: [u64; 2],
    /// For a long text: the same with all lines blank but the first of each shape.
    sample: Option<Box<Self>>,
}

/// A line that is neither blank nor a comment.
struct Line<'a> {
    number: usize,
    text: &'a str,
    /// The blank lines and comments since the last such line.
    preamble: &'a str,
}

impl Script {
    /// All the words together are one test.
    pub(crate) fn from_arguments(arguments: &[String]) -> Result<Self> {
        if let Some(stump) = arguments.iter().find(|word| word.ends_with('-')) {
            return Err(Error::input(format!(
                "{} is what a shell leaves of a transfer without quotes: it takes each '>' to \
                 mean a file to write, and may have made such files here\n  \
                 help: quote each transfer, as in {EXAMPLE}",
                quoted(stump)
            )));
        }
        // A comment ends with its argument, or it would hide the transfers after it.
        let words: Vec<_> =
            arguments.iter().flat_map(|word| word.lines()).map(without_comment).collect();
        Self::checked(None, words.join(" "))
    }

    /// Each line is a test. `name` is how messages call the file.
    pub(crate) fn from_text(name: &str, text: &str) -> Result<Self> {
        let name = printable(name);
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large(&name, MAX_FILE_BYTES));
        }
        Self::checked(Some(name), with_line_feeds(text.into()))
    }

    /// Whether any transfer takes its size from the `sizes` given to [`Self::expand`].
    pub(crate) fn uses_default_size(&self) -> bool {
        self.least_bytes[1] > 0
    }

    /// A short script that uses the same devices in the same ways, if this one is long.
    pub(crate) fn sample(&self) -> Option<&Self> {
        self.sample.as_deref()
    }

    /// Refuses, before anything is built, tests that are too many to keep in `free_bytes`.
    pub(crate) fn check_can_be_held(&self, sizes: &[u64], free_bytes: u64) -> Result<()> {
        let [once, at_each_size] = self.least_bytes;
        let needed = once + at_each_size * sizes.len() as u64;
        if needed <= free_bytes {
            return Ok(());
        }
        let [needed, free] = [needed, free_bytes].map(approximate_size);
        Err(Error::input(format!(
            "so many transfers need {needed} of memory for their plan and report alone, where \
             {free} is free; split the tests over several runs"
        )))
    }

    /// One test for each line and size. A line whose transfers have their own sizes runs once.
    pub(crate) fn expand(
        &self,
        inventory: &Inventory,
        sizes: &[u64],
        tuning: Tuning,
    ) -> Result<Vec<Test>> {
        self.expand_with(inventory, sizes, |mut test, entries, size| {
            test.transfers.reserve_exact(entries.len());
            for_each_planned(entries, inventory, size, tuning, |_, _, make| {
                test.transfers.push(make())
            })?;
            Ok(test)
        })
    }

    /// As [`Self::expand`], but keeps only the transfers that concern `rank`. It also refuses a
    /// tuning that no rank would heed, which a share alone cannot tell.
    pub(crate) fn expand_share(
        &self,
        inventory: &Inventory,
        sizes: &[u64],
        tuning: Tuning,
        rank: u32,
    ) -> Result<Vec<RankTest>> {
        let executors = RefCell::new(BTreeSet::new());
        let rank_tests = self.expand_with(inventory, sizes, |test, entries, size| {
            let moves = entries.iter().filter(|entry| matches!(entry.work, Work::Move { .. }));
            executors.borrow_mut().extend(moves.map(|entry| entry.pattern.executor.kind()));
            let mut rank_test = RankTest::new(rank, &test);
            rank_test.test.transfers.reserve_exact(entries.len());
            for_each_planned(entries, inventory, size, tuning, |route, pong, make| {
                rank_test.add(route, pong, inventory.ranks.len(), make);
            })?;
            Ok(rank_test)
        })?;
        validate::check_options_are_heeded(&executors.into_inner(), &tuning).map(|()| rank_tests)
    }

    /// The text, or if it is long its checksum, for ranks to compare.
    pub(crate) fn identity(&self) -> String {
        const SHOWN_BYTES: usize = 200;
        match self.text.trim() {
            text if text.len() <= SHOWN_BYTES => format!("'{}'", printable(text)),
            text => format!("of a text with checksum {:08x}", crc32fast::hash(text.as_bytes())),
        }
    }

    /// `fill` gets each test without its transfers, with its entries and its default size.
    fn expand_with<T>(
        &self,
        inventory: &Inventory,
        sizes: &[u64],
        fill: impl Fn(Test, &[Entry], u64) -> Parsed<T>,
    ) -> Result<Vec<T>> {
        if sizes.is_empty() && self.uses_default_size() {
            return Err(Error::input(format!(
                "a transfer has no size: give {SIZE}, or add @SIZE to it"
            )));
        }
        let (mut budget, mut test_count) = (Budget::default(), 0);
        self.for_each_line(|_, entries| {
            let repeats = sizes_of(entries, sizes).len() as u64;
            test_count += repeats;
            entries.iter().try_for_each(|entry| {
                for_each_transfer(entry, inventory, |_, _| budget.spend(entry, 1, repeats))
            })?;
            budget.end_test();
            Ok(())
        })?;

        let mut tests = Vec::with_capacity(test_count as usize);
        self.for_each_line(|line, entries| {
            let mut comments = line.comments();
            for &size in sizes_of(entries, sizes) {
                let test = Test {
                    place: None,
                    name: format!("test {}", tests.len() + 1),
                    origin: self.file_name.as_ref().map(|name| format!("{name}:{}", line.number)),
                    comments: std::mem::take(&mut comments),
                    transfers: Vec::new(),
                };
                tests.push(fill(test, entries, size)?);
            }
            Ok(())
        })?;
        Ok(tests)
    }

    fn checked(file_name: Option<String>, text: String) -> Result<Self> {
        let script = Self { file_name, text, least_bytes: [0; 2], sample: None };
        let (mut shapes, mut sample, mut sampled_lines) = (HashSet::new(), String::new(), 0);
        let mut least_bytes = [0; 2];
        let mut budget = Budget::default();
        let mut errors = Vec::new();
        for line in script.lines() {
            let checked = line.entries().and_then(|entries| {
                for entry in &entries {
                    budget.spend(entry, entry.fewest_transfers(), 1)?;
                }
                if script.text.len() > LONG_TEXT_BYTES && shapes.insert(shape_of(&entries)) {
                    sample.extend(std::iter::repeat_n('\n', line.number - 1 - sampled_lines));
                    sample.extend([line.text, "\n"]);
                    sampled_lines = line.number;
                }
                if !entries.is_empty() {
                    let repeats = entries.iter().any(Entry::uses_default_size);
                    least_bytes[usize::from(repeats)] +=
                        BYTES_PER_TEST + budget.in_test * BYTES_PER_TRANSFER;
                }
                Ok(())
            });
            budget.end_test();
            if let Err(error) = checked {
                if errors.len() == MAX_REPORTED_MISTAKES {
                    errors.push(format!("more mistakes follow, from line {} on", line.number));
                    break;
                }
                errors.push(script.show(&line, &error));
            }
            if budget.plan_is_over() {
                break;
            }
        }
        if !errors.is_empty() {
            return Err(Error::input(errors.join("\n\n")));
        }
        if least_bytes == [0; 2] {
            return Err(Error::input(match &script.file_name {
                Some(name) => format!("{name} holds no test: write one a line, such as {EXAMPLE}"),
                None => format!("no transfer was given: name one, such as {EXAMPLE}"),
            }));
        }
        let is_shorter = (1..script.text.len() / 2).contains(&(sample.len() - sampled_lines));
        let sample = is_shorter.then(|| {
            let (file_name, least_bytes) =
                (script.file_name.clone(), least_bytes.map(|all| all.min(1)));
            Box::new(Self { file_name, text: sample, least_bytes, sample: None })
        });
        Ok(Self { least_bytes, sample, ..script })
    }

    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let (mut preamble_start, mut next_start) = (0, 0);
        self.text.split_inclusive('\n').zip(1..).filter_map(move |(whole, number)| {
            let start = next_start;
            next_start += whole.len();
            let text = whole.strip_suffix('\n').unwrap_or(whole);
            let first = text.chars().find(|&c| !is_space(c));
            if matches!(first, None | Some('#')) && text.len() <= MAX_LINE_BYTES {
                return None;
            }
            let preamble = &self.text[preamble_start..start];
            preamble_start = next_start;
            Some(Line { number, text, preamble })
        })
    }

    fn for_each_line(&self, mut visit: impl FnMut(&Line, &[Entry]) -> Parsed<()>) -> Result<()> {
        self.lines().try_for_each(|line| {
            let visited = line.entries().and_then(|entries| match entries.as_slice() {
                [] => Ok(()),
                entries => visit(&line, entries),
            });
            visited.map_err(|error| {
                Error::input(self.show(&line, &error)).unavailable_if(error.lacks_device)
            })
        })
    }

    fn show(&self, line: &Line, error: &ParseError) -> String {
        error.show(self.file_name.as_deref().unwrap_or("arguments"), line.number, line.text)
    }
}

impl Line<'_> {
    fn entries(&self) -> Parsed<Vec<Entry>> {
        if self.text.len() > MAX_LINE_BYTES {
            let limit = format_size(MAX_LINE_BYTES as u64);
            let help = "wildcards and lists, such as G* and G[0..3], say more in less room";
            return Err(ParseError::new(
                0..0,
                format!("over the limit of {limit} for a line"),
                help,
            ));
        }
        forms::parse(&plain(self.text))
    }

    fn comments(&self) -> Vec<String> {
        let lines = self.preamble.lines().map(|line| line.trim_matches(is_space));
        lines.filter(|line| line.starts_with("##")).map(visible).collect()
    }
}

/// Counts transfers against the limits of a test and of the plan.
#[derive(Default)]
struct Budget {
    in_test: u64,
    in_plan: u64,
}

impl Budget {
    /// Adds transfers to a test that runs `repeats` times.
    fn spend(&mut self, entry: &Entry, transfers: u64, repeats: u64) -> Parsed<()> {
        self.in_test = self.in_test.saturating_add(transfers);
        if self.in_test > MAX_TEST_TRANSFERS {
            return Err(ParseError::new(
                entry.span.clone(),
                format!("over the limit of {MAX_TEST_TRANSFERS} transfers in a test"),
                "narrow the lists and wildcards: each one multiplies the count",
            ));
        }
        self.in_plan = self.in_plan.saturating_add(transfers.saturating_mul(repeats));
        if self.plan_is_over() {
            return Err(ParseError::new(
                entry.span.clone(),
                format!("over the limit of {MAX_PLAN_TRANSFERS} transfers in all tests together"),
                "use fewer sizes, or split the tests over several runs",
            ));
        }
        Ok(())
    }

    fn end_test(&mut self) {
        self.in_test = 0;
    }

    fn plan_is_over(&self) -> bool {
        self.in_plan > MAX_PLAN_TRANSFERS
    }
}

/// The default sizes that a line runs with: a single, unused one if it needs none.
fn sizes_of<'a>(entries: &[Entry], sizes: &'a [u64]) -> &'a [u64] {
    if entries.iter().any(Entry::uses_default_size) { sizes } else { &[0] }
}

/// Visits each route of an entry; in a ping-pong, each ping with each pong.
fn for_each_transfer(
    entry: &Entry,
    inventory: &Inventory,
    mut visit: impl FnMut(&Route, Option<(&Route, u32)>) -> Parsed<()>,
) -> Parsed<()> {
    for_each_route(&entry.pattern, inventory, &mut |route| match &entry.work {
        Work::Move { .. } => visit(route, None),
        Work::PingPong { pong, laps } => {
            for_each_route(pong, inventory, &mut |pong| visit(route, Some((pong, *laps))))
        }
    })
}

/// Visits each transfer's route, with the means to make the transfer if it is wanted.
fn for_each_planned(
    entries: &[Entry],
    inventory: &Inventory,
    default_size: u64,
    tuning: Tuning,
    mut visit: impl FnMut(&Route, Option<&Route>, &dyn Fn() -> Transfer),
) -> Parsed<()> {
    for entry in entries {
        let (workers, bytes) = match entry.work {
            Work::Move { workers, bytes } => (workers, bytes.unwrap_or(default_size)),
            Work::PingPong { .. } => (None, 0),
        };
        for_each_transfer(entry, inventory, |route, pong| {
            visit(route, pong.map(|(route, _)| route), &|| {
                let pong = pong.map(|(route, laps)| Box::new(Pong { route: route.clone(), laps }));
                Transfer { route: route.clone(), workers, bytes, pong, tuning }
            });
            Ok(())
        })?;
    }
    Ok(())
}
