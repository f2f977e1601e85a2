//! What container runtimes and their tools put around each line of a log.

use std::borrow::Cow;

use serde::Deserialize;

#[derive(Clone, Copy)]
pub(super) enum Wrapping {
    Prefixes(&'static [Prefix]),
    /// Docker's `json-file` driver: `{"log":"...\n","stream":"stdout","time":"..."}`.
    Docker,
}

#[derive(Clone, Copy)]
pub(super) enum Prefix {
    /// `kubectl logs --prefix`: `[pod/envoy-5d8/envoy]`.
    Pod,
    /// `docker compose logs`: `envoy-1  |`.
    Service,
    /// `--timestamps`, containerd and CRI-O: `2026-03-14T13:00:00.123456789Z`.
    Timestamp,
    /// containerd and CRI-O: `stdout F`, or `stdout P` for a part of a long line.
    Stream,
}

/// Longer ones first, so that no prefix passes for a field of the log.
const PREFIXES: [&[Prefix]; 7] = [
    &[Prefix::Timestamp, Prefix::Stream],
    &[Prefix::Pod, Prefix::Timestamp],
    &[Prefix::Service, Prefix::Timestamp],
    &[Prefix::Pod],
    &[Prefix::Service],
    &[Prefix::Timestamp],
    &[],
];

pub(super) struct Unwrapped<'a> {
    pub text: Cow<'a, [u8]>,
    /// The runtime split a long line, and the next one continues it.
    pub is_partial: bool,
}

impl Wrapping {
    /// Each wrapping that `line` may have, with the text inside.
    pub(crate) fn candidates(line: &[u8]) -> Vec<(Self, Cow<'_, [u8]>)> {
        let open = |wrapping: Self| Some((wrapping, wrapping.unwrap(line)?.text));
        match open(Self::Docker) {
            Some(docker) => vec![docker],
            None => PREFIXES.into_iter().map(Self::Prefixes).filter_map(open).collect(),
        }
    }

    /// `None` if `line` is not wrapped in this way.
    pub(super) fn unwrap(self, line: &[u8]) -> Option<Unwrapped<'_>> {
        let Self::Prefixes(prefixes) = self else {
            // Only the first field is of use.
            let log = line.strip_prefix(br#"{"log":"#)?;
            let log = String::deserialize(&mut serde_json::Deserializer::from_slice(log)).ok()?;
            return Some(Unwrapped {
                is_partial: !log.ends_with('\n'),
                text: log.into_bytes().into(),
            });
        };
        let (mut rest, mut is_partial) = (line.strip_suffix(b"\n").unwrap_or(line), false);
        for prefix in prefixes {
            let word;
            (word, rest) = first_word(rest);
            match (prefix, word) {
                (Prefix::Pod, [b'[', name @ .., b']']) if name.starts_with(b"pod/") => {}
                (Prefix::Service, _) => rest = rest.trim_ascii_start().strip_prefix(b"| ")?,
                (Prefix::Timestamp, [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..]) => {}
                (Prefix::Stream, b"stdout" | b"stderr") => {
                    let tag;
                    (tag, rest) = first_word(rest);
                    is_partial = tag.starts_with(b"P");
                }
                _ => return None,
            }
        }
        Some(Unwrapped { text: rest.into(), is_partial })
    }
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}
