//! Validates a rule's `rate_limit`.

use std::sync::Arc;

use super::durations::parse_unit;
use super::problems::Problems;
use super::rate::parse_rate;
use super::spec::{LimitSpec, Place, Placed};
use super::{Options, Policy, RuleLimit, Spelling};
use crate::algorithm::{Algorithm, Limit, MAX_COUNT, Period, Unit};

/// Each limit costs every call a bucket.
pub const MAX_LIMITS: usize = 32;

pub fn compile(specs: &[LimitSpec], options: Options, problems: &mut Problems) -> Policy {
    if let Some(extra) = specs.get(MAX_LIMITS) {
        problems.error(extra.place, format!("a rule may have at most {MAX_LIMITS} limits"));
        return Policy::Exempt;
    }
    check_replaces(specs, problems);
    match specs {
        [] => Policy::Exempt,
        [only] if only.unlimited => unlimited(only, problems),
        _ => Policy::Limits(limits(specs, options, problems)),
    }
}

fn check_replaces(specs: &[LimitSpec], problems: &mut Problems) {
    for name in specs.iter().flat_map(|spec| &spec.replaces) {
        if name.value.is_empty() {
            problems.error(name.place, "an item of `replaces` needs a `name`");
        } else if specs.iter().any(|spec| spec.name == Some(name.value)) {
            problems.error(name.place, "a rule cannot replace its own limit");
        }
    }
}

fn place<T>(field: Option<Placed<T>>) -> Option<Place> {
    field.map(|field| field.place)
}

fn unlimited(spec: &LimitSpec, problems: &mut Problems) -> Policy {
    // Upstream refuses a valid unit here, and overlooks any other.
    let valid_unit = spec.unit.filter(|unit| parse_unit(unit.value).is_ok());
    for (field, place) in [
        ("unit", place(valid_unit)),
        ("rate", place(spec.rate)),
        ("algorithm", place(spec.algorithm)),
        ("burst", place(spec.burst)),
        ("queue", place(spec.queue)),
        ("pacing", place(spec.pacing)),
        ("overdraft", place(spec.overdraft)),
        ("on_store_failure", place(spec.on_store_failure)),
    ] {
        if let Some(place) = place {
            problems.error(place, format!("`{field}` cannot be used with `unlimited`"));
        }
    }
    if let Some(unit) = spec.unit.filter(|_| valid_unit.is_none()) {
        problems.warning(unit.place, "`unit` is ignored with `unlimited`");
    }
    if let Some(count) = spec.requests_per_unit.filter(|count| count.value > 0) {
        problems.warning(count.place, "`requests_per_unit` is ignored with `unlimited`");
    }
    Policy::Unlimited { name: spec.name.map(Arc::from) }
}

fn limits(specs: &[LimitSpec], options: Options, problems: &mut Problems) -> Vec<RuleLimit> {
    let mut limits: Vec<(RuleLimit, Place)> = Vec::with_capacity(specs.len());
    for spec in specs {
        let Some(new) = limit(spec, options, problems) else { continue };
        let bucket = |limit: &RuleLimit| (limit.limit.algorithm, limit.limit.period);
        if let Some((old, first)) = limits.iter().find(|(old, _)| bucket(old) == bucket(&new)) {
            let message = "two limits with the same algorithm and period would share one bucket";
            let advice = if old.shadow == new.shadow {
                ""
            } else {
                ": give the one in shadow mode another period, such as 100/2min for 50/min"
            };
            problems.clash(spec.place, *first, format!("{message}{advice}"));
        }
        limits.push((new, spec.place));
    }
    limits.into_iter().map(|(limit, _)| limit).collect()
}

fn limit(spec: &LimitSpec, options: Options, problems: &mut Problems) -> Option<RuleLimit> {
    if spec.unlimited {
        problems.error(spec.place, "`unlimited` cannot be listed with other limits");
        return None;
    }
    let spelling = if spec.rate.is_some() { Spelling::Rate } else { Spelling::Upstream };
    let algorithm = match spec.algorithm {
        Some(algorithm) => algorithm.value,
        None if spec.queue.is_some() => Algorithm::LeakyBucket,
        None if spec.burst.is_some() || spelling == Spelling::Rate => Algorithm::TokenBucket,
        None => options.default_algorithm,
    };
    check_sizes(spec, problems);
    let (count, period) = rate(spec, problems)?;
    if spec.unreadable {
        // The algorithm may be a guess, and errors that follow from it would mislead.
        return None;
    }
    check_fields_apply(spec, algorithm, problems);
    check_calendar(spec, algorithm, count, period, problems);
    let size = spec.burst.or(spec.queue).map(|size| size.value);
    Some(RuleLimit {
        limit: Limit { size, ..Limit::new(algorithm, count, period) },
        name: spec.name.map(Arc::from),
        spelling,
        overdraft: spec.overdraft.map(|overdraft| overdraft.value),
        pacing: spec.pacing.map(|pacing| pacing.value).unwrap_or_default(),
        on_store_failure: spec.on_store_failure.map(|choice| choice.value),
        shadow: spec.shadow_mode,
    })
}

/// Whoever writes `1000/month` and no more expects a quota.
fn check_calendar(
    spec: &LimitSpec,
    algorithm: Algorithm,
    count: u64,
    period: Period,
    problems: &mut Problems,
) {
    let is_bare =
        algorithm == Algorithm::TokenBucket && spec.algorithm.is_none() && spec.burst.is_none();
    let is_calendar = matches!(period.in_units().1, Unit::Month | Unit::Year);
    if let Some(rate) = spec.rate.filter(|_| is_bare && is_calendar && count > 0) {
        let message = format!(
            "this is a token bucket, which admits up to {} in one period: add \
             `algorithm: fixed_window` for a calendar quota, or `algorithm: token_bucket` to keep it",
            2 * count
        );
        problems.warning(rate.place, message);
    }
}

fn check_sizes(spec: &LimitSpec, problems: &mut Problems) {
    for (field, size, least) in [
        ("requests_per_unit", spec.requests_per_unit, 0),
        ("burst", spec.burst, 1),
        ("queue", spec.queue, 0),
    ] {
        if let Some(size) = size.filter(|size| !(least..=MAX_COUNT).contains(&size.value)) {
            problems.error(size.place, format!("`{field}` must be from {least} to {MAX_COUNT}"));
        }
    }
}

fn check_fields_apply(spec: &LimitSpec, algorithm: Algorithm, problems: &mut Problems) {
    for (field, place, owner) in [
        ("burst", place(spec.burst), Algorithm::TokenBucket),
        ("queue", place(spec.queue), Algorithm::LeakyBucket),
        ("pacing", place(spec.pacing), Algorithm::LeakyBucket),
    ] {
        if let Some(place) = place.filter(|_| algorithm != owner) {
            problems.error(place, format!("`{field}` is for a {owner}, and this is a {algorithm}"));
        }
    }
}

fn rate(spec: &LimitSpec, problems: &mut Problems) -> Option<(u64, Period)> {
    let (place, outcome) = match (spec.rate, spec.unit, spec.requests_per_unit) {
        (Some(rate), None, None) => {
            (rate.place, parse_rate(rate.value).map_err(|cause| format!("in `rate`, {cause}")))
        }
        (Some(rate), ..) => {
            (rate.place, Err("write either `rate`, or `unit` with `requests_per_unit`".into()))
        }
        (None, Some(unit), count) => {
            if count.is_none() && !spec.unreadable {
                let message = "without `requests_per_unit`, this limit refuses everything";
                problems.warning(unit.place, message);
            }
            let count = count.map_or(0, |count| count.value);
            match parse_unit(unit.value) {
                Ok(unit) => return Some((count, Period::new(1, unit)?)),
                Err(cause) => (unit.place, Err(cause)),
            }
        }
        (None, None, _) if spec.unreadable => return None,
        (None, None, _) => {
            let message =
                "a limit needs `rate`, or `unit` with `requests_per_unit`, or `unlimited`";
            (spec.place, Err(message.into()))
        }
    };
    outcome.map_err(|message| problems.error(place, message)).ok()
}
