//! Durations as people type and read them.

use std::time::Duration;

/// Far enough to mean never, and near enough to add to any instant.
pub const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|_| "expected a duration such as 250ms, 5s or 1h")?;
    Ok(duration.min(LONGEST))
}

/// `250ms` or `1h 5m`: the two largest units, from whole seconds rounded up.
pub fn span_in_words(milliseconds: u64) -> String {
    let span = match milliseconds {
        ..1_000 => Duration::from_millis(milliseconds),
        _ => Duration::from_secs(milliseconds.div_ceil(1_000)),
    };
    humantime::format_duration(span).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
