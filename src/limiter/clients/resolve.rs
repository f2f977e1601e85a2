//! From what an operator asks for to a setting: which client, which limit, and until when.

use std::num::NonZeroU64;
use std::time::Duration;

use super::change::{Change, Wanted};
use super::choice::{Candidate, Candidates, refuse_a_mask, require_domain};
use super::setting::{Effect, FOREVER, IN_FLIGHT, Labels, LimitKey, Setting, SettingId};
use super::{ClientError, Clients, invalid};
use crate::algorithm::{Action, Algorithm, Bucket, Calendar, Charge, MAX_COUNT, Micros, State};
use crate::descriptor::DescriptorId;
use crate::descriptor::text::escaped;
use crate::rules::{MAX_CONCURRENT, RuleLimit, RuleSet, parse_rate};
use crate::runtime::clock::micros;
use crate::store::Charges;

const MAX_LIFT: Duration = Duration::from_secs(366 * 86_400);
/// In characters, for a reason and for a grant's id.
const MAX_TEXT: usize = 200;

impl Clients {
    /// It changes nothing. Only a grant asks the store, for the end of the window.
    pub async fn resolve(&self, rules: &RuleSet, change: &Change) -> Result<Setting, ClientError> {
        check(rules, change)?;
        let (client, configured, effect) = choose(Candidates::of(rules, change), &change.wanted)?;
        let (until, grant) = match (&change.wanted, configured) {
            (Wanted::Grant { id, .. }, Some(limit)) => {
                (self.window_end(client, limit).await?, &**id)
            }
            _ => (change.lasts.map_or(FOREVER, |it| self.now().saturating_add(micros(it))), ""),
        };
        if until == FOREVER && !self.store.journal().is_durable() {
            return Err(ClientError::NotDurable);
        }

        let masked = rules.mask_once(change.domain.as_bytes(), &change.entries).to_string();
        let period = match configured {
            Some(it) if it.limit.algorithm == Algorithm::Concurrent => IN_FLIGHT.into(),
            Some(it) => it.limit.period.to_string(),
            None => String::new(),
        };
        let name = configured.and_then(|it| it.name.as_deref()).unwrap_or_default();
        let [domain, descriptor, limit, period, grant, reason] =
            &[&*change.domain, &masked, name, &period, grant, change.reason.trim()]
                .map(|text| escaped(text.as_bytes()));
        let labels = Labels { domain, descriptor, limit, period, grant, reason };
        let mut setting =
            Setting::new(SettingId::new(client, effect, grant), Some(effect), until, labels);
        setting.is_imported = change.is_imported;
        Ok(setting)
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

/// The checks that do not depend on which limit is meant.
fn check(rules: &RuleSet, change: &Change) -> Result<(), ClientError> {
    if change.reason.trim().chars().count() > MAX_TEXT {
        return Err(invalid(format!("a reason has at most {MAX_TEXT} characters")));
    }
    if change.lasts.is_some_and(|lasts| lasts.is_zero()) && !matches!(change.wanted, Wanted::Lift) {
        return Err(invalid("the duration must be above 0"));
    }
    if change.client.is_none() {
        refuse_a_mask(rules, &change.domain, &change.entries)?;
    }
    require_domain(rules, &change.domain)?;
    let suits_a_lift = |lasts| (Duration::from_millis(1)..=MAX_LIFT).contains(&lasts);
    match &change.wanted {
        Wanted::Lift if !change.lasts.is_some_and(suits_a_lift) => {
            Err(invalid("a lift lasts from a millisecond to a year"))
        }
        Wanted::Places { count, .. } if *count > MAX_CONCURRENT => {
            Err(invalid(format!("`concurrent` must be from 0 to {MAX_CONCURRENT}")))
        }
        Wanted::Grant { units, id, .. }
            if !(1..=MAX_COUNT).contains(units)
                || !(1..=MAX_TEXT).contains(&id.chars().count()) =>
        {
            Err(invalid(format!(
                "a grant is from 1 to {MAX_COUNT}, with an id of 1 to {MAX_TEXT} characters"
            )))
        }
        _ => Ok(()),
    }
}

/// Whom the setting is for, the limit that it changes if it changes one, and what it does.
fn choose<'a>(
    candidates: Candidates<'a>,
    wanted: &Wanted,
) -> Result<(DescriptorId, Option<&'a RuleLimit>, Effect), ClientError> {
    Ok(match wanted {
        Wanted::Lift => (candidates.client()?, None, Effect::Lift),
        Wanted::Block => (candidates.any_client(), None, Effect::Block),
        Wanted::Limit { limit: name, rate, burst, timezone, starts_on } => {
            let (count, period) =
                parse_rate(rate).map_err(|cause| invalid(format!("in the rate, {cause}")))?;
            let Candidate { client, limit } =
                candidates.named(name.as_deref())?.with_period(count, period)?;
            let burst = burst.map(|burst| checked_burst(limit, burst)).transpose()?;
            let calendar = calendar(limit, timezone.as_deref(), starts_on.as_deref())?;
            (client, Some(limit), Effect::Limit { of: LimitKey::of(limit), count, burst, calendar })
        }
        Wanted::Places { limit: name, count } => {
            let if_none = "the limit counts a rate: give `rate`, not `concurrent`";
            let Candidate { client, limit } = candidates
                .named(name.as_deref())?
                .with_algorithm(Algorithm::Concurrent, if_none)?;
            let of = LimitKey::of(limit);
            (client, Some(limit), Effect::Limit { of, count: *count, burst: None, calendar: None })
        }
        Wanted::Grant { limit: name, units, .. } => {
            let if_none = "a grant lasts until a fixed window ends, and this limit is none; \
                           set a higher limit for a while instead";
            let Candidate { client, limit } = candidates
                .named(name.as_deref())?
                .with_algorithm(Algorithm::FixedWindow, if_none)?;
            (client, Some(limit), Effect::Grant { to: LimitKey::of(limit), units: *units })
        }
    })
}

fn checked_burst(configured: &RuleLimit, burst: u64) -> Result<NonZeroU64, ClientError> {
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
