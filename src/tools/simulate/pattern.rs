//! Made traffic: bursts and steady streams.

use std::str::FromStr;

use bytes::Bytes;

use super::row::Source;
use super::{Mapping, Row, Rows};
use crate::algorithm::{MAX_WAIT, Micros};
use crate::rules::{durations, parse_rate};
use crate::runtime::clock::micros;
use crate::tools::offline::ORIGIN;

/// `burst:COUNT` or `steady:RATE:DURATION`, then `@START` unless it starts at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    start: Micros,
    calls: u64,
    /// This many calls in each `period`, evenly spaced.
    count: u64,
    period: Micros,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = |text: &str| match durations::parse(text).map(micros) {
            Ok(span) if span <= MAX_WAIT => Ok(span),
            Ok(_) => Err(format!("`{text}` is too long")),
            Err(error) => Err(format!("`{text}`: {error}")),
        };
        let (shape, start) = text.trim().split_once('@').unwrap_or((text.trim(), "0s"));
        let start = duration(start)?;
        match shape.split(':').collect::<Vec<_>>()[..] {
            ["burst", calls] => {
                let calls =
                    calls.parse().map_err(|_| format!("`{calls}` is not a whole number"))?;
                Ok(Self { start, calls, count: 1, period: 0 })
            }
            ["steady", rate, length] => {
                let (count, period) = parse_rate(rate)?;
                let period = period.length();
                let calls =
                    (u128::from(duration(length)?) * u128::from(count)).div_ceil(period.into());
                Ok(Self { start, calls: calls.try_into().unwrap_or(u64::MAX), count, period })
            }
            _ => Err("write burst:10, burst:10@3s, steady:20/s:5s or steady:20/s:5s@1m".into()),
        }
    }
}

impl Pattern {
    pub(crate) fn calls(&self) -> u64 {
        self.calls
    }

    fn time_of(&self, call: u64) -> Option<Micros> {
        let offset = || u128::from(call) * u128::from(self.period) / u128::from(self.count);
        (call < self.calls).then(|| ORIGIN + self.start + offset() as Micros)
    }
}

/// The calls of all `patterns` in time order. Every column holds `client-N`, each client in turn.
pub(crate) fn make_rows<'a>(
    patterns: &'a [Pattern],
    clients: u64,
    duration: Option<Micros>,
    mapping: &'a Mapping,
) -> Rows<'a> {
    let mut made = vec![0; patterns.len()];
    Box::new((1..=clients).cycle().map_while(move |client| {
        let upcoming = patterns.iter().zip(&mut made);
        let upcoming = upcoming.filter_map(|(pattern, made)| Some((pattern.time_of(*made)?, made)));
        let (time, made) = upcoming.min_by_key(|(time, _)| *time)?;
        *made += 1;
        let values = mapping.entries().map(|(_, source)| match source {
            Source::Constant(value) => Some(value.clone()),
            Source::Column(_) => Some(Bytes::from(format!("client-{client}"))),
        });
        Some(Ok(Some(Row { time, duration, values: values.collect(), ..Row::default() })))
    }))
}
