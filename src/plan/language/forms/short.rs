//! The short form: `SOURCES->EXECUTOR[:WORKERS]->DESTINATIONS[@SIZE]`, any number of times.

use super::{laps, pattern, ping_pong_with_settings};
use crate::flag::SIZE;
use crate::plan::ExecutorKind;
use crate::plan::language::cursor::Cursor;
use crate::plan::language::parse_error::{ParseError, Parsed};
use crate::plan::language::syntax::{Entry, Executor, Pattern, Work};
use crate::plan::language::words::{self, AfterNull};

const FORM: &str = "a transfer is SOURCES->EXECUTOR[:WORKERS]->DESTINATIONS[@SIZE], \
    as in C0->D0->G0 or G0G1->G0:16->G2@64M";

pub(super) fn parse(cursor: Cursor) -> Parsed<Vec<Entry>> {
    let mut parser = Parser { cursor, open_brackets: Vec::new() };
    let mut entries = Vec::new();
    parser.skip_to_entry()?;
    loop {
        entries.push(parser.entry()?);
        parser.skip_to_entry()?;
        if parser.cursor.at_end() {
            break;
        }
        if !parser.cursor.at_letter() {
            return Err(parser.cursor.expected("another transfer or the end of the line", FORM));
        }
    }
    match parser.open_brackets.pop() {
        Some(at) => Err(ParseError::new(at..at + 1, "this '(' is never closed", "add the ')'")),
        None => Ok(entries),
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    open_brackets: Vec<usize>,
}

impl Parser<'_> {
    fn entry(&mut self) -> Parsed<Entry> {
        let start = self.cursor.position();
        let (pattern, workers) = self.route()?;
        let mut span = self.cursor.span_from(start);
        self.close_brackets()?;
        let bytes = self.size()?;
        self.close_brackets()?;
        if !self.cursor.eat_after_spaces('+') {
            return Ok(Entry { span, pattern, work: Work::Move { workers, bytes } });
        }

        let laps = laps(&mut self.cursor)?;
        self.skip_to_entry()?;
        let (pong, pong_workers) = self.route()?;
        span.end = self.cursor.position();
        self.close_brackets()?;
        if bytes.or(self.size()?).is_some() || workers.or(pong_workers).is_some() {
            return Err(ping_pong_with_settings(start, &self.cursor));
        }
        Ok(Entry { span, pattern, work: Work::PingPong { pong: Box::new(pong), laps } })
    }

    /// Both joints are arrows, or both are spaces. A mix is nearly always a part left out.
    fn route(&mut self) -> Parsed<(Pattern, Option<u32>)> {
        let sources = words::places(&mut self.cursor, "a source", AfterNull::Refused)?;
        let first_joint = self.cursor;
        let has_arrows = self.joint();
        if !has_arrows && !self.cursor.at_letter() {
            return Err(self.cursor.expected("'->' and an executor", FORM));
        }
        let executor = words::executor(&mut self.cursor)?;
        let workers = self.workers(&executor)?;
        match (has_arrows, self.joint()) {
            (true, false) => return Err(self.cursor.expected("'->' and a destination", FORM)),
            (false, true) => {
                let help = "write both arrows, and several sources without spaces: G0G1->G0->G2";
                return Err(first_joint.expected("'->'", help));
            }
            _ => {}
        }
        let destinations = words::places(&mut self.cursor, "a destination", AfterNull::Refused)?;
        Ok((pattern(sources, executor, destinations)?, workers))
    }

    /// Passes the gap between two parts, and tells whether it held an arrow.
    fn joint(&mut self) -> bool {
        self.cursor.skip_spaces();
        let is_arrow = self.cursor.eat_arrow();
        self.cursor.skip_spaces();
        is_arrow
    }

    fn workers(&mut self, executor: &Executor) -> Parsed<Option<u32>> {
        let start = self.cursor.position();
        if !self.cursor.eat_after_spaces(':') {
            return Ok(None);
        }
        self.cursor.skip_spaces();
        let workers = words::workers(&mut self.cursor, FORM)?;
        let span = self.cursor.span_from(start);
        if executor.kind() == ExecutorKind::Dma {
            let help = "leave it out; for several copies at once, write several transfers";
            Err(ParseError::new(span, "executor D (copy engine) takes no worker count", help))
        } else if workers == 0 {
            let help = "leave it out, and busmark picks the fastest count";
            Err(ParseError::new(span, "0 workers would move nothing", help))
        } else {
            words::within_limit(executor.kind(), workers, span)
        }
    }

    fn size(&mut self) -> Parsed<Option<u64>> {
        let start = self.cursor.position();
        if !self.cursor.eat_after_spaces('@') {
            return Ok(None);
        }
        self.cursor.skip_spaces();
        match words::size(&mut self.cursor)? {
            0 => {
                let help = format!("leave it out to use {SIZE}");
                Err(self.cursor.mistake(start, "a size must be at least 1 byte", &help))
            }
            bytes => Ok(Some(bytes)),
        }
    }

    fn close_brackets(&mut self) -> Parsed<()> {
        while self.cursor.eat_after_spaces(')') {
            if self.open_brackets.pop().is_none() {
                let bracket = self.cursor.position() - 1;
                return Err(self.cursor.mistake(bracket, "this ')' closes nothing", "take it out"));
            }
        }
        Ok(())
    }

    fn skip_to_entry(&mut self) -> Parsed<()> {
        loop {
            self.cursor.eat_while(|c| matches!(c, ' ' | ',' | ';'));
            let position = self.cursor.position();
            if self.cursor.eat('(') {
                self.open_brackets.push(position);
            } else if self.cursor.at(')') {
                self.close_brackets()?;
            } else {
                return Ok(());
            }
        }
    }
}
