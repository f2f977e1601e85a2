//! Limits on requests in flight. Each request that is admitted holds one *place* under a *lease*,
//! until it is released or the lease lapses.
//!
//! The bucket counts places in slices of time, as a sliding window does, so that lost ones lapse in
//! fixed space. Each lease has a state of its own, which says in which slice its place is counted.
//! So a call touches two states, however many places there are.

use super::{Action, Charge, Limit, Micros, Now, SECOND, Shortfall, Slices, State, sliding_step};

/// How long a release is remembered, for an acquire that it overtook.
const RELEASE_LIFE: Micros = 10 * SECOND;
/// A bucket is kept this long after its last place lapsed, so that the next call can count those.
pub(crate) const LAPSED_LIFE: Micros = 3_600 * SECOND;

/// What a charge does with its request's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leasing {
    Acquires,
    /// For a call that may come after its request has ended, as a report of its cost does.
    AcquiresUnlessReleased,
    Releases,
    /// Takes back an acquire whose caller was refused, as if it had never come.
    Undoes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lease {
    Unknown,
    /// Released before it was acquired.
    Cancelled,
    Released,
    /// `weight` is what it added to the bucket: more than 1 on a replica that has only a share.
    Held {
        lapses_at: Micros,
        weight: u64,
    },
}

/// What a lease did to its bucket.
pub(super) struct Change {
    pub is_applied: bool,
    /// The places that ran out without a release since the bucket was last written.
    pub lapsed: u32,
}

impl Lease {
    pub(crate) fn new(stored: Option<&State>, now: Micros) -> Self {
        match stored {
            Some(&State::Slices(Slices { end, counts })) if now < end => match counts[0] {
                0 => Self::Unknown,
                1 => Self::Cancelled,
                2 => Self::Released,
                code => Self::Held { lapses_at: end, weight: code - 2 },
            },
            _ => Self::Unknown,
        }
    }

    fn state(self, now: Micros) -> Option<State> {
        Some(State::Slices(match self {
            Self::Unknown => return None,
            Self::Cancelled => Slices::single(now + RELEASE_LIFE, 1),
            Self::Released => Slices::single(now + RELEASE_LIFE, 2),
            Self::Held { lapses_at, weight } => Slices::single(lapses_at, 2 + weight),
        }))
    }

    /// A full bucket refuses only a call that would take a new place.
    pub(super) fn overrule(
        self,
        leasing: Leasing,
        of_bucket: Option<Shortfall>,
    ) -> Option<Shortfall> {
        match (self, leasing) {
            (Self::Held { .. }, _) => None,
            (Self::Cancelled | Self::Released, Leasing::AcquiresUnlessReleased) => None,
            _ => of_bucket,
        }
    }
}

/// `passes` is whether the request is admitted, and this charge had room.
pub(super) fn apply(
    charge: &Charge,
    leasing: Leasing,
    states: &mut [Option<State>],
    passes: bool,
    now: Now,
) -> Change {
    let (limit, own) = (&charge.limit, charge.extra_at as usize);
    let (mut places, lapsed) = places(limit, states[charge.first], now);
    let newest_lapses_at = places.end + limit.period.length();
    let takes = passes || charge.action == Action::Overdraw;
    let changed = match (leasing, Lease::new(states[own].as_ref(), now.steady)) {
        (Leasing::Acquires, Lease::Unknown | Lease::Released)
        | (Leasing::AcquiresUnlessReleased, Lease::Unknown)
            if takes =>
        {
            let weight = limit.in_whole_limit(1);
            places.counts[0] += weight;
            Some(Lease::Held { lapses_at: newest_lapses_at, weight })
        }
        (Leasing::Releases | Leasing::Undoes, Lease::Held { lapses_at, weight }) => {
            // Rounded, because the two states may have been moved between clocks at different times.
            let step = sliding_step(limit);
            let age = (newest_lapses_at + step / 2).checked_sub(lapses_at).map(|ago| ago / step);
            if let Some(count) = age.and_then(|age| places.counts.get_mut(age as usize)) {
                *count = count.saturating_sub(weight);
            }
            Some(if leasing == Leasing::Releases { Lease::Released } else { Lease::Unknown })
        }
        (Leasing::Releases, Lease::Unknown) => Some(Lease::Cancelled),
        _ => None,
    };
    if let Some(lease) = changed {
        states[own] = lease.state(now.steady);
    }
    if changed.is_some() || lapsed > 0 {
        states[charge.first] = (places.total() > 0).then_some(State::Slices(places));
    }
    let lapsed = lapsed.div_ceil(limit.replicas.into()).try_into().unwrap_or(u32::MAX);
    Change { is_applied: changed.is_some() || charge.action == Action::Refund, lapsed }
}

/// The places that are held now, and how many of the stored ones have lapsed.
fn places(limit: &Limit, stored: Option<State>, now: Now) -> (Slices, u64) {
    let Some(State::Slices(stored)) = stored else { return (Slices::empty(limit, now), 0) };
    let held = Some(stored.advanced(limit, now)).filter(|held| held.total() > 0);
    let held = held.unwrap_or_else(|| Slices::empty(limit, now));
    (held, stored.total() - held.total())
}
