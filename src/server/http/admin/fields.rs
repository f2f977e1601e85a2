//! A setting as the API takes it and gives it back. A row of an import has the same fields.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::exchange::Failure;
use crate::algorithm::{Micros, Now, SECOND};
use crate::descriptor::text::{escaped, is_a_mask};
use crate::descriptor::{DescriptorId, pairs::Pairs};
use crate::limiter::clients::{Change, Effect, FOREVER, Setting, SettingId, SettingKind, Wanted};
use crate::rules::{durations, suggestion};

/// A stored descriptor is cut at 1 KB, between characters.
const MAX_SURELY_WHOLE: usize = 1_020;
/// `until` is written in whole seconds, and replicas' clocks differ a little.
pub(super) const MAX_END_DRIFT: Micros = 2 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fields {
    /// `limit` unless it is given.
    pub kind: Option<String>,
    pub domain: String,
    pub descriptor: String,
    /// Stands in for a descriptor that is masked or cut short.
    pub identity: Option<String>,
    pub limit: Option<String>,
    pub rate: Option<String>,
    /// Takes the place of `rate`, for a limit on requests in flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrent: Option<u64>,
    pub burst: Option<u64>,
    pub timezone: Option<String>,
    pub starts_on: Option<String>,
    pub units: Option<u64>,
    pub grant_id: Option<String>,
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    pub until: Option<String>,
    pub reason: Option<String>,
}

pub(super) fn parse_id(text: &str) -> Result<SettingId, Failure> {
    let id = text.parse().ok().filter(|id: &SettingId| id.to_string().eq_ignore_ascii_case(text));
    id.ok_or_else(|| Failure::bad_request("this is not the id of a setting, as the list shows it"))
}

pub(crate) fn parse_kind(text: &str) -> Result<SettingKind, String> {
    let found = SettingKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
    found.ok_or_else(|| {
        let (text, names) = (escaped(text.as_bytes()), SettingKind::ALL.map(SettingKind::name));
        format!("there is no kind {text}: {}", suggestion(&text, &names))
    })
}

/// RFC 3339 in UTC, to the nearest second.
pub(crate) fn timestamp(wall: Micros) -> String {
    let seconds = wall.saturating_add(SECOND / 2) / SECOND;
    Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX).to_string()
}

impl Fields {
    pub(super) fn of(setting: &Setting, now: Now) -> Self {
        let labels = setting.labels();
        let text = |label: &str| (!label.is_empty()).then(|| label.to_owned());
        // The identity is given only where the descriptor may not lead to the client: it is cut or
        // masked, or a lift is for a limit that Envoy sends. In any other row it would do harm, as
        // a copy of the row that is edited for another client would still be for this one.
        let needs_identity = labels.descriptor.len() > MAX_SURELY_WHOLE
            || labels.descriptor.split([',', '=']).any(|piece| is_a_mask(piece.as_bytes()))
            || setting.effect == Some(Effect::Lift);
        let mut fields = Self {
            kind: setting.kind().map(|kind| kind.name().into()),
            domain: labels.domain.into(),
            descriptor: labels.descriptor.into(),
            identity: needs_identity.then(|| setting.id.client.to_string()),
            limit: text(labels.limit),
            grant_id: text(labels.grant),
            until: (setting.until != FOREVER)
                .then(|| timestamp(now.wall + setting.until.saturating_sub(now.steady))),
            reason: text(labels.reason),
            ..Self::default()
        };
        match setting.effect {
            _ if let Some(places) = setting.places() => fields.concurrent = Some(places),
            Some(Effect::Limit { count, burst, calendar, .. }) => {
                fields.rate = Some(format!("{count}/{}", labels.period));
                fields.burst = burst.map(u64::from);
                fields.timezone = calendar.and_then(|it| it.timezone()).map(Into::into);
                fields.starts_on = calendar.and_then(|it| it.starts_on());
            }
            Some(Effect::Grant { units, .. }) => fields.units = Some(units),
            Some(Effect::Lift | Effect::Block) | None => {}
        }
        fields
    }

    /// Whether these are the fields that `setting` is listed with.
    pub(super) fn are_those_of(&self, setting: &Setting, now: Now) -> bool {
        let listed = Self::of(setting, now);
        let ends_alike = match (self.end(), listed.end()) {
            (Ok(Some(one)), Ok(Some(other))) => {
                one.as_microsecond().abs_diff(other.as_microsecond()) <= MAX_END_DRIFT
            }
            (one, other) => one == other,
        };
        ends_alike && *self == Self { until: self.until.clone(), ..listed }
    }

    pub(super) fn parse_identity(&self) -> Result<Option<DescriptorId>, String> {
        let parse = |hex: &String| hex.parse().ok().filter(|_| hex.len() == 32);
        let client = self.identity.as_ref().map(parse);
        client.map(|client| client.ok_or("an `identity` is 32 hex digits".into())).transpose()
    }

    fn end(&self) -> Result<Option<Timestamp>, &'static str> {
        let end = self.until.as_deref().map(str::parse).transpose();
        end.map_err(|_| "`until` is a time with its offset, such as 2030-03-31T23:59:00Z")
    }

    /// `None` if its `until` has passed.
    pub(super) fn change(&self, now: Now, is_imported: bool) -> Result<Option<Change>, String> {
        let wanted = self.wanted()?;
        let lasts = match (&self.duration, self.end()?) {
            (Some(_), Some(_)) => return Err("give `for` or `until`, not both".into()),
            (Some(text), None) => {
                Some(durations::parse(text).map_err(|cause| format!("`for`: {cause}"))?)
            }
            (None, Some(end)) => match u64::try_from(end.as_microsecond() - now.wall as i64) {
                Ok(left @ 1_000..) => Some(Duration::from_micros(left)),
                _ => return Ok(None),
            },
            (None, None) => None,
        };
        let Pairs(entries) =
            self.descriptor.parse().map_err(|cause| format!("in the descriptor, {cause}"))?;
        let (domain, reason) = (self.domain.clone(), self.reason.clone().unwrap_or_default());
        let client = self.parse_identity()?;
        Ok(Some(Change { domain, entries, client, wanted, lasts, reason, is_imported }))
    }

    fn wanted(&self) -> Result<Wanted, String> {
        use SettingKind::{Block, Grant, Lift, Limit};
        let kind = self.kind.as_deref().map_or(Ok(Limit), parse_kind)?;
        for (field, is_given, kinds) in [
            ("limit", self.limit.is_some(), &[Limit, Grant][..]),
            ("rate", self.rate.is_some(), &[Limit]),
            ("concurrent", self.concurrent.is_some(), &[Limit]),
            ("burst", self.burst.is_some(), &[Limit]),
            ("timezone", self.timezone.is_some(), &[Limit]),
            ("starts_on", self.starts_on.is_some(), &[Limit]),
            ("units", self.units.is_some(), &[Grant]),
            ("grant_id", self.grant_id.is_some(), &[Grant]),
            ("for", self.duration.is_some(), &[Lift, Block, Limit]),
        ] {
            if is_given && !kinds.contains(&kind) {
                return Err(format!("a {} takes no `{field}`", kind.name()));
            }
        }
        let needs = |field| format!("a {} needs `{field}`", kind.name());
        Ok(match kind {
            Lift => Wanted::Lift,
            Block => Wanted::Block,
            Limit if let Some(count) = self.concurrent => {
                let texts = [&self.rate, &self.timezone, &self.starts_on];
                if self.burst.is_some() || texts.iter().any(|text| text.is_some()) {
                    return Err(
                        "`concurrent` goes without `rate`, `burst`, `timezone` and `starts_on`"
                            .into(),
                    );
                }
                Wanted::Places { limit: self.limit.clone(), count }
            }
            Limit => Wanted::Limit {
                limit: self.limit.clone(),
                rate: self.rate.clone().ok_or_else(|| needs("rate") + " or `concurrent`")?,
                burst: self.burst,
                timezone: self.timezone.clone(),
                starts_on: self.starts_on.clone(),
            },
            Grant => Wanted::Grant {
                limit: self.limit.clone(),
                units: self.units.ok_or_else(|| needs("units"))?,
                id: self.grant_id.clone().ok_or_else(|| needs("grant_id"))?,
            },
        })
    }
}
