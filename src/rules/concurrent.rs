//! Validates `concurrent` and `lease`.

use super::durations;
use super::problems::Problems;
use super::spec::{LimitSpec, Placed};
use crate::algorithm::{MILLISECOND, Micros, Period, SECOND, Unit};

pub const MAX_CONCURRENT: u64 = 100_000;
const DEFAULT_LEASE: Micros = 600 * SECOND;
const MAX_LEASE: Micros = 7 * 86_400 * SECOND;

/// The places, and the lease as a period.
pub(super) fn compile(
    spec: &LimitSpec,
    places: Placed<u64>,
    problems: &mut Problems,
) -> Option<(u64, Period)> {
    if places.value > MAX_CONCURRENT {
        problems.error(places.place, format!("`concurrent` must be from 0 to {MAX_CONCURRENT}"));
    }
    let lease = match spec.lease {
        Some(lease) => durations::field("lease", lease, SECOND..=MAX_LEASE, problems)?,
        None => DEFAULT_LEASE,
    };
    Some((places.value, Period::new(lease / MILLISECOND, Unit::Millisecond)?))
}
