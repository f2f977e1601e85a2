//! Which entries a rule takes at its own level, and how it groups their values.

use std::fmt;
use std::io::{Cursor, Write};
use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::address::{IpPrefix, MAX_TEXT, REMOTE_ADDRESS, parse_network};
use super::problems::Problems;
use super::spec::{IpPrefixSpec, Placed, RuleSpec};
use crate::descriptor::text;
use crate::descriptor::{Entry, IdBuilder, Part};

/// How a rule chooses values. The numbers are part of stored keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MatchKind {
    Exact = 0,
    Wildcard = 1,
    Regex = 2,
    Cidr = 3,
    /// The bare key.
    AnyValue = 4,
}

pub(super) struct Selector {
    pub key: Box<str>,
    pub kind: MatchKind,
    /// The value or pattern. Subnets are sorted and joined by commas, so their order is no part of
    /// a rule's identity.
    pub text: Arc<str>,
    pub shared: bool,
    pub ip_prefix: Option<IpPrefix>,
    pub value_to_metric: bool,
    /// None leaves it to the key's name.
    pub secret: Option<bool>,
}

impl Selector {
    pub(super) fn new(spec: &RuleSpec, problems: &mut Problems) -> Self {
        let cidr = spec.cidr.as_ref();
        let (kind, text) = match (spec.value, spec.regex, cidr) {
            (_, _, Some(cidr)) => (MatchKind::Cidr, subnets(cidr, problems).into()),
            (_, Some(regex), _) => (MatchKind::Regex, regex.value.into()),
            (Some(value), ..) if value.value.contains('*') => {
                (MatchKind::Wildcard, value.value.into())
            }
            (Some(value), ..) => (MatchKind::Exact, value.value.into()),
            (None, None, None) => (MatchKind::AnyValue, Arc::default()),
        };
        let texts = [spec.value, spec.regex].into_iter().flatten().map(|text| text.place);
        if let Some(second) = texts.chain(cidr.map(|cidr| cidr.place)).nth(1) {
            problems.error(second, "a rule takes only one of `value`, `regex` and `cidr`");
        }
        Self {
            key: spec.key.into(),
            kind,
            text,
            shared: shares_threshold(spec, kind, problems),
            ip_prefix: spec.ip_prefix.map(|prefix| ip_prefix(prefix.value, problems)),
            value_to_metric: spec.value_to_metric,
            secret: spec.secret,
        }
    }

    pub(crate) fn reads_addresses(&self) -> bool {
        self.kind == MatchKind::Cidr || self.ip_prefix.is_some()
    }

    /// Whether a bucket's identity can hold something other than the value as it was sent.
    /// `uses_rate` tells whether the rule that matched in the end has a limit with `rate`.
    pub(crate) fn groups_values(&self, uses_rate: bool) -> bool {
        self.shared || self.ip_prefix.is_some() || self.implied_prefix(uses_rate).is_some()
    }

    fn implied_prefix(&self, uses_rate: bool) -> Option<IpPrefix> {
        let is_client = uses_rate && &*self.key == REMOTE_ADDRESS;
        match self.kind {
            MatchKind::AnyValue if is_client => Some(IpPrefix::CLIENT),
            _ => (is_client || self.kind == MatchKind::Cidr).then_some(IpPrefix::ADDRESS),
        }
    }

    /// What the rule matches, as it is written in an identity.
    pub(super) fn pattern(&self) -> SmallVec<[u8; 128]> {
        let mut pattern = SmallVec::from_slice(&[self.kind as u8]);
        pattern.extend_from_slice(self.text.as_bytes());
        pattern
    }

    /// Adds what stands for `entry` in a bucket's identity.
    pub(crate) fn identify(&self, entry: &Entry, uses_rate: bool, id: &mut IdBuilder) {
        if self.shared {
            return id.push(&entry.key, Part::Pattern, &self.pattern());
        }
        // Only IPv6 addresses and ports have a colon. Other values keep their stored identity.
        let implied = || self.implied_prefix(uses_rate).filter(|_| entry.value.contains(&b':'));
        let Some(subnet) =
            self.ip_prefix.or_else(implied).and_then(|bits| bits.subnet_of(&entry.value))
        else {
            return id.push(&entry.key, Part::Value, &entry.value);
        };
        // A whole address is a plain value, so that its own rule would find the same bucket.
        let (part, shown): (_, &dyn fmt::Display) =
            if subnet.prefix_len() == subnet.max_prefix_len() {
                (Part::Value, &subnet.addr())
            } else {
                (Part::Subnet, &subnet)
            };
        let mut text = Cursor::new([0; MAX_TEXT]);
        let _ = write!(text, "{shown}");
        id.push(&entry.key, part, &text.get_ref()[..text.position() as usize]);
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:?} {}",
            self.kind,
            path_segment(&self.key, self.text.as_bytes(), self.secret)
        )
    }
}

/// `key_value`, or `key` alone, with a secret masked.
pub(crate) fn path_segment(key: &str, value: &[u8], secret: Option<bool>) -> String {
    let mut segment = text::escaped(key.as_bytes());
    if !value.is_empty() {
        segment.push('_');
        let is_secret = secret.unwrap_or_else(|| text::names_a_secret(key.as_bytes()));
        segment.push_str(&text::masked_if(key.as_bytes(), value, is_secret));
    }
    segment
}

fn subnets(cidr: &Placed<Vec<Placed<&str>>>, problems: &mut Problems) -> String {
    if cidr.value.is_empty() {
        problems.error(cidr.place, "`cidr` is empty, so this rule would match nothing");
    }
    let mut subnets = Vec::new();
    for item in &cidr.value {
        match parse_network(item.value.as_bytes()) {
            Some(subnet) => subnets.push(subnet),
            None => problems.error(item.place, "expected an address or subnet, such as 10.0.0.0/8"),
        }
    }
    subnets.sort_unstable();
    subnets.dedup();
    subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",")
}

fn shares_threshold(spec: &RuleSpec, kind: MatchKind, problems: &mut Problems) -> bool {
    let Some(place) = spec.share_threshold else { return false };
    let is_pattern = !matches!(kind, MatchKind::Exact | MatchKind::AnyValue);
    if let Some(prefix) = spec.ip_prefix {
        problems.error(prefix.place, "`ip_prefix` has no effect with `share_threshold`");
    } else if !is_pattern && spec.key.contains('*') {
        problems.warning(place, "`share_threshold` is ignored: a `*` in a key is no wildcard");
    } else if !is_pattern && !spec.unreadable {
        let message = "`share_threshold` needs a `value` with `*`, a `regex` or a `cidr`";
        problems.error(place, message);
    }
    is_pattern
}

fn ip_prefix(spec: IpPrefixSpec, problems: &mut Problems) -> IpPrefix {
    let mut length = |field: &str, written: Option<Placed<u64>>, bits: u8, unset: u8| match written
    {
        Some(length) if length.value > u64::from(bits) => {
            problems.error(length.place, format!("`{field}` must be from 0 to {bits}"));
            bits
        }
        Some(length) => length.value as u8,
        None => unset,
    };
    let (most, unset) = (IpPrefix::ADDRESS, IpPrefix::CLIENT);
    IpPrefix {
        v4: length("v4", spec.v4, most.v4, unset.v4),
        v6: length("v6", spec.v6, most.v6, unset.v6),
    }
}
