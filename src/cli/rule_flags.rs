//! How `check` and `explain` read rule files.

use std::path::PathBuf;

use crate::algorithm::Algorithm;
use crate::rules::{Options, RuleSet};
use crate::settings;
use crate::source::files::{self, Scan};

#[derive(Debug, clap::Args)]
pub struct RuleFlags {
    /// The algorithm of limits that rule files write with `unit` and `requests_per_unit`
    #[arg(
        long,
        env = "TOLLBAR_DEFAULT_ALGORITHM",
        value_name = "NAME",
        default_value_t = Options::default().default_algorithm,
        value_parser = settings::algorithm(),
    )]
    default_algorithm: Algorithm,
}

impl RuleFlags {
    pub fn load(&self, paths: &[PathBuf]) -> anyhow::Result<RuleSet> {
        files::load(paths, Scan::Yaml, Options { default_algorithm: self.default_algorithm })
    }
}
