//! From what an operator asks for to a setting: which client, which limit, and until when.

use std::time::Duration;

use super::change::{Change, Wanted};
use super::choice::{candidates, is_concurrent, named, no_limit, one_of, with_period};
use super::setting::{Effect, FOREVER, IN_FLIGHT, Labels, LimitKey, Setting, SettingId};
use super::{ClientError, Clients, MAX_LIFTS, MAX_SETTINGS, invalid};
use crate::algorithm::{Action, Algorithm, Bucket, Calendar, Charge, MAX_COUNT, Micros, State};
use crate::descriptor::DescriptorId;
use crate::descriptor::text::escaped;
use crate::rules::{Domain, Found, MAX_CONCURRENT, MatchBudget, RuleLimit, RuleSet, parse_rate};
use crate::runtime::clock::micros;
use crate::store::Charges;

const MAX_LIFT: Duration = Duration::from_secs(366 * 86_400);
/// In characters, for a reason and for a grant's id.
const MAX_TEXT: usize = 200;

impl Clients {
    /// It changes nothing. Only a grant asks the store, for the end of the window.
    pub async fn resolve(&self, rules: &RuleSet, change: &Change) -> Result<Setting, ClientError> {
        let (domain, entries) = (check(rules, change)?, &change.entries);
        let (whole, candidates) = candidates(rules, domain, entries);
        let any_client = change.client.or(whole).or(candidates.first().map(|&(client, _)| client));
        let mut until =
            change.lasts.map_or(FOREVER, |lasts| self.now().saturating_add(micros(lasts)));
        let (client, effect, configured, grant) = match &change.wanted {
            Wanted::Lift => {
                if change
                    .lasts
                    .is_none_or(|lasts| !(Duration::from_millis(1)..=MAX_LIFT).contains(&lasts))
                {
                    return Err(invalid("a lift lasts from a millisecond to a year"));
                }
                (any_client.ok_or_else(|| no_limit(rules, change))?, Effect::Lift, None, "")
            }
            Wanted::Block => {
                let unlimited =
                    || match rules.find_within(domain, entries, &mut MatchBudget::default()) {
                        Found::Rule(rule) => rules.identity(rule, entries),
                        _ => DescriptorId::of(domain.name.as_bytes(), entries),
                    };
                (any_client.unwrap_or_else(unlimited), Effect::Block, None, "")
            }
            Wanted::Limit { limit, rate, burst, timezone, starts_on } => {
                let (count, period) =
                    parse_rate(rate).map_err(|cause| invalid(format!("in the rate, {cause}")))?;
                let named = named(rules, change, &candidates, limit.as_deref())?;
                let (client, configured) = with_period(&named, count, period)?;
                let effect = Effect::Limit {
                    of: LimitKey::of(configured),
                    count,
                    burst: burst.map(|burst| checked_burst(configured, burst)).transpose()?,
                    calendar: calendar(configured, timezone.as_deref(), starts_on.as_deref())?,
                };
                (change.client.unwrap_or(client), effect, Some(configured), "")
            }
            &Wanted::Places { ref limit, count } => {
                if count > MAX_CONCURRENT {
                    return Err(invalid(format!(
                        "`concurrent` must be from 0 to {MAX_CONCURRENT}"
                    )));
                }
                let named = named(rules, change, &candidates, limit.as_deref())?;
                let (client, configured) = one_of(&named, is_concurrent, || {
                    "the limit counts a rate: give `rate`, not `concurrent`".into()
                })?;
                let of = LimitKey::of(configured);
                let effect = Effect::Limit { of, count, burst: None, calendar: None };
                (change.client.unwrap_or(client), effect, Some(configured), "")
            }
            Wanted::Grant { limit, units, id } => {
                if !(1..=MAX_COUNT).contains(units) || !(1..=MAX_TEXT).contains(&id.chars().count())
                {
                    return Err(invalid(format!(
                        "a grant is from 1 to {MAX_COUNT}, with an id of 1 to {MAX_TEXT} characters"
                    )));
                }
                let named = named(rules, change, &candidates, limit.as_deref())?;
                let is_window = |limit: &RuleLimit| limit.limit.algorithm == Algorithm::FixedWindow;
                let (client, configured) = one_of(&named, is_window, || {
                    "a grant lasts until a fixed window ends, and this limit is none; set a higher limit for a while instead".into()
                })?;
                let client = change.client.unwrap_or(client);
                until = self.window_end(client, configured).await?;
                (
                    client,
                    Effect::Grant { to: LimitKey::of(configured), units: *units },
                    Some(configured),
                    &**id,
                )
            }
        };
        if until == FOREVER && !self.store.journal().is_durable() {
            return Err(ClientError::NotDurable);
        }

        let masked = rules.mask_once(domain.name.as_bytes(), entries).to_string();
        let period = match configured {
            Some(it) if is_concurrent(it) => IN_FLIGHT.into(),
            Some(it) => it.limit.period.to_string(),
            None => String::new(),
        };
        let name = configured.and_then(|it| it.name.as_deref()).unwrap_or_default();
        let [domain, descriptor, limit, period, grant, reason] =
            &[&domain.name, &*masked, name, &period, grant, change.reason.trim()]
                .map(|text| escaped(text.as_bytes()));
        let labels = Labels { domain, descriptor, limit, period, grant, reason };
        let mut setting =
            Setting::new(SettingId::new(client, effect, grant), Some(effect), until, labels);
        setting.is_imported = change.is_imported;
        Ok(setting)
    }

    /// Whether this many new settings would fit, of which `lifts` are lifts.
    pub fn check_room(&self, settings: usize, lifts: usize) -> Result<(), ClientError> {
        let in_force = self.table.total() - self.table.count(None);
        Err(ClientError::TooMany(if self.lifts().len().saturating_add(lifts) > MAX_LIFTS {
            format!(
                "at most {MAX_LIFTS} lifts may be in force; set a higher limit for these clients instead"
            )
        } else if in_force.saturating_add(settings) > MAX_SETTINGS {
            format!("at most {MAX_SETTINGS} settings may be in force")
        } else {
            return Ok(());
        }))
    }

    /// On the steady clock. The stored window says, since it may have begun under another calendar.
    async fn window_end(
        &self,
        client: DescriptorId,
        configured: &RuleLimit,
    ) -> Result<Micros, ClientError> {
        let mut limit = configured.limit;
        self.terms(client).adjust(configured, &mut limit);
        let mut charges =
            Charges::of(configured.bucket(client), Charge::new(limit, Action::Take, 0));
        let (states, then) =
            self.store.read(&mut charges).await.map_err(|_| ClientError::Unchanged)?;
        Ok(match Bucket::new(&limit, states[0].as_ref(), then).state() {
            State::Slices(window) => self.now() + (window.end - then.steady),
            State::Level(_) => self.now(),
        })
    }
}

/// The checks that every change must pass.
fn check<'a>(rules: &'a RuleSet, change: &Change) -> Result<&'a Domain, ClientError> {
    if change.reason.trim().chars().count() > MAX_TEXT {
        return Err(invalid(format!("a reason has at most {MAX_TEXT} characters")));
    }
    if change.lasts.is_some_and(|lasts| lasts.is_zero()) && !matches!(change.wanted, Wanted::Lift) {
        return Err(invalid("the duration must be above 0"));
    }
    // A mask would name some other client, and the change would seem to work.
    if change.client.is_none() && rules.holds_a_mask(change.domain.as_bytes(), &change.entries) {
        return Err(invalid("this is the mask of a secret; give the value itself"));
    }
    rules.domain(change.domain.as_bytes()).ok_or_else(|| no_limit(rules, change))
}

fn checked_burst(configured: &RuleLimit, burst: u64) -> Result<std::num::NonZeroU64, ClientError> {
    if configured.limit.algorithm != Algorithm::TokenBucket {
        return Err(invalid(format!(
            "a burst is for a token_bucket, and this is a {}",
            configured.limit.algorithm
        )));
    }
    let burst = burst.try_into().ok().filter(|_| burst <= MAX_COUNT);
    burst.ok_or_else(|| invalid(format!("the burst must be from 1 to {MAX_COUNT}")))
}

/// Whichever of the two is not given stays as the rule has it.
fn calendar(
    configured: &RuleLimit,
    timezone: Option<&str>,
    starts_on: Option<&str>,
) -> Result<Option<Calendar>, ClientError> {
    if timezone.is_none() && starts_on.is_none() {
        return Ok(None);
    }
    let (limit, own_start) = (&configured.limit, configured.limit.calendar.starts_on());
    let calendar = Calendar::parse(
        timezone.or(limit.calendar.timezone()),
        starts_on.or(own_start.as_deref()),
        limit,
    );
    calendar.map(Some).map_err(invalid)
}
