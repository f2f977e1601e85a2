//! One thing that an operator has set for one client.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use crate::algorithm::{Algorithm, Calendar, Limit, Micros};
use crate::descriptor::DescriptorId;
use crate::rules::RuleLimit;

pub(crate) const FOREVER: Micros = Micros::MAX;
/// Stands for the period in the labels of a limit on requests in flight. It is stored.
pub(super) const IN_FLIGHT: &str = "in flight";

/// A newer setting with the same id replaces the older one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SettingId {
    pub client: DescriptorId,
    /// Tells one client's settings apart. It is 0 for a lift.
    pub which: u64,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    Lift = 1,
    Block = 2,
    Limit = 3,
    Grant = 4,
}

/// Names one of a rule's limits, in any rule that has it: by its name and period, or if it has no
/// name, by its algorithm and period. A lease is no period, so it may change. The number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitKey(pub u32);

/// What a setting does to a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Lift,
    Block,
    Limit { of: LimitKey, count: u64, burst: Option<NonZeroU64>, calendar: Option<Calendar> },
    Grant { to: LimitKey, units: u64 },
}

/// What people read about a setting. It is logged and stored, so its secrets are masked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Labels<'a> {
    pub domain: &'a str,
    pub descriptor: &'a str,
    /// The limit's name, if it has one.
    pub limit: &'a str,
    /// That limit's period, in words, or `in flight`.
    pub period: &'a str,
    /// A grant's id, as it was given.
    pub grant: &'a str,
    pub reason: &'a str,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub id: SettingId,
    /// `None` for one that has ended. It is kept for a while, so that older copies cannot revive it.
    pub effect: Option<Effect>,
    /// On the steady clock, or [`FOREVER`].
    pub until: Micros,
    /// Whether an import made it, so that a later one may prune it.
    pub is_imported: bool,
    /// Orders the versions of a setting: when it was made, on the journal's clock.
    pub(super) stamp: u64,
    /// The number of the last pass over the journal that found it, or 0 for none.
    pub(super) seen_in: u8,
    /// The labels in one allocation, since there may be a million settings.
    labels: Box<str>,
}

impl Setting {
    /// No label may hold a NUL, which escaped text never does.
    pub fn new(id: SettingId, effect: Option<Effect>, until: Micros, labels: Labels) -> Self {
        let Labels { domain, descriptor, limit, period, grant, reason } = labels;
        let labels = [domain, descriptor, limit, period, grant, reason].join("\0");
        let labels = labels.trim_end_matches('\0').into();
        Self { id, effect, until, is_imported: false, stamp: 0, seen_in: 0, labels }
    }

    /// What takes its place when it is removed or runs out at `time`.
    pub(super) fn ended(&self, time: Micros) -> Self {
        Self { effect: None, until: time, is_imported: false, labels: Box::default(), ..*self }
    }

    pub fn labels(&self) -> Labels<'_> {
        let mut parts = self.labels.split('\0');
        let [domain, descriptor, limit, period, grant, reason] =
            [(); 6].map(|()| parts.next().unwrap_or_default());
        Labels { domain, descriptor, limit, period, grant, reason }
    }

    pub fn kind(&self) -> Option<SettingKind> {
        self.effect.map(Effect::kind)
    }

    /// A set limit's count, or a grant's units.
    pub fn amount(&self) -> Option<u64> {
        match self.effect? {
            Effect::Limit { count: amount, .. } | Effect::Grant { units: amount, .. } => {
                Some(amount)
            }
            Effect::Lift | Effect::Block => None,
        }
    }

    /// The count, if this sets a limit on requests in flight.
    pub fn places(&self) -> Option<u64> {
        self.amount().filter(|_| self.labels().period == IN_FLIGHT)
    }

    #[inline]
    pub(crate) fn is_in_force(&self, now: Micros) -> bool {
        self.effect.is_some() && now < self.until
    }

    /// Whether it says the same as `other`, whenever and however each was made.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.effect, self.until, &self.labels) == (other.effect, other.until, &other.labels)
    }
}

impl Effect {
    pub fn kind(self) -> SettingKind {
        match self {
            Self::Lift => SettingKind::Lift,
            Self::Block => SettingKind::Block,
            Self::Limit { .. } => SettingKind::Limit,
            Self::Grant { .. } => SettingKind::Grant,
        }
    }
}

impl SettingKind {
    pub const ALL: [Self; 4] = [Self::Lift, Self::Block, Self::Limit, Self::Grant];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Lift => "lift",
            Self::Block => "block",
            Self::Limit => "limit",
            Self::Grant => "grant",
        }
    }
}

impl LimitKey {
    #[inline]
    pub fn of(configured: &RuleLimit) -> Self {
        let Limit { algorithm, period, .. } = configured.limit;
        let mut hash = crc32fast::Hasher::new();
        hash.update(configured.name.as_deref().unwrap_or(algorithm.name()).as_bytes());
        if algorithm != Algorithm::Concurrent {
            hash.update(&period.code().to_le_bytes());
        }
        Self(hash.finalize())
    }
}

impl SettingId {
    /// `grant` is a grant's own id.
    pub fn new(client: DescriptorId, effect: Effect, grant: &str) -> Self {
        let LimitKey(limit) = match effect {
            Effect::Lift => return Self::of_lift(client),
            Effect::Block => LimitKey(0),
            Effect::Limit { of: limit, .. } | Effect::Grant { to: limit, .. } => limit,
        };
        let hash = blake3::hash(
            &[&[effect.kind() as u8], &limit.to_le_bytes()[..], grant.as_bytes()].concat(),
        );
        Self {
            client,
            which: u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])) | 1,
        }
    }

    pub(crate) fn of_lift(client: DescriptorId) -> Self {
        Self { client, which: 0 }
    }

    pub(crate) fn is_of_lift(self) -> bool {
        self.which == 0
    }
}

/// A lift's id is that of its client.
impl fmt::Display for SettingId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.which {
            0 => self.client.fmt(formatter),
            which => write!(formatter, "{}-{which:016x}", self.client),
        }
    }
}

impl FromStr for SettingId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (client, which) = text.split_once('-').unwrap_or((text, "0"));
        Ok(Self { client: client.parse()?, which: u64::from_str_radix(which, 16)? })
    }
}
