//! A setting in force, as the API lists it and as commands print it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use crate::algorithm::Now;
use crate::limiter::clients::{Effect, FOREVER, Setting};
use crate::rules::durations::{in_words, rounded_up};

/// Secrets are masked throughout.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SettingSummary {
    pub id: String,
    #[serde(flatten)]
    pub fields: Fields,
    pub is_imported: bool,
    /// What it does and for how long, in words.
    pub summary: String,
}

impl SettingSummary {
    pub(crate) fn new(setting: &Setting, now: Now) -> Self {
        let labels = setting.labels();
        let limit = Some(labels.limit).filter(|name| !name.is_empty()).unwrap_or("the limit");
        let mut summary = match setting.effect {
            _ if let Some(places) = setting.places() => {
                format!("{limit} set to {places} in flight")
            }
            Some(Effect::Limit { count, burst, calendar, .. }) => {
                let burst = burst.map(|burst| format!(", in bursts of up to {burst}"));
                let calendar = calendar.map(|it| format!(", reset {}", it.in_words()));
                let [burst, calendar] = [burst, calendar].map(Option::unwrap_or_default);
                format!("{limit} set to {count} per {}{burst}{calendar}", labels.period)
            }
            Some(Effect::Grant { units, .. }) => {
                format!("{units} added to {limit} by grant {}", labels.grant)
            }
            Some(Effect::Lift) => "lifted".into(),
            Some(Effect::Block) => "blocked".into(),
            None => "ended".into(),
        };
        if setting.until != FOREVER {
            let left = rounded_up(setting.until.saturating_sub(now.steady));
            summary += &format!(", {} left", in_words(left));
        }
        let (id, is_imported) = (setting.id.to_string(), setting.is_imported);
        Self { id, fields: Fields::of(setting, now), is_imported, summary }
    }

    pub(crate) fn with_reason(&self) -> String {
        match &self.fields.reason {
            Some(reason) => format!("{} ({reason})", self.summary),
            None => self.summary.clone(),
        }
    }
}

impl fmt::Display for SettingSummary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}: {}", self.fields.domain, self.fields.descriptor, self.with_reason())
    }
}
