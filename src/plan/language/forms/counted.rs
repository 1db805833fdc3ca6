//! TransferBench's two forms, which begin with the number of transfers.

use super::{laps, pattern, ping_pong_with_settings};
use crate::flag::SIZE;
use crate::plan::ExecutorKind;
use crate::plan::language::cursor::Cursor;
use crate::plan::language::parse_error::{ParseError, Parsed, Span};
use crate::plan::language::syntax::{Entry, Pattern, Work};
use crate::plan::language::words::{self, AfterNull};

const SIMPLE: &str = "the simple form is COUNT WORKERS (SOURCES EXECUTOR DESTINATIONS)..., \
    as in 1 4 (G0->G0->G1); the short form has no count in front";
const ADVANCED: &str = "the advanced form is -COUNT (SOURCES EXECUTOR DESTINATIONS WORKERS \
    SIZE)..., as in -1 (G0->G0->G1 4 64M)";

/// A sub-executor count, as TransferBench calls the workers.
struct WorkerCount {
    span: Span,
    value: u32,
}

impl WorkerCount {
    fn read(cursor: &mut Cursor, form: &str) -> Parsed<Self> {
        skip_decoration(cursor);
        let start = cursor.position();
        let value = words::workers(cursor, form)?;
        Ok(Self { span: cursor.span_from(start), value })
    }

    fn for_executor(&self, kind: ExecutorKind) -> Parsed<Option<u32>> {
        match (kind, self.value) {
            (ExecutorKind::Dma, _) | (ExecutorKind::Kernel, 0) => Ok(None),
            (_, 0) => Err(ParseError::new(
                self.span.clone(),
                format!("a worker count of 0 is for executor G, not {}", kind.letter()),
                "give a count, or write the short form, as in C0->C0->C1, to have one picked",
            )),
            (_, workers) => words::within_limit(kind, workers, self.span.clone()),
        }
    }
}

pub(super) fn parse(mut cursor: Cursor) -> Parsed<Vec<Entry>> {
    let start = cursor.position();
    let is_advanced = cursor.eat('-');
    let (form, sign) = if is_advanced { (ADVANCED, "-") } else { (SIMPLE, "") };
    let count = words::count(&mut cursor, "the number of transfers", form)? as usize;
    let count_span = cursor.span_from(start);
    if count == 0 {
        let help = "give the number of transfers, or put # in front of the line";
        return Err(ParseError::new(count_span, "a test needs at least 1 transfer", help));
    }
    let shared_workers =
        if is_advanced { None } else { Some(WorkerCount::read(&mut cursor, form)?) };

    let mut entries = Vec::new();
    skip_decoration(&mut cursor);
    while entries.len() < count {
        if cursor.at_end() {
            let found = entries.len();
            let cause = format!("the count is {count}, but transfer {} is missing", found + 1);
            let recount = format!("add what is missing, or change the count to {sign}{found}");
            return Err(ParseError::new(
                count_span,
                cause,
                if found == 0 { form } else { &recount },
            ));
        }
        entries.push(entry(&mut cursor, shared_workers.as_ref(), form)?);
        skip_decoration(&mut cursor);
    }
    if cursor.at_end() {
        return Ok(entries);
    }
    let help = if cursor.at_letter() {
        "raise the count to run more transfers, or put # in front of a comment"
    } else {
        form
    };
    Err(cursor.expected(&format!("the end of the line, as the count is {count}"), help))
}

fn entry(cursor: &mut Cursor, shared_workers: Option<&WorkerCount>, form: &str) -> Parsed<Entry> {
    let start = cursor.position();
    let pattern = route(cursor, form)?;
    let kind = pattern.executor.kind();
    let work = if eat_plus(cursor) {
        let laps = laps(cursor)?;
        Work::PingPong { pong: Box::new(route(cursor, form)?), laps }
    } else if let Some(workers) = shared_workers {
        Work::Move { workers: workers.for_executor(kind)?, bytes: None }
    } else {
        let workers = WorkerCount::read(cursor, form)?.for_executor(kind)?;
        let bytes = size(cursor)?;
        if eat_plus(&mut { *cursor }) {
            return Err(ping_pong_with_settings(start, cursor));
        }
        Work::Move { workers, bytes: (bytes > 0).then_some(bytes) }
    };
    Ok(Entry { span: cursor.span_from(start), pattern, work })
}

fn route(cursor: &mut Cursor, form: &str) -> Parsed<Pattern> {
    let places = |cursor: &mut Cursor, role| {
        skip_decoration(cursor);
        if !cursor.at_letter() {
            return Err(cursor.expected(role, form));
        }
        words::places(cursor, role, AfterNull::Dropped)
    };
    let sources = places(cursor, "a source")?;
    skip_decoration(cursor);
    let executor = words::executor(cursor)?;
    pattern(sources, executor, places(cursor, "a destination")?)
}

fn size(cursor: &mut Cursor) -> Parsed<u64> {
    skip_decoration(cursor);
    let (start, is_negative) = (cursor.position(), cursor.follows(" -"));
    let bytes = words::size(cursor)?;
    if is_negative {
        let help = format!("take the minus out, or write 0 to use {SIZE}");
        return Err(cursor.mistake(start - 1, "a size cannot be negative", &help));
    }
    Ok(bytes)
}

fn eat_plus(cursor: &mut Cursor) -> bool {
    cursor.attempt(|ahead| {
        skip_decoration(ahead);
        ahead.eat('+')
    })
}

/// In these forms brackets, arrows and colons only separate words, and need not balance.
fn skip_decoration(cursor: &mut Cursor) {
    loop {
        cursor.eat_while(|c| matches!(c, ' ' | '(' | ')' | '-' | '>' | ':' | ',' | ';'));
        if !cursor.eat_arrow() {
            return;
        }
    }
}
