//! A position in the plain spelling of a line.

use super::parse_error::{ParseError, Parsed, Span};
use crate::text::quoted;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    line: &'a str,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(line: &'a str) -> Self {
        Self { line: line.trim_end_matches(' '), position: 0 }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    pub(super) fn span_from(&self, start: usize) -> Span {
        start..self.position
    }

    pub(super) fn text_from(&self, start: usize) -> &'a str {
        &self.line[start..self.position]
    }

    pub(super) fn at_end(&self) -> bool {
        self.position == self.line.len()
    }

    /// The next byte, in upper case. The language is ASCII, so no other character need be decoded.
    pub(super) fn peek(&self) -> Option<char> {
        self.line.as_bytes().get(self.position).map(|byte| byte.to_ascii_uppercase().into())
    }

    pub(super) fn at(&self, wanted: char) -> bool {
        self.peek() == Some(wanted)
    }

    pub(super) fn at_digit(&self) -> bool {
        self.peek().is_some_and(|c| c.is_ascii_digit())
    }

    pub(super) fn at_letter(&self) -> bool {
        self.peek().is_some_and(|c| c.is_ascii_alphabetic())
    }

    /// Whether the text just passed ends so.
    pub(super) fn follows(&self, text: &str) -> bool {
        self.line[..self.position].ends_with(text)
    }

    /// Passes the ASCII character that [`Self::peek`] gave.
    pub(super) fn advance(&mut self) {
        self.position += 1;
    }

    pub(super) fn eat(&mut self, wanted: char) -> bool {
        let found = self.at(wanted);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn eat_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.position;
        while self.peek().is_some_and(&wanted) {
            self.advance();
        }
        self.text_from(start)
    }

    pub(super) fn skip_spaces(&mut self) {
        while self.eat(' ') {}
    }

    /// Moves past whatever `step` reads only if it succeeds.
    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Self) -> bool) -> bool {
        let mut ahead = *self;
        let succeeded = step(&mut ahead);
        if succeeded {
            *self = ahead;
        }
        succeeded
    }

    pub(super) fn eat_after_spaces(&mut self, wanted: char) -> bool {
        self.attempt(|ahead| {
            ahead.skip_spaces();
            ahead.eat(wanted)
        })
    }

    /// Takes `->`, `-->` or `=>`.
    pub(super) fn eat_arrow(&mut self) -> bool {
        self.attempt(|ahead| {
            !ahead.eat_while(|c| c == '-' || c == '=').is_empty() && ahead.eat('>')
        })
    }

    pub(super) fn eat_word(&mut self) -> &'a str {
        self.eat_while(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '*' | '[' | ']'))
    }

    /// Takes a decimal number, which `what` names in messages.
    pub(super) fn number(&mut self, what: &str, help: &str) -> Parsed<u32> {
        let start = self.position;
        let digits = self.eat_while(|c| c.is_ascii_digit());
        if digits.is_empty() {
            return Err(self.expected(what, help));
        }
        let too_large = || format!("{} is too large for {what}", quoted(digits));
        digits.parse().map_err(|_| self.mistake(start, too_large(), help))
    }

    /// A mistake in the text from `start` to here.
    pub(super) fn mistake(&self, start: usize, cause: impl Into<String>, help: &str) -> ParseError {
        ParseError::new(self.span_from(start), cause, help)
    }

    /// The mistake of finding the next word or sign in place of `what`.
    pub(super) fn expected(&self, what: &str, help: impl Into<String>) -> ParseError {
        let (mut end, next) = (*self, self.line[self.position..].chars().next());
        if end.eat_word().is_empty() && !end.eat_arrow() {
            end.position += next.map_or(0, char::len_utf8);
        }
        let span = end.span_from(self.position);
        let found = match &self.line[span.clone()] {
            "" => "the end of the line".into(),
            " " => "a space".into(),
            word if word.is_ascii() => quoted(word),
            // It may look just like the ASCII character that was meant.
            sign => format!("{} (U+{:04X})", quoted(sign), next.map_or(0, u32::from)),
        };
        ParseError::new(span, format!("expected {what}, found {found}"), help)
    }
}
