//! `metrics` handles on a Prometheus recorder.

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};

/// Registers metrics with a recorder of its own, so that several limiters can share a process.
pub struct Registry(PrometheusRecorder);

impl Registry {
    pub fn new(buckets: &[(&str, &[f64])]) -> Self {
        let mut builder = PrometheusBuilder::new();
        for (name, bounds) in buckets {
            builder = (builder.set_buckets_for_metric(Matcher::Full((*name).into()), bounds))
                .expect("bucket lists are not empty");
        }
        Self(builder.build_recorder())
    }

    pub fn counter(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
    ) -> Counter {
        self.0.describe_counter(name.into(), None, help.into());
        self.0.register_counter(&key(name, labels), &METADATA)
    }

    pub fn gauge(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
    ) -> Gauge {
        self.0.describe_gauge(name.into(), None, help.into());
        self.0.register_gauge(&key(name, labels), &METADATA)
    }

    pub fn histogram(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
    ) -> Histogram {
        self.0.describe_histogram(name.into(), None, help.into());
        self.0.register_histogram(&key(name, labels), &METADATA)
    }

    pub fn render(&self) -> String {
        self.0.handle().render()
    }

    /// Folds queued histogram samples into their buckets. Without it they pile up until a scrape.
    pub fn upkeep(&self) {
        self.0.handle().run_upkeep();
    }
}

const METADATA: Metadata<'static> = Metadata::new("tollbar", Level::INFO, None);

pub fn key(name: &'static str, labels: &[(&'static str, &str)]) -> Key {
    // The exporter takes a backslash for an escape that is already made, and would merge or drop it.
    let label =
        |&(name, value): &(&'static str, &str)| Label::new(name, value.replace('\\', r"\\"));
    Key::from_parts(name, labels.iter().map(label).collect::<Vec<_>>())
}
