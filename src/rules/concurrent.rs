//! Validates `concurrent` and `lease`.

use super::durations;
use super::problems::Problems;
use super::spec::{LimitSpec, Place, Placed, place};
use crate::algorithm::{DAY, MILLISECOND, Micros, Period, SECOND, Unit};

pub(crate) const MAX_CONCURRENT: u64 = 100_000;
pub(crate) const DEFAULT_LEASE: Micros = 600 * SECOND;
pub(crate) const MAX_LEASE: Micros = 7 * DAY;

/// The fields that only a limit with a rate can have, and where `spec` has them.
pub(super) fn fields_of_a_rate(spec: &LimitSpec) -> [(&'static str, Option<Place>); 11] {
    [
        ("rate", place(spec.rate)),
        ("unit", place(spec.unit)),
        ("requests_per_unit", place(spec.requests_per_unit)),
        ("algorithm", place(spec.algorithm)),
        ("burst", place(spec.burst)),
        ("queue", place(spec.queue)),
        ("pacing", place(spec.pacing)),
        ("overdraft", place(spec.overdraft)),
        ("timezone", place(spec.timezone)),
        ("starts_on", place(spec.starts_on)),
        ("block_for", spec.block_for.as_ref().map(|blocks| blocks.place)),
    ]
}

/// The places, and the lease as a period.
pub(super) fn compile(
    spec: &LimitSpec,
    places: Placed<u64>,
    problems: &mut Problems,
) -> Option<(u64, Period)> {
    if places.value > MAX_CONCURRENT {
        problems.error(places.place, format!("`concurrent` must be from 0 to {MAX_CONCURRENT}"));
    }
    for (field, place) in fields_of_a_rate(spec) {
        if let Some(place) = place {
            let advice = "make `rate_limit` a list, with a separate limit for the rate";
            problems.error(place, format!("`{field}` cannot be used with `concurrent`: {advice}"));
        }
    }
    let lease = match spec.lease {
        Some(lease) => durations::field("lease", lease, SECOND..=MAX_LEASE, problems)?,
        None => DEFAULT_LEASE,
    };
    Some((places.value, Period::new(lease / MILLISECOND, Unit::Millisecond)?))
}
