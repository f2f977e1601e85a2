//! Connects the source of rules to the limiter.

use std::sync::Arc;
use std::time::Duration;

use crate::limiter::Limiter;
use crate::net::Endpoint;
use crate::rules::{self, RuleSet, SourceFile};
use crate::settings::Settings;
use crate::source::files::Watcher;
use crate::source::{Sink, xds};

/// Calls hold the old rules for at most the store's deadline.
const WAIT_FOR_OLD_CALLS: [Duration; 4] = [
    Duration::from_millis(1),
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_secs(1),
];

pub(super) enum Rules {
    Demo,
    Files(Watcher),
    Xds { _client: xds::Client },
}

impl Rules {
    pub(super) fn start(
        settings: &Settings,
        limiter: &Arc<Limiter>,
        grpc: &Endpoint,
    ) -> anyhow::Result<Self> {
        let options = settings.rules.reading.options();
        let sink = Arc::new(Installer(limiter.clone()));
        if let Some(config) = settings.xds.config()? {
            return xds::start(config, options, sink).map(|_client| Self::Xds { _client });
        }
        if !settings.rules.paths.is_empty() {
            let (paths, scan) = (settings.rules.paths.clone(), settings.rules.reading.rule_scan);
            return Watcher::start(paths, scan, options, sink).map(Self::Files);
        }
        let demo = SourceFile { name: "demo.yaml".into(), text: rules::DEMO.into() };
        sink.apply(rules::load(&[demo], options)?);
        tracing::warn!(
            "no --rules given, so the demo rules apply; try: tollbar ask demo user=u1 --server {grpc}"
        );
        Ok(Self::Demo)
    }

    pub(super) fn reload_now(&self) {
        if let Self::Files(watcher) = self {
            watcher.reload_now();
        }
    }
}

struct Installer(Arc<Limiter>);

impl Sink for Installer {
    fn apply(&self, rules: RuleSet) {
        if !rules.warnings().is_empty() {
            tracing::warn!("{}", rules.warnings());
        }
        let (domains, count) = (rules.domains().len(), rules.rules().len());
        if domains == 0 {
            tracing::warn!("there are no rules, so every call is admitted");
        }
        let Some(old) = self.0.install(rules) else {
            return tracing::info!(domains, rules = count, "rules loaded");
        };
        tracing::info!(domains, rules = count, "rules reloaded");
        // Freeing many rules takes long, so this thread should be the last to hold them, not a worker.
        for pause in WAIT_FOR_OLD_CALLS {
            if Arc::strong_count(&old) > 1 {
                std::thread::sleep(pause);
            }
        }
    }

    fn reject(&self, report: String) {
        tracing::error!("keeping the old rules, because the new ones cannot be loaded:\n{report}");
        self.0.note_reload_error(report);
    }
}
