//! Undoes what editors, documents and web pages do to a line.

use std::borrow::Cow;

use crate::text::{is_minus, is_zero_width};

/// The plain spelling of a character that has one.
fn replacement(c: char) -> Option<&'static str> {
    Some(match c {
        _ if c.is_ascii_alphanumeric() => return None,
        // U+F0E0 is the Wingdings arrow that Word makes of `-->`.
        '→' | '⇒' | '⇨' | '⇾' | '➔' | '➜' | '➝' | '➞' | '➡' | '⟶' | '⟹' | '\u{f0e0}' => {
            "->"
        }
        '…' => "..",
        // Quotes meant for a shell, which either never saw them or did not know them.
        '\'' | '"' | '`' | '‘' | '’' | '“' | '”' | '„' => " ",
        // The selector that turns an arrow into an emoji.
        '\u{fe0f}' => "",
        _ if is_zero_width(c) => "",
        _ if c.is_whitespace() => " ",
        _ if is_minus(c) => "-",
        _ => return None,
    })
}

pub(super) fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(code, _)| code)
}

/// The line without its comment, with ASCII spaces, dashes and arrows.
pub(super) fn plain(line: &str) -> Cow<'_, str> {
    if line.bytes().all(|byte| matches!(byte, b' ' | b'('..=b'_' | b'a'..=b'z')) {
        return line.into();
    }
    let code = without_comment(line);
    let mut plain = String::with_capacity(code.len());
    for c in code.chars() {
        match replacement(c) {
            Some(text) => plain.push_str(text),
            None => plain.push(c),
        }
    }
    plain.into()
}

/// Where in `line` the byte at `plain_offset` of its plain spelling came from.
pub(super) fn original_offset(line: &str, plain_offset: usize) -> usize {
    let code = without_comment(line);
    let mut plain_end = 0;
    for (offset, c) in code.char_indices() {
        plain_end += replacement(c).map_or(c.len_utf8(), str::len);
        if plain_end > plain_offset {
            return offset;
        }
    }
    code.len()
}
