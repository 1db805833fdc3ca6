//! The three forms of a line.

mod counted;
mod short;

use super::cursor::Cursor;
use super::parse_error::{ParseError, Parsed};
use super::syntax::{Entry, Executor, Pattern, Place};
use crate::plan::{ExecutorKind, MemoryKind};

/// Parses the plain spelling of a line. Only a blank line has no entries.
pub(super) fn parse(line: &str) -> Parsed<Vec<Entry>> {
    let mut cursor = Cursor::new(line);
    cursor.skip_spaces();
    if cursor.at_end() {
        Ok(Vec::new())
    } else if cursor.at_digit() || cursor.at('-') {
        counted::parse(cursor)
    } else {
        short::parse(cursor)
    }
}

fn pattern(sources: Vec<Place>, executor: Executor, destinations: Vec<Place>) -> Parsed<Pattern> {
    let pattern = Pattern { sources, executor, destinations };
    if let Some(storage) = pattern.places().find(|place| place.kind == MemoryKind::Storage)
        && pattern.executor.kind() != ExecutorKind::File
    {
        let cause = "only executor F reaches storage";
        return Err(ParseError::new(storage.span.clone(), cause, "write it as in S0->F0->G0"));
    }
    Ok(pattern)
}

/// Reads what follows the `+` of a ping-pong.
fn laps(cursor: &mut Cursor) -> Parsed<u32> {
    const HELP: &str = "write the laps as in (N->G0->F1)+1000(N->G1->F0)";
    cursor.skip_spaces();
    let start = cursor.position();
    if !cursor.at_digit() && !cursor.at('-') {
        return Ok(1);
    }
    match cursor.number("a lap count", HELP)? {
        0 => Err(cursor.mistake(start, "a ping-pong needs at least 1 lap", HELP)),
        laps => Ok(laps),
    }
}

fn ping_pong_with_settings(entry_start: usize, cursor: &Cursor) -> ParseError {
    cursor.mistake(entry_start, "a ping-pong takes no worker count and no size", "leave them out")
}
