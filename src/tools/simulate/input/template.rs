//! Envoy's format strings, used backwards: to split a line into its fields.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use smallvec::SmallVec;

/// `%NAME%`, with optional `(arguments)` and `:length`, or the `%%` that stands for one `%`.
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%%|%([A-Z0-9_]+)(?:\((.*?)\))?(?::[0-9]+)?%").expect("the pattern is valid")
});

pub(super) type Cells<'a> = SmallVec<[&'a [u8]; 24]>;

#[derive(Clone, Debug)]
pub struct Template {
    /// The text before the first field.
    start: Vec<u8>,
    pub(super) fields: Vec<Field>,
    /// More fields may follow the last.
    pub(super) is_open: bool,
    /// A quote inside a field is written `\"`, as Apache does. Envoy escapes nothing.
    pub(super) has_escapes: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    /// What `--descriptor` may call it. The first is the one to show.
    pub names: Vec<String>,
    kind: Kind,
    /// The text between this field and the next.
    end: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Text,
    Number,
    /// With its strftime pattern, which may hold the text that ends the field.
    Time(String),
    /// May be a list, with a space after each comma.
    Addresses,
    /// Holds whatever a client sent, quotes included. The template has this many after its start.
    UserAgent {
        quotes: usize,
    },
}

impl FromStr for Template {
    type Err = String;

    fn from_str(format: &str) -> Result<Self, String> {
        // As copied from between double quotes in Envoy's configuration.
        let format = format.replace("\\\"", "\"").replace("\\t", "\t").replace("\\n", "\n");
        let format = format.trim();
        let (mut start, mut fields, mut done) = (Vec::new(), Vec::<Field>::new(), 0);
        for operator in OPERATOR.captures_iter(format) {
            let whole = operator.get_match();
            let text = fields.last_mut().map_or(&mut start, |last| &mut last.end);
            text.extend_from_slice(&format.as_bytes()[done..whole.start()]);
            done = whole.end();
            let Some(name) = operator.get(1) else {
                text.push(b'%');
                continue;
            };
            if fields.last().is_some_and(|last| last.end.is_empty()) {
                return Err(format!(
                    "nothing separates {} from the field before it",
                    whole.as_str()
                ));
            }
            let arguments = operator.get(2).map_or("", |arguments| arguments.as_str());
            fields.push(Field::new(name.as_str(), arguments, &format[done..]));
        }
        let last = fields.last_mut().ok_or(
            "write an Envoy format string, such as '[%START_TIME%] %DOWNSTREAM_REMOTE_ADDRESS%'",
        )?;
        last.end.extend_from_slice(&format.as_bytes()[done..]);
        Ok(Self { start, fields, is_open: false, has_escapes: false })
    }
}

impl Field {
    /// `following` is the rest of the format string.
    fn new(operator: &str, arguments: &str, following: &str) -> Self {
        let (operator, lowered) = (operator.to_lowercase(), arguments.to_lowercase());
        let is_time = operator.starts_with("start_time") || operator.starts_with("emit_time");
        let mut names: Vec<String> = match &*operator {
            _ if is_time => vec![operator.trim_end_matches("_local").into()],
            "path" => Vec::new(),
            // A header and its alternative, `A?B`, or a path through metadata, `A:B`.
            _ => lowered.rsplit(['?', ':']).filter(|it| !it.is_empty()).map(Into::into).collect(),
        };
        let kind = match names.first().unwrap_or(&operator).as_str() {
            _ if is_time => Kind::Time(arguments.into()),
            "response_code" | "bytes_received" | "bytes_sent" | "duration" => Kind::Number,
            "x-forwarded-for" | "remote_address" => Kind::Addresses,
            "user-agent" if following.starts_with('"') => {
                Kind::UserAgent { quotes: following.matches('"').count() }
            }
            _ => Kind::Text,
        };
        if !names.contains(&operator) {
            names.push(operator);
        }
        Self { names, kind, end: Vec::new() }
    }

    fn accepts(&self, cell: &[u8]) -> bool {
        self.kind != Kind::Number || cell == b"-" || cell.iter().all(u8::is_ascii_digit)
    }
}

impl Template {
    /// Whether `line` fits. If not, `cells` has the fields up to where it stops fitting.
    pub(super) fn split<'a>(&self, line: &'a [u8], cells: &mut Cells<'a>) -> bool {
        // Spare quotes are most likely the user agent's, and would shift every field after it.
        (!self.is_open && self.split_as(line, cells, true)) || self.split_as(line, cells, false)
    }

    fn split_as<'a>(&self, line: &'a [u8], cells: &mut Cells<'a>, agent_has_quotes: bool) -> bool {
        cells.clear();
        let Some(mut rest) = line.strip_prefix(&self.start[..]) else { return false };
        for (index, field) in self.fields.iter().enumerate() {
            let length = match (index + 1 == self.fields.len(), self.is_open) {
                (true, false) => rest.strip_suffix(&field.end[..]).map(<[u8]>::len),
                (true, true) if field.end.is_empty() => {
                    memchr::memchr(b' ', rest).or(Some(rest.len()))
                }
                _ => self.length(field, rest, agent_has_quotes),
            };
            let Some(length) = length.filter(|&length| field.accepts(&rest[..length])) else {
                return false;
            };
            cells.push(&rest[..length]);
            rest = &rest[length + field.end.len()..];
        }
        true
    }

    /// The length of the field that `rest` starts with.
    #[inline]
    fn length(&self, field: &Field, rest: &[u8], agent_has_quotes: bool) -> Option<usize> {
        let (&first, others) = field.end.split_first()?;
        let mut inside = match &field.kind {
            Kind::Time(pattern) => {
                pattern.as_bytes().windows(field.end.len()).filter(|it| *it == field.end).count()
            }
            Kind::UserAgent { quotes } if agent_has_quotes => {
                let spare = memchr::memchr_iter(b'"', rest).count().checked_sub(*quotes)?;
                let at = memchr::memchr_iter(b'"', rest).nth(spare)?;
                return rest[at..].starts_with(&field.end).then_some(at);
            }
            _ => 0,
        };
        for at in memchr::memchr_iter(first, rest) {
            if !others.is_empty() && !rest[at + 1..].starts_with(others) {
                continue;
            }
            let before = &rest[..at];
            let backslashes = || before.iter().rev().take_while(|&&byte| byte == b'\\').count();
            let is_escaped = self.has_escapes && first == b'"' && backslashes() % 2 == 1;
            let is_in_list =
                first == b' ' && field.kind == Kind::Addresses && before.ends_with(b",");
            match inside {
                _ if is_escaped || is_in_list => {}
                0 => return Some(at),
                _ => inside -= 1,
            }
        }
        None
    }

    /// Whether no field holds the separator before it, which would suggest fields that the
    /// template lacks. The last may, since nothing after it could shift.
    pub(super) fn fits_closely(&self, cells: &Cells<'_>) -> bool {
        let inner = cells.iter().skip(1).take(cells.len().saturating_sub(2));
        inner
            .zip(&self.fields)
            .all(|(cell, before)| memchr::memmem::find(cell, &before.end).is_none())
    }
}
