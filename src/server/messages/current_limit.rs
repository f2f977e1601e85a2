//! A limit as Envoy's answer states it.

use crate::algorithm::{Algorithm, Limit, Unit};
use crate::descriptor::text::header_safe;
use crate::limiter::Applied;
use crate::proto::rls::rate_limit_response::{RateLimit, rate_limit};

pub(super) fn current_limit(applied: &Applied) -> RateLimit {
    let Limit { count, period, .. } = applied.limit;
    let (mut count, (mut multiple, unit)) = (applied.limit.share_of(count), period.in_units());
    let unit = match unit {
        // Places in flight have no period.
        _ if applied.limit.algorithm == Algorithm::Concurrent => {
            multiple = 1;
            rate_limit::Unit::Unknown
        }
        // The protocol has no smaller unit than the second, so this gives the rate.
        Unit::Millisecond => {
            count = (count.saturating_mul(1_000) / multiple).max(count.min(1));
            multiple = 1;
            rate_limit::Unit::Second
        }
        Unit::Second => rate_limit::Unit::Second,
        Unit::Minute => rate_limit::Unit::Minute,
        Unit::Hour => rate_limit::Unit::Hour,
        Unit::Day => rate_limit::Unit::Day,
        Unit::Week => rate_limit::Unit::Week,
        Unit::Month => rate_limit::Unit::Month,
        Unit::Year => rate_limit::Unit::Year,
    };
    RateLimit {
        requests_per_unit: saturated(count),
        unit: unit.into(),
        name: if applied.is_named {
            header_safe(&applied.series.name.rule).into()
        } else {
            String::new()
        },
        unit_multiplier: (multiple > 1).then(|| saturated(multiple)),
    }
}

pub(super) fn saturated(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
