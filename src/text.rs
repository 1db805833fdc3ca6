//! Text files as people save them.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use itertools::Itertools;

const MAX_QUOTED_CHARS: usize = 40;

/// Decodes UTF-8, UTF-16 or Windows-1252, and ends every line with LF alone.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    // Plain ASCII tells it nothing, and would take it longer than parsing a report does.
    for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii()) {
        detector.feed(line, false);
    }
    detector.feed(&[], true);
    // The domain says which of the eight-bit encodings to expect.
    let (text, ..) = detector.guess(Some(b"uk"), Utf8Detection::Allow).decode(bytes);
    if text.contains("\0\0") {
        return Err("this is binary data, not text".into());
    }
    // UTF-16 without a byte order mark has a zero beside each ASCII character.
    Ok(with_line_feeds(text.replace('\0', "")))
}

/// The text with every line ended by LF alone.
pub(crate) fn with_line_feeds(text: String) -> String {
    if !text.contains('\r') {
        return text;
    }
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The text with everything that could steer a terminal or reorder a line spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let steers_layout = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if c.is_control() || steers_layout {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A user's word for a message: printable, clipped and in quotes.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("'{}...'", printable(&text[..end])),
        None => format!("'{}'", printable(text)),
    }
}

/// Such as `0-15,32-47`.
pub(crate) fn ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers: Vec<_> = numbers.into_iter().sorted().collect();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(range).join(",")
}

/// Whether it is a space of no width, which editors and web pages slip into text.
pub(crate) fn is_zero_width(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{feff}')
}

/// Whether it is any kind of space, non-breaking and zero-width ones included.
pub(crate) fn is_space(c: char) -> bool {
    c.is_whitespace() || is_zero_width(c)
}

/// Whether it is a minus sign, or a dash that a word processor makes of one.
pub(crate) fn is_minus(c: char) -> bool {
    matches!(c, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe63}' | '\u{ff0d}')
}

/// Such as `a, b and 3 more`.
pub(crate) fn some_of(
    names: impl ExactSizeIterator<Item = impl AsRef<str>>,
    most: usize,
) -> String {
    let more = names.len().saturating_sub(most);
    let first = Vec::from_iter(names.take(most).map(|name| name.as_ref().to_owned())).join(", ");
    if more > 0 { format!("{first} and {more} more") } else { first }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let marked = "\u{feff}C0→D0→G0\r\n# café\rend\n";
        for (saved, read) in [(marked, "C0→D0→G0\n# café\nend\n"), ("C0->N\r\n", "C0->N\n")] {
            let little = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [little, big, saved.as_bytes().to_vec()] {
                assert_eq!(decode(&bytes).unwrap(), read, "{bytes:?}");
            }
        }
        for text in ["café –> “a”", "1\u{a0}4 (C0–>C0–>N)", "## Größe", "# 5 µs", "C0\u{a0}C0", ""]
        {
            assert_eq!(decode(text.as_bytes()).unwrap(), text);
            assert_eq!(decode(&encoding_rs::WINDOWS_1252.encode(text).0).unwrap(), text);
        }
    }

    #[test]
    fn binary_data_is_refused() {
        for bytes in [&b"\x1f\x8b\x08\0\0\0\0\0"[..], b"\x7fELF\x02\x01\x01\0\0", &[0; 64]] {
            assert!(decode(bytes).unwrap_err().contains("binary"), "{bytes:?}");
        }
    }

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}'"), r"é\u{1b}[2J\n\u{202e}'");
        assert_eq!(quoted(&"é".repeat(99)), format!("'{}...'", "é".repeat(40)));
    }

    proptest! {
        #[test]
        fn decoded_text_has_no_carriage_return_or_zero(bytes: Vec<u8>) {
            prop_assert!(!decode(&bytes).unwrap_or_default().contains(['\r', '\0']));
        }
    }
}
