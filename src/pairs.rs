//! Descriptors as people type them: `key=value,key=value`.

use crate::descriptor::Entry;

/// One descriptor's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pairs(pub Vec<Entry>);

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
                    let key = key.take().filter(|key| !key.trim_ascii().is_empty());
                    let key = key.ok_or(format!(
                        "entry {number} is not key=value (write \\, for a comma in a value)"
                    ))?;
                    entries.push(Entry::new(key.trim_ascii(), std::mem::take(&mut piece)));
                    if rest.split_off_first().is_none() {
                        return Ok(Self(entries));
                    }
                    continue;
                }
                [byte, ..] => (*byte, 1),
            };
            piece.push(byte);
            rest = &rest[length..];
        }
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
    fn a_malformed_entry_is_named() {
        for (text, number) in [("", 1), ("user", 1), ("=a", 1), ("a=1,b", 2), ("a=1,", 2)] {
            assert!(
                text.parse::<Pairs>().unwrap_err().starts_with(&format!("entry {number} ")),
                "{text}"
            );
        }
    }
}
