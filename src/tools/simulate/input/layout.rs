//! A shortcut for JSON logs, whose rows mostly differ only in their values.
//!
//! A row that has the same text between its values as one already parsed has the same fields in
//! the same places. Comparing that text takes a third as long as parsing, which matters for the
//! two dozen fields that Istio logs. Any other row goes to the parser.

use std::ops::Range;

use smallvec::SmallVec;

/// For each column, its value as written.
pub(super) type Found<'a> = SmallVec<[Option<&'a str>; 8]>;

pub(super) struct Layout {
    /// The text before each string, number, boolean or null that is a value.
    leads: Vec<Box<[u8]>>,
    tail: Box<[u8]>,
    /// For each column, the index of its value.
    places: Vec<Option<usize>>,
}

impl Layout {
    /// `found` points into `line`, which is valid JSON. `None` if a column holds an object or a list.
    pub(super) fn of(line: &str, found: &Found<'_>) -> Option<Self> {
        let bytes = line.as_bytes();
        let (mut leads, mut starts, mut done, mut at) = (Vec::new(), Vec::new(), 0, 0);
        while at < bytes.len() {
            let Some(end) = scalar_end(bytes, at) else {
                at += 1;
                continue;
            };
            let is_key = bytes[end..].trim_ascii_start().starts_with(b":");
            if !is_key {
                leads.push(bytes[done..at].into());
                starts.push(bytes[at..].as_ptr());
                done = end;
            }
            at = end;
        }
        let place = |value: &Option<&str>| {
            value.map_or(Some(None), |value| starts.binary_search(&value.as_ptr()).ok().map(Some))
        };
        Some(Self {
            leads,
            tail: bytes[done..].into(),
            places: found.iter().map(place).collect::<Option<_>>()?,
        })
    }

    /// `None` if `line` is laid out otherwise.
    pub(super) fn read<'a>(&self, line: &'a str) -> Option<Found<'a>> {
        let (bytes, mut values, mut done) =
            (line.as_bytes(), SmallVec::<[Range<usize>; 32]>::new(), 0);
        for lead in &self.leads {
            if !bytes[done..].starts_with(lead) {
                return None;
            }
            let start = done + lead.len();
            done = scalar_end(bytes, start)?;
            values.push(start..done);
        }
        let value = |place: &Option<usize>| line.get(values[(*place)?].clone());
        (bytes[done..] == *self.tail).then(|| self.places.iter().map(value).collect())
    }
}

/// Where the string, number, boolean or null that starts at `start` ends, if one does.
#[inline]
fn scalar_end(json: &[u8], start: usize) -> Option<usize> {
    let mut end = start + 1;
    match json[start..] {
        [b'"', ..] => loop {
            end += memchr::memchr2(b'"', b'\\', json.get(end..)?)? + 1;
            if json[end - 1] == b'"' {
                return Some(end);
            }
            end += 1;
        },
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(start + 5),
        [b'-' | b'0'..=b'9', ..] => {
            let is_numeric =
                |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
            Some(end + json[end..].iter().take_while(is_numeric).count())
        }
        _ => None,
    }
}
