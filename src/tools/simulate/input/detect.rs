//! Finds the input's format from its first line that is a header or a request.

use std::io::BufRead;

use anyhow::{anyhow, bail, ensure};

use super::builder::RowBuilder;
use super::json::JsonFormat;
use super::lines::{MAX_LINE, read_line};
use super::log::LogFormat;
use super::template::Template;
use super::text::TextFormat;
use super::wrapping::Wrapping;
use crate::tools::table::{Header, MAX_TITLE_LINES};

/// How far down a log's first request may be, below start-up messages.
const MAX_START_UP_LINES: u64 = 10_000;

pub(super) enum Format {
    Table(Header),
    Log(Wrapping, Box<dyn LogFormat>),
}

/// What came close to being understood, which makes the best complaint if nothing is.
#[derive(Default)]
struct NearMisses {
    json: Option<Wrapping>,
    time: Option<anyhow::Error>,
    header: Option<Header>,
}

/// Adds the lines that it reads to `head`.
pub(super) fn format(
    input: &mut impl BufRead,
    head: &mut Vec<u8>,
    builder: &mut RowBuilder,
    given: Option<&Template>,
) -> anyhow::Result<Format> {
    let (mut misses, mut line) = (NearMisses::default(), Vec::new());
    for number in 1..=MAX_START_UP_LINES {
        if head.len() > MAX_LINE || !read_line(input, &mut line)? {
            break;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        head.extend_from_slice(line);
        ensure!(!line.contains(&0), "this is not UTF-8 text: decompress it, or save it as UTF-8");
        for (wrapping, text) in Wrapping::candidates(line) {
            let text = text.trim_ascii();
            if given.is_none() && JsonFormat::may_be_object(text) {
                misses.json.get_or_insert(wrapping);
                let mut format = JsonFormat::new(builder);
                if format.is_request(text) {
                    return Ok(Format::Log(wrapping, Box::new(format)));
                }
            } else if let Some(format) = TextFormat::of(text, given, builder, &mut misses.time)? {
                return Ok(Format::Log(wrapping, Box::new(format)));
            }
        }
        if given.is_none() && number <= MAX_TITLE_LINES {
            let header = Header::parse(line, number, &builder.columns);
            if header.is_complete(&builder.columns) {
                return Ok(Format::Table(header));
            }
            misses.header = Some(header.or_better(misses.header));
        }
        if given.is_none() && head.trim_ascii_start().starts_with(b"[{") {
            break;
        }
    }
    match (head.trim_ascii_start(), misses) {
        ([], _) => bail!("the input is empty"),
        (_, NearMisses { time: Some(problem), .. }) => Err(problem),
        _ if given.is_some() => bail!("no line fits --log-format"),
        ([b'[', b'\n' | b'{', ..], _) => {
            bail!("this is a JSON array, not one object a line: pipe it through jq -c '.[]'")
        }
        ([b'{', b'\n', ..], _) => {
            bail!("this JSON is not one object a line: pipe it through jq -c .")
        }
        // Reading it names the line or the field that is at fault.
        (_, NearMisses { json: Some(wrapping), .. }) => {
            Ok(Format::Log(wrapping, Box::new(JsonFormat::new(builder))))
        }
        (_, NearMisses { header: Some(header), .. }) if header.is_plausible() => {
            Err(header.complaint(&builder.columns))
        }
        _ => Err(anyhow!(
            "no line is a CSV header, a JSON object, or a request in the default format of Envoy, \
             Istio, nginx or Apache: describe the lines with --log-format"
        )),
    }
}
