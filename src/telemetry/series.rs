//! Each rule's counters. They are made when rules load, so a deleted rule's series go with it.

use std::sync::Arc;
use std::sync::Once;

use super::Counter;

/// What a rule said about one descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Ok,
    OverLimit,
    /// Over the limit, and let through by a shadow mode.
    Shadow,
    /// Over the limit, and let through by a lift.
    Lifted,
    /// A release, or a cost that followed an admitted look. Its request is over, so nothing can be refused.
    Report,
}

impl Ruling {
    pub const ALL: [Self; 5] =
        [Self::Ok, Self::OverLimit, Self::Shadow, Self::Lifted, Self::Report];
    /// A lift covers descriptors, and never a whole request.
    pub(crate) const OF_REQUESTS: [Self; 4] =
        [Self::Ok, Self::OverLimit, Self::Shadow, Self::Report];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::OverLimit => "over_limit",
            Self::Shadow => "shadow",
            Self::Lifted => "lifted",
            Self::Report => "report",
        }
    }
}

/// Why a limit had no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Limit,
    QueueFull,
    Deadline,
    MaxHeld,
    Store,
    /// A value would have taken too long to match against the rules' patterns.
    TooCostly,
    Blocked,
    /// All places for requests in flight are held.
    Concurrent,
}

impl Reason {
    pub const ALL: [Self; 8] = [
        Self::Limit,
        Self::QueueFull,
        Self::Deadline,
        Self::MaxHeld,
        Self::Store,
        Self::TooCostly,
        Self::Blocked,
        Self::Concurrent,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Limit => "limit",
            Self::QueueFull => "queue_full",
            Self::Deadline => "deadline",
            Self::MaxHeld => "max_held",
            Self::Store => "store",
            Self::TooCostly => "too_costly",
            Self::Blocked => "blocked",
            Self::Concurrent => "concurrent",
        }
    }
}

/// Secrets are masked in both names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeriesName {
    pub domain: Arc<str>,
    /// The rule's name, else its path. Several rules may have the same one.
    pub rule: Arc<str>,
    /// The rule's path, from which envoyproxy/ratelimit's stat names are made.
    pub path: Arc<str>,
}

/// Nearly every decision costs 1, and is counted with a single atomic addition.
#[derive(Debug, Default)]
struct Counts {
    costing_one: Counter,
    others: Counter,
    others_hits: Counter,
}

#[derive(Debug)]
pub struct Series {
    pub name: SeriesName,
    /// A short hash of the name, which is the same in every process.
    pub tag: u16,
    by_ruling: [Counts; Ruling::ALL.len()],
    refusals: [Counter; Reason::ALL.len()],
    /// Admitted hits that took a bucket above the near-limit ratio.
    pub near_limit: Counter,
    /// Decisions that refused nothing themselves, in requests that another limit refused.
    pub refused_elsewhere: Counter,
    /// Places that ran out without a release.
    pub lapsed_leases: Counter,
    /// Offences, each of which started a block.
    pub blocks: Counter,
    /// Keeps the warning about a caller's short timeout to one line for each rule.
    pub timeout_warning: Once,
    /// The same for a place that is taken without an id.
    pub missing_id_warning: Once,
}

impl Series {
    pub fn new(name: SeriesName) -> Self {
        let (by_ruling, refusals, near_limit, refused_elsewhere) = Default::default();
        let mut hash = crc32fast::Hasher::new();
        [&name.domain, &name.path, &name.rule].iter().for_each(|part| hash.update(part.as_bytes()));
        Self {
            name,
            tag: hash.finalize() as u16,
            by_ruling,
            refusals,
            near_limit,
            refused_elsewhere,
            lapsed_leases: Counter::default(),
            blocks: Counter::default(),
            timeout_warning: Once::new(),
            missing_id_warning: Once::new(),
        }
    }

    #[inline]
    pub fn count(&self, ruling: Ruling, hits: u64) {
        let counts = &self.by_ruling[ruling as usize];
        if hits == 1 {
            return counts.costing_one.add(1);
        }
        counts.others.add(1);
        counts.others_hits.add(hits);
    }

    pub fn decisions(&self, ruling: Ruling) -> u64 {
        let counts = &self.by_ruling[ruling as usize];
        counts.costing_one.get() + counts.others.get()
    }

    /// The summed costs of [`decisions`](Self::decisions).
    pub fn hits(&self, ruling: Ruling) -> u64 {
        let counts = &self.by_ruling[ruling as usize];
        counts.costing_one.get().wrapping_add(counts.others_hits.get())
    }

    pub fn total_hits(&self) -> u64 {
        Ruling::ALL.into_iter().map(|ruling| self.hits(ruling)).fold(0, u64::wrapping_add)
    }

    pub fn refusals(&self, reason: Reason) -> &Counter {
        &self.refusals[reason as usize]
    }

    pub fn is_unused(&self) -> bool {
        Ruling::ALL.into_iter().all(|ruling| self.decisions(ruling) == 0)
    }
}
