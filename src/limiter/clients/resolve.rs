//! From what an operator asks for to a setting: which client, which limit, and until when.

use std::time::Duration;

use super::setting::{Effect, FOREVER, Labels, LimitKey, Setting, SettingId};
use super::{ClientError, Clients, MAX_LIFTS, MAX_SETTINGS};
use crate::algorithm::{Action, Algorithm, Bucket, Calendar, Charge, MAX_COUNT, Micros, State};
use crate::descriptor::text::escaped;
use crate::descriptor::{DescriptorId, Entry};
use crate::rules::{
    Domain, Ending, Found, MatchBudget, RuleLimit, RuleSet, parse_rate, suggestion,
};
use crate::runtime::clock::micros;
use crate::store::Charges;

const MAX_LIFT: Duration = Duration::from_secs(366 * 86_400);
/// In characters, for a reason and for a grant's id.
const MAX_TEXT: usize = 200;

/// What an operator asks for.
#[derive(Clone, Debug)]
pub struct Change {
    pub domain: String,
    /// A whole descriptor, or the entries that a limit is counted `per`.
    pub entries: Vec<Entry>,
    /// Stands in for the identity of `entries`, where those are cut short or masked.
    pub client: Option<DescriptorId>,
    pub wanted: Wanted,
    /// `None` for no end. A grant lasts for its window instead.
    pub lasts: Option<Duration>,
    pub reason: String,
    pub is_imported: bool,
}

/// A `limit` is a limit's name. It may be left out if only one could be meant.
#[derive(Clone, Debug)]
pub enum Wanted {
    Lift,
    Block,
    Limit {
        limit: Option<String>,
        rate: String,
        burst: Option<u64>,
        timezone: Option<String>,
        starts_on: Option<String>,
    },
    /// Grants with the same `id` count once.
    Grant {
        limit: Option<String>,
        units: u64,
        id: String,
    },
}

/// A limit, with the identity under which it counts the client.
type Candidate<'a> = (DescriptorId, &'a RuleLimit);

fn invalid(cause: impl Into<String>) -> ClientError {
    ClientError::Invalid(cause.into())
}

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
                let (client, configured) = one_of(
                    &named,
                    |limit| limit.limit.period == period,
                    || {
                        let nearest = named.iter().map(|(_, it)| it.limit.period);
                        let nearest = nearest
                            .min_by_key(|it| it.length().abs_diff(period.length()))
                            .unwrap_or(period);
                        format!(
                            "the limit counts per {nearest}, not per {period}: write {count}/{nearest}"
                        )
                    },
                )?;
                let effect = Effect::Limit {
                    of: LimitKey::of(configured),
                    count,
                    burst: burst.map(|burst| checked_burst(configured, burst)).transpose()?,
                    calendar: calendar(configured, timezone.as_deref(), starts_on.as_deref())?,
                };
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
        let period = configured.map(|it| it.limit.period.to_string()).unwrap_or_default();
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

/// The identity of a whole descriptor that has limits, and the limits that the entries name.
fn candidates<'a>(
    rules: &'a RuleSet,
    domain: &Domain,
    entries: &[Entry],
) -> (Option<DescriptorId>, Vec<Candidate<'a>>) {
    let per = rules
        .limits_per(domain.name.as_bytes(), entries)
        .into_iter()
        .map(|(client, _, limit)| (client, limit));
    match rules.find_within(domain, entries, &mut MatchBudget::default()) {
        Found::Rule(rule) if !rule.limits().is_empty() => {
            let whole = rules.identity(rule, entries);
            let client = |limit| rules.client_of(rule, limit, entries).unwrap_or(whole);
            (
                Some(whole),
                rule.limits().iter().map(|limit| (client(limit), limit)).chain(per).collect(),
            )
        }
        _ => (None, per.collect()),
    }
}

fn no_limit(rules: &RuleSet, change: &Change) -> ClientError {
    let domain = escaped(change.domain.as_bytes());
    ClientError::NotFound(match rules.trace(change.domain.as_bytes(), &change.entries).ending {
        Ending::UnknownDomain { nearest: Some(nearest) } => {
            format!("there is no domain {domain}; the nearest is {}", nearest.name)
        }
        Ending::UnknownDomain { nearest: None } => format!("there is no domain {domain}"),
        ending if let Some(nearest) = ending.nearest_rule() => {
            format!(
                "no limit applies to this descriptor; the nearest rule is {} at {}",
                nearest.path, nearest.origin
            )
        }
        _ => "no limit applies to this descriptor".into(),
    })
}

fn named<'a>(
    rules: &RuleSet,
    change: &Change,
    candidates: &[Candidate<'a>],
    name: Option<&str>,
) -> Result<Vec<Candidate<'a>>, ClientError> {
    let has_name =
        |(_, limit): &&Candidate| name.is_none_or(|name| limit.name.as_deref() == Some(name));
    let named: Vec<_> = candidates.iter().filter(has_name).copied().collect();
    let mut names: Vec<_> =
        candidates.iter().filter_map(|(_, limit)| limit.name.as_deref()).collect();
    names.sort_unstable();
    names.dedup();
    match name.map(|name| escaped(name.as_bytes())) {
        _ if candidates.is_empty() => Err(no_limit(rules, change)),
        Some(name) if named.is_empty() && names.is_empty() => Err(ClientError::NotFound(format!(
            "no limit is named {name}; these limits have no names, so leave it out"
        ))),
        Some(name) if named.is_empty() => Err(ClientError::NotFound(format!(
            "no limit is named {name}: {}",
            suggestion(&name, &names)
        ))),
        _ => Ok(named),
    }
}

/// The one limit that passes `test`. Several rules may each have their own copy of it.
fn one_of<'a>(
    candidates: &[Candidate<'a>],
    test: impl Fn(&RuleLimit) -> bool,
    if_none: impl FnOnce() -> String,
) -> Result<Candidate<'a>, ClientError> {
    let mut passing = candidates.iter().filter(|(_, limit)| test(limit));
    let &(client, first) = passing.next().ok_or_else(|| invalid(if_none()))?;
    match passing.find(|(_, other)| LimitKey::of(other) != LimitKey::of(first)) {
        None => Ok((client, first)),
        Some((_, other)) => {
            let [first, other] = [first, *other]
                .map(|it| it.name.as_deref().map_or_else(|| it.description(), Into::into));
            Err(invalid(format!("name the limit, as it could be {first} or {other}")))
        }
    }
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
