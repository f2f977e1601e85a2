//! The optional headers that describe limits, as envoyproxy/ratelimit sends them.

use super::current_limit::{current_limit, saturated};
use crate::algorithm::SECOND;
use crate::limiter::{Applied, Decision, Status};
use crate::proto::rls::rate_limit_response::rate_limit::Unit;

#[derive(Clone, Debug)]
pub struct LimitHeaders {
    /// For the client: the limit with least room.
    pub response: Option<HeaderNames>,
    /// The same for the application behind Envoy.
    pub request: Option<HeaderNames>,
    /// For the client: the limit with least room in each unit of time.
    pub per_unit: bool,
}

#[derive(Clone, Debug)]
pub struct HeaderNames {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

impl LimitHeaders {
    pub(crate) fn for_client(&self, decision: &Decision) -> Vec<(&str, u64)> {
        let mut headers = if self.per_unit { per_unit(decision) } else { Vec::new() };
        headers.extend(tightest(self.response.as_ref(), decision));
        headers
    }

    pub(crate) fn for_application(&self, decision: &Decision) -> impl Iterator<Item = (&str, u64)> {
        tightest(self.request.as_ref(), decision)
    }
}

fn shown(decision: &Decision) -> impl Iterator<Item = &Applied> {
    decision.statuses.iter().filter_map(Status::applied).filter(|applied| !applied.is_hidden)
}

fn tightest<'a>(
    names: Option<&'a HeaderNames>,
    decision: &Decision,
) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
    let headers = names.and_then(|names| {
        let applied = shown(decision).min_by_key(|it| (!it.is_over, it.remaining))?;
        Some([
            (&*names.limit, current_limit(applied).requests_per_unit.into()),
            (&*names.remaining, saturated(applied.remaining).into()),
            (&*names.reset, applied.reset.div_ceil(SECOND)),
        ])
    });
    headers.into_iter().flatten()
}

/// Units come in the order in which the descriptors first have them.
fn per_unit(decision: &Decision) -> Vec<(&'static str, u64)> {
    let mut units: Vec<[(&str, u64); 2]> = Vec::new();
    for applied in shown(decision) {
        let limit = current_limit(applied);
        let Some([limit_name, remaining_name]) = names_in(limit.unit()) else { continue };
        let remaining = saturated(applied.remaining).into();
        let headers = [(limit_name, limit.requests_per_unit.into()), (remaining_name, remaining)];
        match units.iter_mut().find(|[(name, _), _]| *name == limit_name) {
            Some(least) if remaining < least[1].1 => *least = headers,
            Some(_) => {}
            None => units.push(headers),
        }
    }
    units.into_flattened()
}

fn names_in(unit: Unit) -> Option<[&'static str; 2]> {
    Some(match unit {
        Unit::Unknown => return None,
        Unit::Second => ["RateLimit-Limit-Seconds", "RateLimit-Remaining-Seconds"],
        Unit::Minute => ["RateLimit-Limit-Minutes", "RateLimit-Remaining-Minutes"],
        Unit::Hour => ["RateLimit-Limit-Hours", "RateLimit-Remaining-Hours"],
        Unit::Day => ["RateLimit-Limit-Days", "RateLimit-Remaining-Days"],
        Unit::Week => ["RateLimit-Limit-Weeks", "RateLimit-Remaining-Weeks"],
        Unit::Month => ["RateLimit-Limit-Months", "RateLimit-Remaining-Months"],
        Unit::Year => ["RateLimit-Limit-Years", "RateLimit-Remaining-Years"],
    })
}
