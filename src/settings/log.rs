//! The flags of the log.

use clap::Args;
use tracing::level_filters::LevelFilter;

use super::values::one_of;
use crate::limiter::log::{Event, Events};
use crate::telemetry::logs::Format;

#[derive(Debug, Args)]
pub struct LogSettings {
    /// off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: Format,
    /// Log these decisions, whatever the level; repeat it or separate with commas; at debug all are on
    #[arg(long, value_name = "EVENT", value_delimiter = ',', value_parser = one_of(Event::ALL, Event::name))]
    pub log_decisions: Vec<Event>,
}

impl LogSettings {
    pub fn decisions(&self) -> Events {
        let wants_all = self.log_level >= LevelFilter::DEBUG;
        Events::of(if wants_all { &Event::ALL } else { &self.log_decisions })
    }
}
