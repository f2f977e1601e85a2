//! One request of the traffic, and how columns map to its descriptors.

use std::str::FromStr;

use bytes::Bytes;
use smallvec::SmallVec;

use super::time::TimeFormat;
use crate::algorithm::Micros;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub time: Micros,
    /// `None` without a cost column.
    pub cost: Option<u64>,
    /// One for each entry of each of the mapping's descriptors. `None` drops its descriptor.
    pub values: SmallVec<[Option<Bytes>; 2]>,
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub descriptors: Vec<DescriptorSpec>,
    /// `None` looks for the usual names.
    pub time_column: Option<String>,
    pub time_format: Option<TimeFormat>,
    pub cost_column: Option<String>,
}

impl Mapping {
    pub(super) fn entries(&self) -> impl Iterator<Item = &(String, Source)> {
        self.descriptors.iter().flat_map(|descriptor| &descriptor.0)
    }

    /// Each descriptor's keys.
    pub(super) fn keys(&self) -> Vec<Vec<Bytes>> {
        let keys = |descriptor: &DescriptorSpec| {
            descriptor.0.iter().map(|(key, _)| key.clone().into()).collect()
        };
        self.descriptors.iter().map(keys).collect()
    }
}

impl Row {
    /// The keys and values of each descriptor that has all of its values.
    pub(super) fn descriptors<'a>(
        &'a self,
        keys: &'a [Vec<Bytes>],
    ) -> impl Iterator<Item = impl Iterator<Item = (&'a Bytes, &'a Bytes)>> {
        let mut rest = &self.values[..];
        keys.iter().filter_map(move |keys| {
            let values = rest.split_off(..keys.len())?;
            (!values.contains(&None)).then(|| keys.iter().zip(values.iter().flatten()))
        })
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
