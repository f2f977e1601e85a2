//! The flags that say where rule files are, and how they are read.

use std::path::PathBuf;

use clap::Args;

use super::values::{algorithm, one_of};
use crate::algorithm::Algorithm;
use crate::limiter::Options;
use crate::rules::{self, RuleSet};
use crate::source::files::{self, Scan};

#[derive(Debug, Args)]
pub struct RuleSettings {
    /// A rule file, or a folder of *.yaml and *.yml files; repeat it or separate with commas [default: demo rules]
    #[arg(long = "rules", value_name = "PATH", value_delimiter = ',')]
    pub paths: Vec<PathBuf>,
    /// Without other rules, serve the demo rules even where other hosts can call
    #[arg(long)]
    pub demo: bool,
    #[command(flatten)]
    pub reading: RuleReading,
}

/// Shared with `check` and `explain`, so that they read rule files as the server does.
#[derive(Debug, Args)]
pub struct RuleReading {
    /// Which files in a folder hold rules: `upstream`, like envoyproxy/ratelimit, reads all, at any depth, and accepts finding none
    #[arg(long, env = "TOLLBAR_RULE_SCAN", value_name = "MODE", value_parser = one_of([Scan::Yaml, Scan::Upstream], scan_name), default_value = "yaml")]
    pub rule_scan: Scan,
    /// The algorithm for limits with `unit`, from xDS, or sent with a request
    #[arg(long, env = "TOLLBAR_DEFAULT_ALGORITHM", value_name = "NAME", value_parser = algorithm(), default_value = Options::DEFAULT.default_algorithm.name())]
    pub default_algorithm: Algorithm,
}

impl RuleReading {
    pub fn options(&self) -> rules::Options {
        rules::Options { default_algorithm: self.default_algorithm }
    }

    pub fn load(&self, paths: &[PathBuf]) -> anyhow::Result<RuleSet> {
        files::load(paths, self.rule_scan, self.options())
    }
}

fn scan_name(scan: Scan) -> &'static str {
    match scan {
        Scan::Yaml => "yaml",
        Scan::Upstream => "upstream",
    }
}
