//! What sweeping and eviction must know about a key without the rules.

use crate::algorithm::{
    Action, Algorithm, Bucket, Charge, Extra, LAPSED_LIFE, Lease, Limit, Micros, Now, OpenReports,
    Settlement, Shortfall, State, offences,
};
use crate::store::charges::Charges;

/// The tag of a bucket whose limit is not known, as in a state file of version 1.
pub(crate) const UNKNOWN_LIMIT: u16 = 0;

/// What a state means under its limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub fresh_at: Micros,
    /// Roughly the units in use. A level's fall evenly to 0 at `fresh_at`.
    pub in_use: f32,
    /// For how many 255ths of the time until `fresh_at` the bucket admits nothing.
    pub exhausted: u8,
    /// Whether it has refused a call since it was last fresh.
    pub has_refused: bool,
    pub limit_tag: u16,
}

impl Summary {
    #[inline]
    fn new(state: &State, limit: &Limit, fresh_at: Micros) -> Self {
        let (room, replicas) = (limit.room().max(1) as f32, limit.replicas as f32);
        let (in_use, exhausted) = match state {
            State::Level(level) => {
                let drops = u64::try_from(level.drops)
                    .map_or_else(|_| level.drops as f32, |drops| drops as f32);
                let in_use = drops / (limit.period.length() as f32 * replicas);
                (in_use, 1.0 - (room - 1.0) / in_use)
            }
            State::Slices(slices) => {
                let in_use = slices.total() as f32 / replicas;
                (in_use, if in_use >= room { 1.0 } else { 0.0 })
            }
        };
        // The cast saturates, and turns the NaN of an empty level into 0.
        let exhausted = (exhausted * 255.0 + 0.99) as u8;
        Self { fresh_at, in_use, exhausted, has_refused: false, limit_tag: UNKNOWN_LIMIT }
    }

    pub fn at(state: &State, limit: &Limit, now: Now) -> Self {
        Self::new(state, limit, now.steady + Bucket::new(limit, Some(state), now).fresh_in())
    }
}

/// A limit's open reports count as a limit of their own, so that looks do not push out usage.
#[inline]
pub(crate) fn reports_tag(limit_tag: u16) -> u16 {
    (!limit_tag).max(UNKNOWN_LIMIT + 1)
}

/// So do its leases or offences, so that a flood of new clients frees nobody from a block.
#[inline]
pub(crate) fn extra_tag(limit_tag: u16) -> u16 {
    (limit_tag ^ 0x5555).max(UNKNOWN_LIMIT + 1)
}

/// For a charge's lease or offences. Those that hold a client back go last.
fn of_extra(
    charge: &Charge,
    states: &[Option<State>],
    limit_tag: u16,
    now: Micros,
) -> Option<Summary> {
    let state = states[charge.extra_at as usize].as_ref();
    let (fresh_at, in_use, holds_back) = match (charge.extra, state?) {
        (Extra::Blocks { escalation, .. }, State::Slices(record)) => {
            (record.end + escalation.forget_after, offences(charge, states, now).count, true)
        }
        (Extra::Lease(_), State::Slices(lease)) => {
            (lease.end, 1, matches!(Lease::new(state, now), Lease::Held { .. }))
        }
        _ => return None,
    };
    let (in_use, limit_tag) = (in_use as f32, extra_tag(limit_tag));
    Some(Summary { fresh_at, in_use, exhausted: 0, has_refused: holds_back, limit_tag })
}

/// Brings `summaries` in step with the states that `settlement` left.
#[inline]
pub(crate) fn summarize(
    charges: &Charges,
    settlement: &Settlement,
    states: &[Option<State>],
    summaries: &mut [Option<Summary>],
    now: Now,
) {
    for ((charge, terms), outcome) in
        charges.list.iter().zip(&charges.terms).zip(&settlement.outcomes)
    {
        let reports_at = charge.reports_at as usize;
        if reports_at > 0 {
            let reports = OpenReports::new(states[reports_at].as_ref(), now.steady);
            summaries[reports_at] = Some(Summary {
                fresh_at: reports.fresh_at(),
                in_use: reports.count() as f32,
                exhausted: 0,
                has_refused: false,
                limit_tag: reports_tag(terms.limit_tag),
            });
        }
        if charge.extra != Extra::None {
            summaries[charge.extra_at as usize] =
                of_extra(charge, states, terms.limit_tag, now.steady);
        }
        let (Some(state), summary) = (&states[charge.first], &mut summaries[charge.first]) else {
            continue;
        };
        let lingers = if charge.limit.algorithm == Algorithm::Concurrent { LAPSED_LIFE } else { 0 };
        let mut fresh_at =
            if outcome.fresh_in > 0 { now.steady + outcome.fresh_in + lingers } else { 0 };
        let mut has_refused = outcome.shortfall.is_some_and(|cause| cause != Shortfall::Store);
        let mut limit_tag = terms.limit_tag;
        if let Some(old) = summary {
            // Only a new cost may shorten a bucket's life: a slower limit may still count its usage.
            if !outcome.applied || charge.action == Action::Refund {
                fresh_at = fresh_at.max(old.fresh_at);
            }
            has_refused |= old.has_refused && now.steady < old.fresh_at;
            if limit_tag == UNKNOWN_LIMIT {
                limit_tag = old.limit_tag;
            }
        }
        let new = Summary::new(state, &charge.limit, fresh_at);
        *summary = Some(Summary { has_refused, limit_tag, ..new });
    }
}
