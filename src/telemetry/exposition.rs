//! Writes Prometheus's text format.

use std::fmt::Display;

use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

use super::Histogram;

/// One scrape's text.
#[derive(Debug, Default)]
pub struct Exposition(pub String);

/// Takes the samples of one metric, whose heading is written with the first of them.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
    /// The type and the help text, until they are written.
    heading: Option<(&'a str, &'a str)>,
}

pub(crate) fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> LabelSet {
    // The exporter takes a backslash for an escape that is already made, and would merge or drop it.
    let label =
        |(name, value): (&str, &str)| Label::new(name.to_owned(), value.replace('\\', r"\\"));
    let key = Key::from_parts("", pairs.into_iter().map(label).collect::<Vec<_>>());
    LabelSet::from_key_and_global(&key, &Default::default())
}

impl Exposition {
    pub fn counter<'a>(&'a mut self, name: &'a str, help: &'a str) -> Family<'a> {
        Family { text: &mut self.0, name, heading: Some(("counter", help)) }
    }

    pub(crate) fn gauge<'a>(&'a mut self, name: &'a str, help: &'a str) -> Family<'a> {
        Family { text: &mut self.0, name, heading: Some(("gauge", help)) }
    }

    pub fn histogram<'a>(&'a mut self, name: &'a str, help: &'a str) -> Family<'a> {
        Family { text: &mut self.0, name, heading: Some(("histogram", help)) }
    }
}

impl Family<'_> {
    /// The only sample, which has no labels.
    pub fn value(mut self, value: impl Display) {
        self.sample(&labels([]), None, value);
    }

    /// One sample for each value of a label.
    pub fn by(mut self, label: &str, samples: impl IntoIterator<Item = (impl AsRef<str>, u64)>) {
        for (value, count) in samples {
            self.sample(&labels([(label, value.as_ref())]), None, count);
        }
    }

    /// `last` is one more label, which is not escaped and so must not be a user's text.
    pub fn sample(
        &mut self,
        labels: &LabelSet,
        last: Option<(&'static str, &str)>,
        value: impl Display,
    ) {
        self.line(None, labels, last, value);
    }

    /// `scale` multiplies the bounds and the sum: 1,000 turns seconds into milliseconds.
    pub fn distribution(&mut self, labels: &LabelSet, histogram: &Histogram, scale: f64) {
        // Rounding first and dividing last keeps round numbers round.
        let scaled = |value: f64| (value * 1e9).round() * scale / 1e9;
        let bounds = histogram.bounds.iter().map(|&bound| scaled(bound).to_string());
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(histogram.counts()) {
            total += count;
            self.line(Some("bucket"), labels, Some(("le", &bound)), total);
        }
        self.line(Some("sum"), labels, None, scaled(histogram.sum()));
        self.line(Some("count"), labels, None, total);
    }

    fn line(
        &mut self,
        suffix: Option<&'static str>,
        labels: &LabelSet,
        last: Option<(&'static str, &str)>,
        value: impl Display,
    ) {
        if let Some((kind, help)) = self.heading.take() {
            write_help_line(self.text, self.name, None, None, help);
            write_type_line(self.text, self.name, None, None, kind);
        }
        write_metric_line(self.text, self.name, suffix, labels, last, value, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::LATENCY_BOUNDS;

    #[test]
    fn buckets_include_their_bound_and_add_up() {
        let (latencies, mut page) = (Histogram::new(LATENCY_BOUNDS), Exposition::default());
        [0.005, 0.006, 3.0].into_iter().for_each(|seconds| latencies.record(seconds));
        page.histogram("t", "Time.").distribution(&labels([("a", "b")]), &latencies, 1_000.0);
        for line in [
            "# TYPE t histogram",
            r#"t_bucket{a="b",le="2.5"} 0"#,
            r#"t_bucket{a="b",le="5"} 1"#,
            r#"t_bucket{a="b",le="1000"} 2"#,
            r#"t_bucket{a="b",le="+Inf"} 3"#,
            r#"t_sum{a="b"} 3011"#,
            r#"t_count{a="b"} 3"#,
        ] {
            assert!(page.0.lines().any(|shown| shown == line), "{line} is not in {page:?}");
        }
    }
}
