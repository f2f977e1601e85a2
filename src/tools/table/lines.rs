//! Gives every line the same ending, so that lines are numbered as an editor shows them.

use std::io::{self, BufRead, Read};

/// Bounds the memory that input without line ends can take.
pub(crate) const MAX_LINE: usize = 16 << 20;
pub(crate) const LINE_TOO_LONG: &str = "a line is longer than 16 MiB";

/// Replaces `line` with the next one, and says whether there was one. It is `read_until` with a
/// faster search.
pub(crate) fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let buffer = input.fill_buf()?;
        let end = memchr::memchr(b'\n', buffer);
        let length = end.map_or(buffer.len(), |at| at + 1);
        line.extend_from_slice(&buffer[..length]);
        input.consume(length);
        if end.is_some() || length == 0 {
            return Ok(!line.is_empty());
        }
    }
}

/// Turns CRLF and CR into LF, and ends the last line.
pub(crate) struct UnixLines<R> {
    input: R,
    follows_cr: bool,
    /// Bytes since the last line end.
    open_bytes: usize,
}

impl<R> UnixLines<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, follows_cr: false, open_bytes: 0 }
    }

    /// Returns the new length.
    fn convert(&mut self, bytes: &mut [u8]) -> usize {
        let (mut from, mut to) = (0, 0);
        while from < bytes.len() {
            if std::mem::take(&mut self.follows_cr) && bytes[from] == b'\n' {
                from += 1;
            }
            let cr = memchr::memchr(b'\r', &bytes[from..]);
            let length = cr.map_or(bytes.len() - from, |at| at + 1);
            bytes.copy_within(from..from + length, to);
            (from, to) = (from + length, to + length);
            if cr.is_some() {
                bytes[to - 1] = b'\n';
                self.follows_cr = true;
            }
        }
        to
    }
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.input.read(buffer)?;
            if length == 0 {
                let is_open = std::mem::take(&mut self.open_bytes) > 0;
                return if is_open { (&b"\n"[..]).read(buffer) } else { Ok(0) };
            }
            let length = self.convert(&mut buffer[..length]);
            let last_end = memchr::memrchr(b'\n', &buffer[..length]);
            self.open_bytes = last_end.map_or(self.open_bytes + length, |at| length - at - 1);
            if self.open_bytes > MAX_LINE {
                return Err(io::Error::other(LINE_TOO_LONG));
            }
            if length > 0 {
                return Ok(length);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_convert_wherever_a_read_splits_them() {
        let text = b"a\r\n\r\nb\r\rc\n\nd";
        for split in 0..text.len() {
            let lines = UnixLines::new(text[..split].chain(&text[split..]));
            assert_eq!(io::read_to_string(lines).unwrap(), "a\n\nb\n\nc\n\nd\n");
        }
    }
}
