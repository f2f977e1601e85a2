//! The client's side of one HTTP/2 connection, as bytes in and bytes out.

use std::collections::VecDeque;

use anyhow::{Context, bail};
use foldhash::HashMap;

use super::frames::{self, Frame, HeaderBlocks, word};
use super::messages::{CallResult, Failure};
use super::schedule::Call;

/// How a call left its connection. `None` means that the server promises it did not process it.
pub(super) type Ending = (Call, Option<CallResult>);

struct Stream {
    call: Call,
    outcome: Option<CallResult>,
    /// The start of a message that spans frames.
    partial: Vec<u8>,
}

/// The rest of a body that is waiting for flow-control credit.
struct Upload {
    stream: u32,
    rest: Vec<u8>,
    window: i64,
}

pub(super) struct Connection {
    /// Bytes for the server. The caller removes what it has written.
    pub output: Vec<u8>,
    headers: HeaderBlocks,
    streams: HashMap<u32, Stream>,
    uploads: VecDeque<Upload>,
    next_stream: u32,
    has_settings: bool,
    is_closing: bool,
    uses_header_table: bool,
    max_streams: usize,
    send_window: i64,
    new_stream_window: i64,
    /// Received since the server's connection window was last topped up. Stream windows need no
    /// updates: they are four times the largest gRPC message that clients accept.
    consumed: u32,
}

impl Connection {
    pub(super) fn new(headers: HeaderBlocks) -> Self {
        let mut output = Vec::new();
        frames::preface(&mut output);
        Self {
            output,
            headers,
            streams: HashMap::default(),
            uploads: VecDeque::new(),
            next_stream: 1,
            has_settings: false,
            is_closing: false,
            uses_header_table: true,
            max_streams: usize::MAX,
            send_window: frames::DEFAULT_WINDOW.into(),
            new_stream_window: frames::DEFAULT_WINDOW.into(),
            consumed: 0,
        }
    }

    pub(crate) fn has_settings(&self) -> bool {
        self.has_settings
    }

    /// Whether it will never take another call.
    pub(crate) fn is_spent(&self) -> bool {
        self.is_closing || self.next_stream > frames::LAST_STREAM
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn has_room(&self, in_flight: usize) -> bool {
        !self.is_spent() && self.streams.len() < in_flight.min(self.max_streams)
    }

    pub(super) fn send(&mut self, call: Call, (header, body): (&[u8], &[u8])) {
        let stream = self.next_stream;
        self.next_stream += 2;
        let block = match stream {
            _ if !self.uses_header_table => &self.headers.tableless,
            1 => &self.headers.first,
            _ => &self.headers.later,
        };
        match header {
            [] => frames::headers(&mut self.output, stream, block),
            _ => frames::headers(&mut self.output, stream, &[block, header].concat()),
        }
        self.streams.insert(stream, Stream { call, outcome: None, partial: Vec::new() });

        let mut window = self.new_stream_window;
        let sent =
            write_allowed(&mut self.output, stream, body, [&mut self.send_window, &mut window]);
        if sent < body.len() {
            self.uploads.push_back(Upload { stream, rest: body[sent..].to_vec(), window });
        }
    }

    /// Handles the whole frames in `input`, and returns how many bytes they took.
    pub(crate) fn receive(
        &mut self,
        input: &[u8],
        endings: &mut Vec<Ending>,
    ) -> anyhow::Result<usize> {
        if !self.has_settings && input.get(3).is_some_and(|&kind| kind != frames::SETTINGS) {
            bail!("the server answered in another protocol");
        }
        let mut rest = input;
        while let Some((frame, after)) = Frame::split(rest) {
            self.handle(frame, endings).context("the server sent a malformed HTTP/2 frame")?;
            rest = after;
        }
        self.uploads.retain_mut(|upload| {
            let windows = [&mut self.send_window, &mut upload.window];
            let sent = write_allowed(&mut self.output, upload.stream, &upload.rest, windows);
            upload.rest.drain(..sent);
            !upload.rest.is_empty()
        });
        Ok(input.len() - rest.len())
    }

    /// Fails every open call, and takes no more.
    pub(crate) fn abandon(&mut self, endings: &mut Vec<Ending>) {
        self.is_closing = true;
        let failed = Some(CallResult::Failed(Failure::Disconnected));
        endings.extend(self.streams.drain().map(|(_, stream)| (stream.call, failed)));
    }

    fn handle(&mut self, frame: Frame<'_>, endings: &mut Vec<Ending>) -> Option<()> {
        let Frame { kind, flags, stream: id, payload } = frame;
        match kind {
            frames::DATA => self.read_data(frame)?,
            frames::RST_STREAM => {
                let was_processed = word(payload)? != frames::REFUSED_STREAM;
                let outcome = was_processed.then_some(CallResult::Failed(Failure::Reset));
                self.cancel_upload(id);
                endings.extend(self.streams.remove(&id).map(|stream| (stream.call, outcome)));
            }
            frames::SETTINGS if flags & frames::ACK == 0 => {
                for setting in payload.chunks(6) {
                    let (name, value) = setting.split_first_chunk()?;
                    self.apply_setting(u16::from_be_bytes(*name), word(value)?);
                }
                self.has_settings = true;
                Frame { flags: frames::ACK, payload: &[], ..frame }.write(&mut self.output);
            }
            frames::PING if flags & frames::ACK == 0 => {
                Frame { flags: frames::ACK, ..frame }.write(&mut self.output);
            }
            frames::GOAWAY => {
                let last = word(payload)? & frames::LAST_STREAM;
                self.is_closing = true;
                self.uploads.retain(|upload| upload.stream <= last);
                let unprocessed = self.streams.extract_if(|&id, _| id > last);
                endings.extend(unprocessed.map(|(_, stream)| (stream.call, None)));
            }
            frames::WINDOW_UPDATE => {
                let credit = i64::from(word(payload)? & frames::LAST_STREAM);
                if id == 0 {
                    self.send_window += credit;
                } else if let Some(upload) = self.uploads.iter_mut().find(|it| it.stream == id) {
                    upload.window += credit;
                }
            }
            _ => {}
        }
        if matches!(kind, frames::DATA | frames::HEADERS)
            && flags & frames::END_STREAM != 0
            && let Some(stream) = self.streams.remove(&id)
        {
            if self.cancel_upload(id) {
                frames::reset(&mut self.output, id, frames::CANCEL);
            }
            let outcome = stream.outcome.unwrap_or(CallResult::Failed(Failure::NoMessage));
            endings.push((stream.call, Some(outcome)));
        }
        Some(())
    }

    fn read_data(&mut self, frame: Frame<'_>) -> Option<()> {
        self.consumed += frame.payload.len() as u32;
        if self.consumed >= frames::CONNECTION_WINDOW / 2 {
            frames::window_update(&mut self.output, 0, std::mem::take(&mut self.consumed));
        }
        let mut data = frame.payload;
        if frame.flags & frames::PADDED != 0 {
            let (&padding, rest) = data.split_first()?;
            data = &rest[..rest.len().checked_sub(padding.into())?];
        }
        if let Some(stream) = self.streams.get_mut(&frame.stream) {
            if stream.outcome.is_none() && stream.partial.is_empty() {
                stream.outcome = CallResult::of(data);
            }
            if stream.outcome.is_none() {
                stream.partial.extend_from_slice(data);
                stream.outcome = CallResult::of(&stream.partial);
            }
        }
        Some(())
    }

    fn apply_setting(&mut self, name: u16, value: u32) {
        match name {
            frames::HEADER_TABLE_SIZE => {
                self.uses_header_table &= value >= frames::DEFAULT_TABLE_SIZE;
            }
            frames::MAX_CONCURRENT_STREAMS => self.max_streams = value as usize,
            frames::INITIAL_WINDOW_SIZE => {
                let change = i64::from(value) - self.new_stream_window;
                self.new_stream_window += change;
                self.uploads.iter_mut().for_each(|upload| upload.window += change);
            }
            _ => {}
        }
    }

    /// Whether part of the stream's body was still unsent.
    fn cancel_upload(&mut self, stream: u32) -> bool {
        let position = self.uploads.iter().position(|upload| upload.stream == stream);
        position.and_then(|position| self.uploads.remove(position)).is_some()
    }
}

/// Writes as much of `body` as both windows allow, and returns how much that was.
fn write_allowed(out: &mut Vec<u8>, stream: u32, body: &[u8], windows: [&mut i64; 2]) -> usize {
    let allowed = (*windows[0]).min(*windows[1]).clamp(0, body.len() as i64);
    windows.into_iter().for_each(|window| *window -= allowed);
    let allowed = allowed as usize;
    frames::data(out, stream, &body[..allowed], allowed == body.len());
    allowed
}

#[cfg(test)]
mod tests;
