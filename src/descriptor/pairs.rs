//! Descriptors as people type them: `key=value,key=value`.

use std::fmt::{self, Write};

use crate::descriptor::{Entry, text};

/// One descriptor's entries.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Pairs(pub Vec<Entry>);

/// Printable text that parses back to the same bytes.
impl fmt::Display for Pairs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, entry) in self.0.iter().enumerate() {
            if index > 0 {
                formatter.write_char(',')?;
            }
            write_piece(formatter, &entry.key, r",=\")?;
            formatter.write_char('=')?;
            write_piece(formatter, &entry.value, r",\")?;
        }
        Ok(())
    }
}

fn write_piece(out: &mut impl Write, bytes: &[u8], special: &str) -> fmt::Result {
    fn write_hex(out: &mut impl Write, bytes: &[u8]) -> fmt::Result {
        bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
    }
    // Space at either end would be lost to the eye, and to whoever copies the text.
    let (leading, rest) = bytes.split_at(bytes.len() - bytes.trim_ascii_start().len());
    let (middle, trailing) = rest.split_at(rest.trim_ascii_end().len());
    write_hex(out, leading)?;
    for chunk in middle.utf8_chunks() {
        let mut follows_a_letter = false;
        for character in chunk.valid().chars() {
            let is_legible = text::is_legible(character, follows_a_letter);
            follows_a_letter = is_legible && (character.is_alphabetic() || !character.is_ascii());
            if special.contains(character) {
                write!(out, "\\{character}")?;
            } else if is_legible {
                out.write_char(character)?;
            } else {
                write_hex(out, character.encode_utf8(&mut [0; 4]).as_bytes())?;
            }
        }
        write_hex(out, chunk.invalid())?;
    }
    write_hex(out, trailing)
}

impl std::str::FromStr for Pairs {
    type Err = String;

    /// A backslash makes the next `,`, `=` or `\` literal, and `\xNN` is any byte.
    fn from_str(text: &str) -> Result<Self, String> {
        let (mut entries, mut key, mut piece) = (Vec::new(), None, Vec::new());
        let mut rest = text.as_bytes();
        loop {
            let (byte, length) = match rest {
                [b'\\', literal @ (b',' | b'=' | b'\\'), ..] => (*literal, 2),
                [b'\\', b'x', high, low, ..] if let Some(byte) = hex_byte(*high, *low) => (byte, 4),
                [b'=', after @ ..] if key.is_none() => {
                    (key, rest) = (Some(std::mem::take(&mut piece)), after);
                    continue;
                }
                [] | [b',', ..] => {
                    let number = entries.len() + 1;
                    let key = key.take().filter(|key| !key.is_empty());
                    let key = key.ok_or(format!(
                        "entry {number} is not key=value (write \\, for a comma in a value)"
                    ))?;
                    entries.push(Entry::new(key, std::mem::take(&mut piece)));
                    if rest.split_off_first().is_none() {
                        return Ok(Self(entries));
                    }
                    continue;
                }
                [space, ..] if space.is_ascii_whitespace() => {
                    let (run, after) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
                    // Space around a key or a value is only layout; `\x20` keeps it.
                    let ends_a_key = key.is_none() && after.starts_with(b"=");
                    if !piece.is_empty() && !ends_a_key && !matches!(after, [] | [b',', ..]) {
                        piece.extend_from_slice(run);
                    }
                    rest = after;
                    continue;
                }
                [byte, ..] => (*byte, 1),
            };
            piece.push(byte);
            rest = &rest[length..];
        }
    }
}

impl TryFrom<String> for Pairs {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_hold_any_bytes() {
        let parsed: Pairs = r"path=/a?b=c\,d, key=\xff\\x00,empty=,dir=C:\temp".parse().unwrap();
        let expected = [
            ("path", &b"/a?b=c,d"[..]),
            ("key", b"\xff\\x00"),
            ("empty", b""),
            ("dir", b"C:\\temp"),
        ];
        assert_eq!(parsed.0, expected.map(|(key, value)| Entry::new(key, value)));
    }

    #[test]
    fn space_around_a_key_or_a_value_is_dropped() {
        let expected = vec![Entry::new("a b", "c = d"), Entry::new("e", " f ")];
        assert_eq!(r" a b = c = d , e = \x20f\x20 ".parse(), Ok(Pairs(expected)));
    }

    #[test]
    fn written_text_is_visible() {
        let pairs = Pairs(vec![Entry::new("a=b", "é,\u{202e}= x "), Entry::new("c", b"\xff\n\\")]);
        assert_eq!(pairs.to_string(), r"a\=b=é\,\xe2\x80\xae= x\x20,c=\xff\x0a\\");
    }

    #[test]
    fn whatever_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b" \t\n\0,=\\x0fa\"\xc2\x85\xc3\xa9\xff";
        let mut piece = |shortest| -> Vec<u8> {
            (0..random.usize(shortest..8)).map(|_| *random.choice(alphabet).unwrap()).collect()
        };
        for _ in 0..5_000 {
            let pairs = Pairs(vec![Entry::new(piece(1), piece(0)), Entry::new(piece(1), piece(0))]);
            assert_eq!(pairs.to_string().parse(), Ok(pairs));
        }
    }

    #[test]
    fn a_malformed_entry_is_named() {
        for (text, number) in [("", 1), ("user", 1), ("=a", 1), ("a=1,b", 2), ("a=1,", 2)] {
            assert!(
                text.parse::<Pairs>().unwrap_err().starts_with(&format!("entry {number} ")),
                "{text}"
            );
        }
    }
}
