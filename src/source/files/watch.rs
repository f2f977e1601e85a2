//! Reloads rule files when they change.
//!
//! It polls, because file events miss a ConfigMap's symlink swap and edits on network mounts. A
//! quiet poll reads only the files' metadata.

use std::hash::{BuildHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;

use super::{Scan, compile, list, read};
use crate::rules::{Options, SourceFile};
use crate::source::{Background, Sink};

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// Timestamps can be two seconds coarse, so a second edit may leave the metadata as the first did.
/// The contents are compared for this many polls after any change.
const WARY_POLLS: u8 = 6;

/// Stops when dropped.
pub struct Watcher {
    // Dropped first, which ends the thread.
    reloads: mpsc::SyncSender<()>,
    _thread: Background,
}

impl Watcher {
    /// Applies the rules once before it returns, or fails.
    pub fn start(
        paths: Vec<PathBuf>,
        scan: Scan,
        options: Options,
        sink: Arc<dyn Sink>,
    ) -> anyhow::Result<Self> {
        let mut poller = Poller::start(paths, scan, options, sink)?;
        let (reloads, requests) = mpsc::sync_channel(1);
        let thread = Background::spawn("rule-files", move || {
            loop {
                match requests.recv_timeout(POLL_INTERVAL) {
                    Ok(()) => poller.demand_reload(),
                    Err(RecvTimeoutError::Timeout) => poller.poll(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Ok(Self { reloads, _thread: thread.context("cannot start watching the rules")? })
    }

    /// Reloads even if nothing changed. It returns at once, and the sink hears the outcome.
    pub fn reload_now(&self) {
        // A full channel means that a reload is on its way.
        let _ = self.reloads.try_send(());
    }
}

struct Poller {
    paths: Vec<PathBuf>,
    scan: Scan,
    options: Options,
    sink: Arc<dyn Sink>,
    /// Digests of the metadata and contents last seen, and of the contents that the sink last
    /// heard about.
    metadata: u64,
    contents: u64,
    reported: Option<u64>,
    wary_polls: u8,
}

fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Failing to read is a state like any other: reported once, if it lasts.
fn digest_contents(files: &anyhow::Result<Vec<SourceFile>>) -> u64 {
    digest(files.as_ref().map_err(|error| format!("{error:#}")))
}

fn digest_metadata(paths: &[PathBuf], scan: Scan) -> u64 {
    let stamps = |(path, file): (PathBuf, std::fs::Metadata)| {
        (
            path,
            file.dev(),
            file.ino(),
            file.len(),
            file.modified().ok(),
            file.ctime(),
            file.ctime_nsec(),
        )
    };
    digest(list(paths, scan).ok().map(|files| files.into_iter().map(stamps).collect::<Vec<_>>()))
}

impl Poller {
    fn start(
        paths: Vec<PathBuf>,
        scan: Scan,
        options: Options,
        sink: Arc<dyn Sink>,
    ) -> anyhow::Result<Self> {
        let metadata = digest_metadata(&paths, scan);
        let files = read(&paths, scan);
        let contents = digest_contents(&files);
        sink.apply(compile(&files?, &paths, scan, options)?);
        let reported = Some(contents);
        Ok(Self {
            paths,
            scan,
            options,
            sink,
            metadata,
            contents,
            reported,
            wary_polls: WARY_POLLS,
        })
    }

    fn demand_reload(&mut self) {
        self.reported = None;
        self.wary_polls = WARY_POLLS;
        self.poll();
    }

    fn poll(&mut self) {
        let metadata = digest_metadata(&self.paths, self.scan);
        if std::mem::replace(&mut self.metadata, metadata) != metadata {
            self.wary_polls = WARY_POLLS;
        }
        let Some(left) = self.wary_polls.checked_sub(1) else { return };
        self.wary_polls = left;
        let files = read(&self.paths, self.scan);
        let contents = digest_contents(&files);
        if std::mem::replace(&mut self.contents, contents) != contents {
            // It may be half saved, so it must read the same once more.
            self.wary_polls = WARY_POLLS;
        } else if self.reported.replace(contents) != Some(contents) {
            match files.and_then(|files| compile(&files, &self.paths, self.scan, self.options)) {
                Ok(rules) => self.sink.apply(rules),
                Err(error) => self.sink.reject(format!("{error:#}")),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::rules::RuleSet;

    /// The first domain of each rule set, or `rejected`.
    impl Sink for Mutex<Vec<String>> {
        fn apply(&self, rules: RuleSet) {
            self.lock().push(rules.domains()[0].name.to_string());
        }

        fn reject(&self, _report: String) {
            self.lock().push("rejected".into());
        }
    }

    #[test]
    fn contents_count_once_they_read_the_same_twice_and_are_reported_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let heard = Arc::new(Mutex::new(Vec::<String>::new()));
        std::fs::write(&file, "domain: one").unwrap();
        let paths = vec![file.path().into()];
        let mut poller =
            Poller::start(paths, Scan::Yaml, Options::default(), heard.clone()).unwrap();
        assert_eq!(std::mem::take(&mut *heard.lock()), ["one"]);
        for (text, polls, expected) in [
            ("domain: one", 20, &[][..]),
            ("domain: tw", 1, &[]),
            ("domain: two", 2, &["two"]),
            ("domain: 2nd", 20, &["2nd"]),
            ("", 20, &["rejected"]),
            ("domain: [", 20, &["rejected"]),
            ("domain: 2nd", 20, &["2nd"]),
        ] {
            std::fs::write(&file, text).unwrap();
            (0..polls).for_each(|_| poller.poll());
            assert_eq!(std::mem::take(&mut *heard.lock()), expected, "{text}");
        }
        assert_eq!(poller.wary_polls, 0, "quiet polls read no contents");
    }
}
