//! TransferBench passes over text that the transfer language would refuse. This takes it out.

use crate::error::{Error, Result};
use crate::plan::language::Script;
use crate::text::quoted;

/// A file or a command line, as TransferBench reads it.
pub(super) struct Lines {
    pub script: Script,
    /// The `##` lines after the last test. The others come with their tests.
    pub closing_comments: Vec<String>,
    /// What was passed over, other than comments.
    pub remarks: Vec<String>,
}

impl Lines {
    pub(super) fn read(name: &str, text: &str) -> Result<Self> {
        let (mut kept, mut closing_comments, mut remarks) = (String::new(), vec![], vec![]);
        let mut has_test = false;
        for (line, number) in text.lines().zip(1..) {
            let (test, rest) = line.split_at(test_length(line));
            if line.starts_with("##") {
                kept += line;
                closing_comments.push(crate::text::printable(&line.replace('\t', " ")));
            } else if !test.is_empty() {
                kept += test;
                closing_comments.clear();
                has_test = true;
            }
            kept += "\n";
            let rest = rest.trim_start_matches(is_separator);
            if !rest.is_empty() && !rest.starts_with('#') {
                remarks.push(format!("{name}:{number}: passed over {}", quoted(rest)));
            }
        }
        if !has_test {
            let example = "1 4 (G0->G0->G1)";
            let cause = format!("{name} holds no test: one begins with a count, as in {example}");
            return Err(Error::input(cause));
        }
        Ok(Self { script: Script::from_text(name, &kept)?, closing_comments, remarks })
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "()->:".contains(c)
}

/// How much of the line its counted entries take up: none if it does not begin with a count, and
/// all of it if entries are missing, which the language then points out.
fn test_length(line: &str) -> usize {
    let start = line.trim_start();
    let is_advanced = start.starts_with('-');
    let unsigned = &start[usize::from(is_advanced)..];
    let digits = unsigned.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    if digits.bytes().all(|digit| digit == b'0') {
        return 0;
    }
    let mut end = 0;
    let words = line.split_inclusive(is_separator).filter_map(|piece| {
        let (word, start) = (piece.trim_end_matches(is_separator), end);
        end += piece.len();
        (!word.is_empty()).then_some((word, start + word.len()))
    });
    let mut words = words.skip(if is_advanced { 1 } else { 2 }).peekable();
    let mut length = line.len();
    for _ in 0..digits.parse().unwrap_or(u64::MAX) {
        let route = words.nth(2);
        let last = match words.next_if(|(word, _)| word.starts_with('+')) {
            Some(_) => words.nth(2),
            None if is_advanced => words.nth(1),
            None => route,
        };
        // A ping-pong with a size is a mistake, not a comment.
        let answers = words.peek().is_some_and(|(word, _)| word.starts_with('+'));
        let Some((_, end)) = last.filter(|_| !answers) else { return line.len() };
        length = end;
    }
    line.len() - line[length..].trim_start_matches(')').len()
}
