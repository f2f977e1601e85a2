//! Durations as people type and read them.

use std::time::Duration;

use crate::algorithm::{MILLISECOND, Micros, SECOND};

/// Far enough to mean never, and near enough to add to any instant.
pub const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|_| "expected a duration such as 250ms, 5s or 1h")?;
    Ok(duration.min(MAX_DURATION))
}

/// `250ms`, `1.5s` or `1h 5m`: to the millisecond, and from a minute up the two largest units.
pub fn in_words(span: Micros) -> String {
    let grain = if span < 60 * SECOND { MILLISECOND } else { SECOND };
    let rounded = Duration::from_micros(span.saturating_add(grain / 2) / grain * grain);
    if (1..60).contains(&rounded.as_secs()) {
        return format!("{}s", rounded.as_millis() as f64 / 1e3);
    }
    humantime::format_duration(rounded).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A wait as it is shown: whole seconds from one second up, and never too short.
pub fn rounded_up(wait: Micros) -> Micros {
    wait.next_multiple_of(if wait < SECOND { MILLISECOND } else { SECOND })
}
