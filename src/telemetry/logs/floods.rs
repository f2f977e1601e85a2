//! Writes the first few lines about each subject, and sums up the rest in one.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) const SUM_UP_EVERY: Duration = Duration::from_secs(10);

pub(crate) trait Line {
    /// `count` is the number of events that the line stands for.
    fn write(&self, count: u64);
}

/// The number of a subject's events since the last sums, and the first of them that got no line.
type Seen<Summary> = (u64, Option<Box<Summary>>);

pub(crate) struct Floods<Subject, Summary> {
    max_lines_each: u64,
    max_subjects: usize,
    seen: Mutex<HashMap<Subject, Seen<Summary>>>,
}

impl<Subject: Hash + Eq, Summary: Line> Floods<Subject, Summary> {
    /// For subjects of which there are only so many.
    pub(crate) fn new(max_lines_each: u64) -> Self {
        Self::bounded(max_lines_each, usize::MAX)
    }

    pub(crate) fn bounded(max_lines_each: u64, max_subjects: usize) -> Self {
        Self { max_lines_each, max_subjects, seen: Mutex::default() }
    }

    /// Writes or counts one event. It returns false, and does neither, for one subject too many.
    pub(crate) fn note(&self, subject: Subject, describe: impl FnOnce() -> Summary) -> bool {
        let mut seen = self.seen.lock();
        if seen.len() >= self.max_subjects && !seen.contains_key(&subject) {
            return false;
        }
        let (events, summary) = seen.entry(subject).or_default();
        *events += 1;
        if *events > self.max_lines_each {
            summary.get_or_insert_with(|| describe().into());
        } else {
            drop(seen);
            describe().write(1);
        }
        true
    }

    /// Writes the sums, and starts afresh.
    pub(crate) fn sum_up(&self) {
        let seen = std::mem::take(&mut *self.seen.lock());
        for (events, summary) in seen.into_values() {
            summary.inspect(|summary| summary.write(events - self.max_lines_each));
        }
    }
}
