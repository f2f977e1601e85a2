//! Reads the Prometheus text format.

use std::collections::BTreeMap;

use regex::Regex;

use super::http;

#[derive(Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// One scrape.
#[derive(Debug)]
pub struct Metrics {
    pub text: String,
    pub samples: Vec<Sample>,
}

impl Metrics {
    #[track_caller]
    pub fn scrape(url: &str) -> Self {
        let reply = http::get(url);
        assert_eq!(reply.status, 200, "{url}: {}", reply.body);
        Self::parse(reply.body)
    }

    pub fn parse(text: String) -> Self {
        let label = Regex::new(r#"(\w+)="((?:[^"\\]|\\.)*)""#).unwrap();
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            // The format's three escapes are JSON's too.
            let unescape = |raw: &str| {
                serde_json::from_str(&format!("\"{raw}\"")).unwrap_or_else(|_| raw.to_owned())
            };
            let labels =
                label.captures_iter(labels).map(|pair| (pair[1].into(), unescape(&pair[2])));
            Sample { name: name.into(), labels: labels.collect(), value: value.parse().unwrap() }
        };
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self { samples: lines.map(sample).collect(), text }
    }

    /// The series called `name` that have at least these labels.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let has_labels = |sample: &Sample| {
            labels.iter().all(|(key, value)| sample.labels.get(*key).is_some_and(|v| v == value))
        };
        self.samples.iter().filter(|sample| sample.name == name && has_labels(sample)).collect()
    }

    /// The sum of [`Self::series`], which is 0 when there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.series(name, labels).iter().fold(0.0, |sum, sample| sum + sample.value)
    }
}
