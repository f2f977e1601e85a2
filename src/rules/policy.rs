//! Validates a rule's `rate_limit`.

use std::sync::Arc;

use super::durations::parse_unit;
use super::per::Lineage;
use super::problems::Problems;
use super::rate::parse_rate;
use super::spec::{LimitSpec, Place, Placed, place};
use super::{Options, Policy, RuleLimit, Spelling, blocks, concurrent};
use crate::algorithm::{Algorithm, Calendar, Limit, MAX_COUNT, Period, Unit};

/// Each limit costs every call a bucket.
pub(crate) const MAX_LIMITS: usize = 32;
/// Every refusal carries the message.
pub(crate) const MAX_MESSAGE_BYTES: usize = 4_096;

/// `lineage` is needed only if some limit has `per`.
pub(super) fn compile(
    specs: &[LimitSpec],
    lineage: Option<&Lineage>,
    options: Options,
    problems: &mut Problems,
) -> Policy {
    if let Some(extra) = specs.get(MAX_LIMITS) {
        problems.error(extra.place, format!("a rule may have at most {MAX_LIMITS} limits"));
        return Policy::Exempt;
    }
    check_replaces(specs, problems);
    match specs {
        [] => Policy::Exempt,
        [only] if only.unlimited => unlimited(only, problems),
        _ => Policy::Limits(limits(specs, lineage, options, problems)),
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

fn unlimited(spec: &LimitSpec, problems: &mut Problems) -> Policy {
    // envoyproxy/ratelimit refuses a valid unit here, and overlooks any other.
    let valid_unit = spec.unit.filter(|unit| parse_unit(unit.value).is_ok());
    let others = [
        ("unit", place(valid_unit)),
        ("on_store_failure", place(spec.on_store_failure)),
        ("per", spec.per.as_ref().map(|per| per.place)),
        ("message", place(spec.message)),
        ("concurrent", place(spec.concurrent)),
        ("lease", place(spec.lease)),
        ("forget_after", place(spec.forget_after)),
    ];
    let of_a_rate = concurrent::fields_of_a_rate(spec).into_iter();
    let of_a_rate = of_a_rate.filter(|(field, _)| !["unit", "requests_per_unit"].contains(field));
    for (field, place) in of_a_rate.chain(others) {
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

fn limits(
    specs: &[LimitSpec],
    lineage: Option<&Lineage>,
    options: Options,
    problems: &mut Problems,
) -> Vec<RuleLimit> {
    let mut limits: Vec<(RuleLimit, Place)> = Vec::with_capacity(specs.len());
    for spec in specs {
        let Some(new) = limit(spec, lineage, options, problems) else { continue };
        if let Some((old, first)) = limits.iter().find(|(old, _)| old.shares_bucket_with(&new)) {
            problems.clash(spec.place, *first, why_shared(old, &new));
        }
        limits.push((new, spec.place));
    }
    limits.into_iter().map(|(limit, _)| limit).collect()
}

fn why_shared(old: &RuleLimit, new: &RuleLimit) -> String {
    let (alike, difference) = match new.limit.algorithm {
        Algorithm::Concurrent => ("`concurrent` limits with the same `lease`", "another `lease`"),
        _ => (
            "limits with the same algorithm and period",
            "another period, such as 100/2min for 50/min",
        ),
    };
    let advice = if new.per.is_some() {
        ": give each a `name` of its own".into()
    } else if old.shadow == new.shadow {
        String::new()
    } else {
        format!(": give the one in shadow mode {difference}")
    };
    format!("two {alike} would share one bucket{advice}")
}

fn limit(
    spec: &LimitSpec,
    lineage: Option<&Lineage>,
    options: Options,
    problems: &mut Problems,
) -> Option<RuleLimit> {
    if spec.unlimited {
        problems.error(spec.place, "`unlimited` cannot be listed with other limits");
        return None;
    }
    let is_ours = spec.rate.is_some() || spec.concurrent.is_some();
    let spelling = if is_ours { Spelling::Rate } else { Spelling::Upstream };
    let algorithm = match spec.algorithm {
        _ if spec.concurrent.is_some() => Algorithm::Concurrent,
        Some(algorithm) => algorithm.value,
        None if spec.queue.is_some() => Algorithm::LeakyBucket,
        None if spec.burst.is_some() => Algorithm::TokenBucket,
        None if spec.timezone.or(spec.starts_on).is_some() => Algorithm::FixedWindow,
        None if spelling == Spelling::Rate => Algorithm::TokenBucket,
        None => options.default_algorithm,
    };
    check_sizes(spec, problems);
    let per = (spec.per.as_ref().zip(lineage))
        .map(|(keys, lineage)| Arc::new(lineage.per(&keys.value, spec.name, problems)));
    let (count, period) = match spec.concurrent {
        Some(places) => concurrent::compile(spec, places, problems),
        None => rate(spec, problems),
    }?;
    if spec.unreadable {
        // The algorithm may be a guess, and errors that follow from it would mislead.
        return None;
    }
    let mut limit = Limit::new(algorithm, count, period);
    if algorithm != Algorithm::Concurrent {
        check_fields_apply(spec, algorithm, problems);
        check_bare_quota(spec, algorithm, count, period, problems);
        limit.size = spec.burst.or(spec.queue).map(|size| size.value);
        limit.calendar = calendar(spec, &limit, problems);
    }
    Some(RuleLimit {
        limit,
        name: spec.name.map(Arc::from),
        spelling,
        overdraft: spec.overdraft.map(|overdraft| overdraft.value),
        pacing: spec.pacing.map(|pacing| pacing.value).unwrap_or_default(),
        on_store_failure: spec.on_store_failure.map(|choice| choice.value),
        shadow: spec.shadow_mode,
        per,
        message: spec.message.map(|message| message.value.into()),
        escalation: blocks::compile(spec, problems),
    })
}

fn calendar(spec: &LimitSpec, limit: &Limit, problems: &mut Problems) -> Calendar {
    let parse = |timezone: Option<Placed<&str>>, starts_on: Option<Placed<&str>>| {
        Calendar::parse(timezone.map(|it| it.value), starts_on.map(|it| it.value), limit)
    };
    parse(spec.timezone, spec.starts_on).unwrap_or_else(|_| {
        // Each field is read alone, so that each fault is reported at its own place.
        for (timezone, starts_on) in [(spec.timezone, None), (None, spec.starts_on)] {
            if let (Some(field), Err(cause)) = (timezone.or(starts_on), parse(timezone, starts_on))
            {
                problems.error(field.place, cause);
            }
        }
        Calendar::DEFAULT
    })
}

/// Whoever writes `1000/month` and no more expects a quota.
fn check_bare_quota(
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
    if let Some(message) = spec.message.filter(|message| message.value.len() > MAX_MESSAGE_BYTES) {
        problems
            .error(message.place, format!("`message` may be at most {MAX_MESSAGE_BYTES} bytes"));
    }
}

fn check_fields_apply(spec: &LimitSpec, algorithm: Algorithm, problems: &mut Problems) {
    if let Some(lease) = spec.lease {
        problems.error(lease.place, "`lease` needs `concurrent`");
    }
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
            let message = "a limit needs `rate`, or `unit` with `requests_per_unit`, or `concurrent`, or `unlimited`";
            (spec.place, Err(message.into()))
        }
    };
    outcome.map_err(|message| problems.error(place, message)).ok()
}
