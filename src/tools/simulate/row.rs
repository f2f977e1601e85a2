//! One request of the traffic, and how columns map to its descriptors.

use std::str::FromStr;

use bytes::Bytes;

use super::Template;
use super::time::TimeFormat;
use super::values::{Packed, Values};
use crate::algorithm::Micros;
use crate::descriptor::Entry;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub time: Micros,
    pub cost: Option<u64>,
    /// How long the request took. It is read only if the mapping needs it.
    pub duration: Option<Micros>,
    /// One for each entry of each of the mapping's descriptors. `None` drops its descriptor.
    pub values: Values,
}

/// Where a column is `None`, the usual names are tried.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub descriptors: Vec<DescriptorSpec>,
    pub log_format: Option<Template>,
    pub time_column: Option<String>,
    pub date_column: Option<String>,
    pub time_format: Option<TimeFormat>,
    /// Envoy's `xff_num_trusted_hops`.
    pub trusted_hops: usize,
    /// `None` makes every request cost 1.
    pub cost_column: Option<String>,
    /// If set, only the descriptors with this key have the cost.
    pub cost_key: Option<String>,
    /// The cost is known only after the response.
    pub cost_is_reported: bool,
    /// Each request holds a place under `concurrent` limits until it ends.
    pub holds_places: bool,
    pub duration_column: Option<String>,
    /// What a duration of 1 means. `None` is Envoy's millisecond.
    pub duration_unit: Option<Micros>,
}

/// What a descriptor is in every row.
pub(super) struct Shape {
    keys: Vec<Bytes>,
    /// The index of the first descriptor with the same keys, whose clients it shares.
    pub kind: usize,
    pub charging: Charging,
}

impl Shape {
    pub(super) fn entries(&self, values: Packed<'_>) -> impl Iterator<Item = Entry> {
        let entry = |(key, value): (&Bytes, _)| Entry {
            key: key.clone(),
            value: Bytes::copy_from_slice(value),
        };
        self.keys.iter().zip(values.flatten()).map(entry)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charging {
    /// A cost of 1.
    PerRequest,
    /// The row's cost, as the request starts.
    AtStart,
    /// A look as the request starts, and a report of the row's cost as it ends.
    AtEnd,
}

impl Charging {
    /// The descriptor's own cost in the call that Envoy makes before the request.
    pub(crate) fn first_cost(self, row: &Row) -> Option<u64> {
        match self {
            Self::PerRequest => None,
            Self::AtStart => row.cost,
            Self::AtEnd => Some(0),
        }
    }
}

impl Mapping {
    pub(super) fn entries(&self) -> impl Iterator<Item = &(String, Source)> {
        self.descriptors.iter().flat_map(|descriptor| &descriptor.0)
    }

    pub(super) fn charging(&self, descriptor: &DescriptorSpec) -> Charging {
        let has_key = |wanted: &String| descriptor.0.iter().any(|(key, _)| key == wanted);
        let has_cost = self.cost_column.is_some() && self.cost_key.as_ref().is_none_or(has_key);
        match (has_cost, self.cost_is_reported) {
            (false, _) => Charging::PerRequest,
            (true, false) => Charging::AtStart,
            (true, true) => Charging::AtEnd,
        }
    }

    pub(super) fn shapes(&self) -> Vec<Shape> {
        let mut shapes = Vec::<Shape>::new();
        for descriptor in &self.descriptors {
            let keys: Vec<Bytes> = descriptor.0.iter().map(|(key, _)| key.clone().into()).collect();
            let kind =
                shapes.iter().position(|earlier| earlier.keys == keys).unwrap_or(shapes.len());
            shapes.push(Shape { keys, kind, charging: self.charging(descriptor) });
        }
        shapes
    }
}

impl Row {
    /// Each descriptor that Envoy would send, with its values: it drops one that lacks a value or
    /// its cost.
    pub(super) fn descriptors<'a>(
        &'a self,
        shapes: &'a [Shape],
    ) -> impl Iterator<Item = (&'a Shape, Packed<'a>)> {
        let mut rest = self.values.iter();
        shapes.iter().filter_map(move |shape| {
            let values = rest.take_present(shape.keys.len())?;
            (shape.charging != Charging::AtStart || self.cost.is_some()).then_some((shape, values))
        })
    }

    /// When the request ends, after waiting for `delay`.
    pub(super) fn end(&self, delay: Micros) -> Micros {
        self.time + delay + self.duration.unwrap_or(0)
    }

    /// When the request ends after waiting for `delay`, and the cost to report then, if it has one.
    pub(super) fn report(&self, delay: Micros) -> Option<(Micros, u64)> {
        Some((self.end(delay), self.cost.filter(|&cost| cost > 0)?))
    }
}

/// Entries separated by commas, each `KEY`, `KEY=COLUMN` or `KEY:=VALUE`.
#[derive(Clone, Debug)]
pub struct DescriptorSpec(pub Vec<(String, Source)>);

#[derive(Clone, Debug)]
pub enum Source {
    Column(String),
    Constant(Bytes),
}

impl FromStr for DescriptorSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entry = |text: &str| {
            let (key, source) = text.split_once('=').unwrap_or((text, text));
            let (key, source) = (key.trim(), source.trim().to_owned());
            match key.strip_suffix(':') {
                Some(key) if !key.is_empty() => Ok((key.into(), Source::Constant(source.into()))),
                None if !key.is_empty() && !source.is_empty() => {
                    Ok((key.into(), Source::Column(source)))
                }
                _ => Err("each entry is KEY, KEY=COLUMN or KEY:=VALUE"),
            }
        };
        text.split(',').map(entry).collect::<Result<_, _>>().map(Self)
    }
}
