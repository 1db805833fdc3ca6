//! The words that all forms share: memory, executors, worker counts and sizes.

use super::cursor::Cursor;
use super::parse_error::{ParseError, Parsed, Span};
use super::syntax::{Choice, Device, Executor, Place};
use super::{MAX_BLOCKS, MAX_LOCATIONS, MAX_THREADS, check_worker_limit};
use crate::plan::{ExecutorKind, MemoryKind};
use crate::units::{parse_size, size_suffix};

const MEMORY_HELP: &str = "memory is a letter and an index: C0 is pinned host memory, H0 \
    pageable, G0 a GPU's, M0 managed, and N is none (also P, W, B, D, K, F, U, S)";
const EXECUTOR_HELP: &str = "an executor is a letter and an index: C0 is CPU threads, G0 a GPU \
    kernel, D0 a copy engine, T0 a bulk copy (also B, I, N, F)";
const NUMBER_HELP: &str = "write a number such as 0, * for all, or a list such as [0,2..3]";
const SLOT_HELP: &str = "write a letter such as B, * for all, or a list such as [A,C..D]";
const SIZE_HELP: &str = "write bytes, or a number with K, M, G or T, which are binary";

/// What becomes of memory written after `N` in the same word.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterNull {
    /// TransferBench defines `N` as ending the word.
    Dropped,
    Refused,
}

/// Reads a word such as `G0R1C*`. `role` is `a source` or `a destination`.
pub(super) fn places(cursor: &mut Cursor, role: &str, after_null: AfterNull) -> Parsed<Vec<Place>> {
    let mut places = Vec::with_capacity(1);
    let mut saw_null = false;
    loop {
        match place(cursor, role)? {
            None => saw_null = true,
            Some(_) if saw_null && after_null == AfterNull::Dropped => {}
            Some(place) if saw_null => {
                let cause = "N means no memory, so no memory can follow it";
                return Err(ParseError::new(place.span, cause, "take the N out"));
            }
            Some(place) if places.len() == MAX_LOCATIONS => {
                let cause = format!(
                    "over the limit of {MAX_LOCATIONS} sources and {MAX_LOCATIONS} destinations"
                );
                return Err(ParseError::new(place.span, cause, "split the transfer into several"));
            }
            Some(place) => places.push(place),
        }
        if !cursor.at_letter() {
            return Ok(places);
        }
    }
}

/// `None` is null memory.
fn place(cursor: &mut Cursor, role: &str) -> Parsed<Option<Place>> {
    let start = cursor.position();
    let rank = rank(cursor)?;
    if cursor.eat('N') {
        if at_numbers(cursor) {
            numbers(cursor, "an index")?;
        }
        return Ok(None);
    }
    let kind = cursor.peek().and_then(MemoryKind::from_letter);
    let kind = kind.ok_or_else(|| cursor.expected(role, MEMORY_HELP))?;
    cursor.advance();
    let index = numbers(cursor, "an index")?;
    Ok(Some(Place { span: cursor.span_from(start), rank, kind, index }))
}

/// Reads a word such as `G0`, `R1I0.1` or `N0B.4C`.
pub(super) fn executor(cursor: &mut Cursor) -> Parsed<Executor> {
    let start = cursor.position();
    let rank = rank(cursor)?;
    let kind = cursor.peek().and_then(ExecutorKind::from_letter);
    let kind = kind.ok_or_else(|| cursor.expected("an executor", EXECUTOR_HELP))?;
    cursor.advance();
    let is_lone = kind == ExecutorKind::NearestNic && rank.is_none() && !at_numbers(cursor);
    let device = if is_lone { None } else { Some(device(cursor, rank, kind)?) };

    if !cursor.eat_word().is_empty() {
        let help = "write one such as G0, or G[0,1] for a transfer by each";
        return Err(cursor.mistake(start, "this is not a single executor", help));
    }
    let span = cursor.span_from(start);
    if kind == ExecutorKind::Nic && device.as_ref().is_some_and(|nic| nic.sub_index.is_none()) {
        let help = "name it after a dot, as in I0.1, or write N for the nearest NICs";
        return Err(ParseError::new(span, "executor I needs the NIC at the other end", help));
    }
    Ok(Executor { span, device })
}

fn device(cursor: &mut Cursor, rank: Option<Choice>, kind: ExecutorKind) -> Parsed<Device> {
    let index = numbers(cursor, "an index")?;
    let slot = slots(cursor)?;
    let (sub_index, sub_slot) = if cursor.eat('.') {
        (Some(numbers(cursor, "a sub-index")?), slots(cursor)?)
    } else {
        (None, Choice::One(0))
    };
    Ok(Device { rank, kind, index, slot, sub_index, sub_slot })
}

fn rank(cursor: &mut Cursor) -> Parsed<Option<Choice>> {
    cursor.eat('R').then(|| numbers(cursor, "a rank")).transpose()
}

fn at_numbers(cursor: &Cursor) -> bool {
    cursor.at_digit() || cursor.at('*') || cursor.at('[')
}

fn numbers(cursor: &mut Cursor, what: &str) -> Parsed<Choice> {
    choice(cursor, |cursor| cursor.number(what, NUMBER_HELP))
}

/// A slot that is left out is `A`.
fn slots(cursor: &mut Cursor) -> Parsed<Choice> {
    if !(cursor.at_letter() || cursor.at('*') || cursor.at('[')) {
        return Ok(Choice::One(0));
    }
    choice(cursor, |cursor| {
        let letter = cursor.peek().filter(char::is_ascii_uppercase);
        let letter = letter.ok_or_else(|| cursor.expected("a slot", SLOT_HELP))?;
        cursor.advance();
        Ok(u32::from(letter) - u32::from('A'))
    })
}

fn choice(cursor: &mut Cursor, value: impl Fn(&mut Cursor) -> Parsed<u32>) -> Parsed<Choice> {
    if cursor.eat('*') {
        return Ok(Choice::All);
    }
    if !cursor.eat('[') {
        return value(cursor).map(Choice::One);
    }
    let mut ranges = Vec::new();
    loop {
        cursor.skip_spaces();
        let start = cursor.position();
        let first = value(cursor)?;
        let mut last = first;
        if cursor.attempt(|ahead| ahead.eat_after_spaces('.') && ahead.eat('.')) {
            cursor.skip_spaces();
            last = value(cursor)?;
            if last <= first {
                let help = "put the lower end first, or write a single value without dots";
                return Err(cursor.mistake(start, "this range does not rise", help));
            }
        }
        ranges.push(first..=last);
        cursor.skip_spaces();
        if cursor.eat(']') {
            return Ok(Choice::list(ranges));
        }
        if !cursor.eat(',') {
            let help = "a list has commas, and a range two dots: [0,2..3]";
            return Err(cursor.expected("',', '..' or ']'", help));
        }
    }
}

/// Reads a count that stands as a word of its own.
pub(super) fn count(cursor: &mut Cursor, what: &str, help: &str) -> Parsed<u32> {
    let mut ahead = *cursor;
    if !ahead.eat_word().bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(cursor.expected(what, help));
    }
    cursor.number(what, help)
}

/// Reads a worker count. `help` says how the form writes one.
pub(super) fn workers(cursor: &mut Cursor, help: &str) -> Parsed<u32> {
    let mut ahead = *cursor;
    let digits = ahead.eat_while(|c| c.is_ascii_digit());
    if !digits.is_empty() && digits.parse::<u32>().is_err() {
        let cause = format!("over the limit of {MAX_THREADS} threads or {MAX_BLOCKS} blocks");
        return Err(ahead.mistake(cursor.position(), cause, "ask for fewer"));
    }
    count(cursor, "a worker count", help)
}

/// The worker count that was read at `span`, unless the executor cannot have so many.
pub(super) fn within_limit(kind: ExecutorKind, workers: u32, span: Span) -> Parsed<Option<u32>> {
    check_worker_limit(kind, workers)
        .map_err(|cause| ParseError::new(span, cause, "ask for fewer"))?;
    Ok(Some(workers))
}

/// Reads `4096`, `1.5G` or `64 MiB`.
pub(super) fn size(cursor: &mut Cursor) -> Parsed<u64> {
    let start = cursor.position();
    if !cursor.at_digit() && !cursor.at('.') {
        return Err(cursor.expected("a size", SIZE_HELP));
    }
    cursor.eat_word();
    // Memory has an index after its letter, so `64 G` is a size while `64 G0` goes on with memory.
    cursor.attempt(|ahead| {
        ahead.skip_spaces();
        let unit = ahead.eat_word();
        !unit.is_empty() && size_suffix(unit).is_some()
    });
    parse_size(cursor.text_from(start)).map_err(|cause| cursor.mistake(start, cause, SIZE_HELP))
}
