//! Rule files, matching, reloading and xDS.

mod addresses;
pub mod ads;
mod calendar;
mod check;
mod cost;
mod diagnostics;
mod files;
mod format;
mod manifests;
mod matching;
mod model;
mod per;
mod places_and_blocks;
mod secrets;
mod sizes;
mod surprises;
mod xds;

use std::sync::{Arc, mpsc};

use tollbar::descriptor::{DescriptorId, Entry};
use tollbar::rules::{self, Diagnostics, Options, Rule, RuleSet, SourceFile};
use tollbar::source::Sink;

use crate::support::PATIENCE;

/// The files are called `1.yaml`, `2.yaml` and so on.
fn load_all(texts: &[&str]) -> Result<RuleSet, Diagnostics> {
    let file = |(number, text): (u32, &&str)| SourceFile {
        name: format!("{number}.yaml"),
        text: (*text).to_owned(),
    };
    rules::load(&(1..).zip(texts).map(file).collect::<Vec<_>>(), Options::default())
}

/// A file for domain `d`, whose rules start on line 3.
fn file_of(descriptors: &str) -> String {
    let indent = if descriptors.starts_with('[') { "  " } else { "" };
    format!("domain: d\ndescriptors:\n{indent}{}", descriptors.trim_start_matches('\n'))
}

fn load(descriptors: &str) -> RuleSet {
    load_all(&[&file_of(descriptors)]).unwrap_or_else(|errors| panic!("{errors}"))
}

fn errors(descriptors: &str) -> Diagnostics {
    load_all(&[&file_of(descriptors)]).expect_err(descriptors)
}

/// Reads `key=value,key=value`.
fn entries(descriptor: &str) -> Vec<Entry> {
    let pairs = descriptor.split(',').map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| Entry::new(key, value)).collect()
}

fn find<'a>(rules: &'a RuleSet, descriptor: &str) -> Option<&'a Rule> {
    rules.find(rules.domain(b"d").unwrap(), &entries(descriptor))
}

/// The path of the rule that matches, or `-`.
fn matched<'a>(rules: &'a RuleSet, descriptor: &str) -> &'a str {
    find(rules, descriptor).map_or("-", |rule| &rule.path)
}

fn identity(rules: &RuleSet, descriptor: &str) -> DescriptorId {
    rules.identity(find(rules, descriptor).unwrap(), &entries(descriptor))
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

type Outcome = Result<RuleSet, String>;

/// What a source has told its sink.
struct Outcomes(mpsc::Receiver<Outcome>);

struct Forwarder(mpsc::Sender<Outcome>);

impl Sink for Forwarder {
    fn apply(&self, rules: RuleSet) {
        let _ = self.0.send(Ok(rules));
    }

    fn reject(&self, report: String) {
        let _ = self.0.send(Err(report));
    }
}

impl Outcomes {
    fn new() -> (Arc<dyn Sink>, Self) {
        let (sender, receiver) = mpsc::channel();
        (Arc::new(Forwarder(sender)), Self(receiver))
    }

    fn next(&self) -> Outcome {
        self.0.recv_timeout(PATIENCE).expect("an outcome")
    }

    /// The paths of the rules that come next.
    fn next_paths(&self) -> Vec<String> {
        self.next().unwrap().rules().iter().map(|rule| rule.path.to_string()).collect()
    }

    fn assert_source_is_gone(&self) {
        assert_eq!(self.0.try_recv().err(), Some(mpsc::TryRecvError::Disconnected));
    }
}
