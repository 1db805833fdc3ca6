//! Text files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::units::format_size;

const MAX_QUOTED_CHARS: usize = 40;

/// How the files that get mistaken for plain text begin.
const SIGNATURES: [(&[u8], &str); 10] = [
    (b"\x1f\x8b", "gzip data: unpack it first"),
    (b"\x28\xb5\x2f\xfd", "zstd data: unpack it first"),
    (b"\xfd7zXZ", "xz data: unpack it first"),
    (b"BZh91AY", "bzip2 data: unpack it first"),
    (b"PK\x03\x04", "a zip archive or an office document: save it as plain text"),
    (b"{\\rtf", "a rich text document: save it as plain text"),
    (b"%PDF-", "a PDF document: save it as plain text"),
    (b"\x7fELF", "a program, not text"),
    (b"\xff\xfe\0\0", "UTF-32 text: save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text: save it as UTF-8"),
];

/// Decodes UTF-8, UTF-16 or Windows-1252, and ends every line with LF alone.
pub(crate) fn decode(mut bytes: Vec<u8>) -> Result<String, String> {
    if let Some((_, what)) = SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Err(format!("this is {what}"));
    }
    let (encoding, mark_length) =
        Encoding::for_bom(&bytes).unwrap_or_else(|| (guess_encoding(&bytes), 0));
    bytes.drain(..mark_length);
    let text = if encoding == UTF_8 {
        String::from_utf8(bytes).unwrap_or_else(|mixed| decode_eight_bit(mixed.as_bytes()))
    } else {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        text.ok_or("this is binary data, or UTF-16 text that is damaged or cut short")?.into_owned()
    };
    if looks_binary(&text) {
        return Err("this is binary data, not text".into());
    }
    Ok(with_line_feeds(text))
}

/// The text with every line ended by LF alone.
pub(crate) fn with_line_feeds(text: String) -> String {
    if !text.contains('\r') {
        return text;
    }
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Mostly Latin text in UTF-16 has a zero in every other byte.
fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    if !bytes.contains(&0) {
        return UTF_8;
    }
    let zeros = |first| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let (even, odd) = (zeros(0), zeros(1));
    if even.max(odd) * 8 <= bytes.len() {
        UTF_8
    } else if odd > even {
        UTF_16LE
    } else {
        UTF_16BE
    }
}

/// Falls back to Windows-1252 byte by byte, since a file that met two editors holds both.
fn decode_eight_bit(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
    }
    text
}

/// A stray control character is left for the reader to point at; a tenth of random bytes are such.
fn looks_binary(text: &str) -> bool {
    let controls = text.bytes().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31 | 127));
    text.contains('\0') || controls.count() > 2 + text.len() / 50
}

/// What to call a file in a message.
pub(crate) fn file_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { printable(&path.to_string_lossy()) }
}

/// Reads and decodes a file of at most `max_bytes`. `-` is standard input.
pub(crate) fn read(path: &Path, max_bytes: u64) -> Result<String> {
    let name = file_name(path);
    let bytes = open(path).and_then(|file| read_within(file, max_bytes));
    let bytes = bytes.map_err(|error| {
        interrupt::check().err().unwrap_or(Error::input(format!("cannot read {name}: {error}")))
    })?;
    let bytes = bytes.ok_or_else(|| too_large(&name, max_bytes))?;
    decode(bytes).map_err(|why| Error::input(why).within(name))
}

pub(crate) fn too_large(name: &str, max_bytes: u64) -> Error {
    Error::input(format!("{name} is larger than the limit of {}", format_size(max_bytes)))
}

fn open(path: &Path) -> io::Result<File> {
    if path == "-" {
        return io::stdin().as_fd().try_clone_to_owned().map(File::from);
    }
    // Otherwise it would wait for a pipe's writer, deaf to signals.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// `None` if there is more than `max_bytes`.
fn read_within(file: File, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let (mut bytes, metadata) = (Vec::new(), file.metadata()?);
    let known_length = if metadata.is_file() { metadata.len() } else { 0 };
    if known_length > max_bytes {
        return Ok(None);
    }
    bytes.try_reserve_exact(known_length as usize)?;
    let mut source = interrupt::Reader(file).take(max_bytes);
    source.read_to_end(&mut bytes)?;
    Ok((source.into_inner().read(&mut [0])? == 0).then_some(bytes))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let saved = "C0→D0→G0\r\n# café\rend\n";
        for text in [saved.to_owned(), format!("\u{feff}{saved}")] {
            let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [little, big, text.into_bytes()] {
                assert_eq!(decode(bytes.clone()).unwrap(), "C0→D0→G0\n# café\nend\n", "{bytes:?}");
            }
        }
        assert_eq!(decode(b"caf\xe9 \x96> \xe2\x86\x92".into()).unwrap(), "café –> →");
        assert_eq!(decode(Vec::new()).unwrap(), "");
    }

    #[test]
    fn what_is_not_text_is_named() {
        let every_byte_but_zero: Vec<u8> = (1..=255).collect();
        for (bytes, what) in [
            (&b"\x1f\x8b\x08\0"[..], "gzip"),
            (b"PK\x03\x04", "office document"),
            (b"\xff\xfe\0\0G\0\0\0", "UTF-32"),
            (b"\xff\xfeG\0G", "cut short"),
            (&[0; 64], "binary"),
            (&every_byte_but_zero, "binary"),
        ] {
            assert!(decode(bytes.into()).unwrap_err().contains(what), "{what}");
        }
    }

    #[test]
    fn reading_names_the_path_and_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("node.cfg");
        let refusal = |path: &Path, limit| match read(path, limit) {
            Err(Error::Input(message)) => message,
            other => panic!("{other:?}"),
        };
        assert!(refusal(&path, 4).contains("node.cfg: No such file"));
        assert!(refusal(directory.path(), 4).contains("Is a directory"));
        std::fs::write(&path, "four").unwrap();
        assert_eq!(read(&path, 4).unwrap(), "four");
        assert!(refusal(&path, 3).ends_with("node.cfg is larger than the limit of 3 B"));
        assert!(refusal(Path::new("/dev/zero"), 1 << 20).ends_with("limit of 1 MiB"));
    }

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}'"), r"é\u{1b}[2J\n\u{202e}'");
        assert_eq!(quoted(&"é".repeat(99)), format!("'{}...'", "é".repeat(40)));
    }

    proptest! {
        #[test]
        fn decoded_text_has_no_carriage_return_or_zero(bytes: Vec<u8>) {
            prop_assert!(!decode(bytes).unwrap_or_default().contains(['\r', '\0']));
        }
    }
}
