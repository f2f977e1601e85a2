//! What operators have set for single clients: lifts, limits, grants and blocks.
//!
//! Every change is appended to the store's journal, and every replica reads what is new there.
//! Each version of a setting has a stamp and the newest wins, so reading a change twice or out of
//! order does no harm. That makes the rest simple: to refill a store that lost its data, or to
//! shorten the journal, a replica just appends what it knows.

mod change;
mod choice;
mod lift_notes;
mod record;
mod resolve;
mod setting;
mod sync;
mod table;
mod terms;

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::descriptor::DescriptorId;
use crate::store::Store;
use crate::store::journal::JournalError;
pub use change::{Change, Wanted};
pub(crate) use choice::{refuse_a_mask, require_domain};
pub(crate) use setting::{Effect, FOREVER, Labels, SettingId};
pub use setting::{Setting, SettingKind};
use sync::Reader;
use table::Table;
pub(crate) use terms::ClientTerms;

/// Replicas of earlier versions read the whole list of lifts each second.
const MAX_LIFTS: usize = 1_000;
/// About a gigabyte in each replica.
pub(crate) const MAX_SETTINGS: usize = 5_000_000;
/// Each decision for a client reads all of its settings, with those that have lately ended.
const MAX_GRANTS_PER_CLIENT: usize = 1_000;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    TooMany(String),
    #[error(
        "a setting with no end would be lost at the next restart; give it a duration, or start \
         tollbar with --state-file or --store"
    )]
    NotDurable,
    #[error("the store is unavailable, and nothing was changed")]
    Unchanged,
    #[error(
        "the outcome is unknown: the change was sent and not confirmed, so it may still take \
         effect; repeating it is safe"
    )]
    OutcomeUnknown,
}

fn invalid(cause: impl Into<String>) -> ClientError {
    ClientError::Invalid(cause.into())
}

/// What a setting does to the one with its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Added,
    Changed,
    Unchanged,
}

/// How many settings are new.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Added {
    settings: u32,
    /// Among those.
    lifts: u32,
}

impl Added {
    pub fn count(&mut self, id: SettingId) {
        self.settings = self.settings.saturating_add(1);
        self.lifts = self.lifts.saturating_add(id.is_of_lift().into());
    }
}

pub struct Clients {
    store: Arc<Store>,
    table: Table,
    /// Whoever holds it is the table's one writer.
    reader: tokio::sync::Mutex<Reader>,
}

impl Clients {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, table: Table::default(), reader: Default::default() }
    }

    /// The steady clock, on which settings end.
    pub fn now(&self) -> Micros {
        self.store.clock().now().steady
    }

    /// Whether any setting could bear on a decision.
    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        SettingKind::ALL.into_iter().any(|kind| self.count(kind) > 0)
    }

    #[inline]
    pub fn count(&self, kind: SettingKind) -> usize {
        self.table.count(Some(kind))
    }

    #[inline]
    pub(crate) fn terms(&self, client: DescriptorId) -> ClientTerms {
        let mut terms = ClientTerms::default();
        self.table.visit(client, |setting| {
            if setting.until == FOREVER || self.now() < setting.until {
                terms.add(setting);
            }
        });
        terms
    }

    /// One client's settings in force.
    pub fn of(&self, client: DescriptorId) -> Vec<Setting> {
        let (now, mut settings) = (self.now(), Vec::new());
        self.table.visit(client, |setting| {
            settings.extend(setting.is_in_force(now).then(|| setting.clone()))
        });
        settings
    }

    /// The settings in force that pass `test`, in order of their ids, from after `after`. With a
    /// million it takes a while, so keep it off the workers.
    pub fn list<'a>(
        &'a self,
        after: Option<SettingId>,
        test: impl Fn(&Setting) -> bool + 'a,
    ) -> impl Iterator<Item = Setting> + 'a {
        let now = self.now();
        self.table.scan(after, move |setting| setting.is_in_force(now) && test(setting))
    }

    /// The lifts in force, the soonest to end first.
    pub fn lifts(&self) -> Vec<Setting> {
        let (now, mut lifts) = (self.now(), self.table.lifts());
        lifts.retain(|lift| lift.is_in_force(now));
        lifts.sort_by_key(|lift| (lift.until, lift.id));
        lifts
    }

    fn in_force(&self, id: SettingId) -> Option<Setting> {
        self.table.get(id).filter(|setting| setting.is_in_force(self.now()))
    }

    /// What [`set`](Self::set) would do, as far as this replica knows. It fails if the new settings
    /// would not fit on top of those `added` by the earlier calls of a dry run.
    pub(crate) fn differences(
        &self,
        settings: &[Setting],
        mut added: Added,
    ) -> Result<Vec<Difference>, ClientError> {
        let differences: Vec<_> = settings.iter().map(|it| self.difference(it)).collect();
        let mut by_client = HashMap::new();
        for (setting, _) in
            settings.iter().zip(&differences).filter(|it| *it.1 == Difference::Added)
        {
            added.count(setting.id);
            if setting.kind() == Some(SettingKind::Grant) {
                let client = setting.id.client;
                let grants = by_client.entry(client).or_insert_with(|| self.table.count_of(client));
                *grants += 1;
                if *grants > MAX_GRANTS_PER_CLIENT {
                    return Err(ClientError::TooMany(format!(
                        "a client may have at most {MAX_GRANTS_PER_CLIENT} grants, counting its other settings and those that ended in the last day; make fewer and larger ones"
                    )));
                }
            }
        }
        self.check_room(added).map(|()| differences)
    }

    /// Replicas that add settings at the same moment can pass a bound together. That must not stop
    /// the changes that add nothing under it.
    fn check_room(&self, Added { settings, lifts }: Added) -> Result<(), ClientError> {
        if lifts > 0 && self.lifts().len() + lifts as usize > MAX_LIFTS {
            return Err(ClientError::TooMany(format!(
                "at most {MAX_LIFTS} lifts may be in force; set a higher limit for these clients instead"
            )));
        }
        let in_force = self.table.total() - self.table.count(None);
        if settings > 0 && in_force + settings as usize > MAX_SETTINGS {
            return Err(ClientError::TooMany(format!(
                "at most {MAX_SETTINGS} settings may be in force"
            )));
        }
        Ok(())
    }

    fn difference(&self, new: &Setting) -> Difference {
        match self.in_force(new.id) {
            None => Difference::Added,
            // A grant's end is worked out anew each time, and may differ by a moment.
            Some(old) if old.effect == new.effect && old.kind() == Some(SettingKind::Grant) => {
                Difference::Unchanged
            }
            // Once someone has set by hand what an import made, no import may prune it.
            Some(old) if old.is_like(new) && (new.is_imported || !old.is_imported) => {
                Difference::Unchanged
            }
            Some(_) => Difference::Changed,
        }
    }

    /// Puts settings from [`resolve`](Self::resolve) in force on every replica. They are on disk or
    /// in the store when it returns.
    pub async fn set(&self, settings: Vec<Setting>) -> Result<Vec<Difference>, ClientError> {
        let mut reader = self.reader.lock().await;
        self.catch_up(&mut reader).await.map_err(|_| ClientError::Unchanged)?;
        let differences = self.differences(&settings, Added::default())?;
        let changed =
            settings.into_iter().zip(&differences).filter(|(_, it)| **it != Difference::Unchanged);
        self.publish(&mut reader, changed.map(|(setting, _)| setting).collect()).await?;
        Ok(differences)
    }

    /// Ends these settings on every replica, and returns those that were in force.
    pub async fn remove(&self, ids: &[SettingId]) -> Result<Vec<Setting>, ClientError> {
        let mut reader = self.reader.lock().await;
        self.catch_up(&mut reader).await.map_err(|_| ClientError::Unchanged)?;
        let removed: Vec<_> = ids.iter().filter_map(|&id| self.in_force(id)).collect();
        let ended = removed.iter().map(|setting| setting.ended(self.now())).collect();
        self.publish(&mut reader, ended).await?;
        Ok(removed)
    }
}

impl From<JournalError> for ClientError {
    fn from(error: JournalError) -> Self {
        match error {
            JournalError::Unchanged => Self::Unchanged,
            JournalError::OutcomeUnknown => Self::OutcomeUnknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::clock::Clock;
    use crate::store::Options;

    #[test]
    fn one_clients_grants_are_bounded() {
        let clients =
            Clients::new(Store::in_memory(Options::DEFAULT, Clock::manual(0).into()).into());
        let grant = |client: u8, id: usize| {
            let effect = Effect::Grant { to: setting::LimitKey(0), units: 1 };
            let id = SettingId::new(DescriptorId::of(&[client], &[]), effect, &id.to_string());
            Setting::new(id, Some(effect), FOREVER, Labels::default())
        };
        (1..MAX_GRANTS_PER_CLIENT).for_each(|id| _ = clients.table.merge(grant(0, id)));
        let fit = |grants: &[Setting]| clients.differences(grants, Added::default()).is_ok();
        assert!(fit(&[grant(0, 0), grant(0, 1), grant(1, 0)]));
        assert!(!fit(&[grant(0, 0), grant(0, MAX_GRANTS_PER_CLIENT)]));
    }

    #[test]
    fn too_many_lifts_stop_only_new_lifts() {
        let clients =
            Clients::new(Store::in_memory(Options::DEFAULT, Clock::manual(0).into()).into());
        let setting = |client: usize, effect| {
            let id = SettingId::new(DescriptorId::of(&client.to_le_bytes(), &[]), effect, "");
            Setting::new(id, Some(effect), FOREVER, Labels::default())
        };
        for client in 0..=MAX_LIFTS {
            clients.table.merge(setting(client, Effect::Lift));
        }
        let fits = |setting| clients.differences(&[setting], Added::default()).is_ok();
        assert!(fits(setting(0, Effect::Block)) && fits(setting(0, Effect::Lift)));
        assert!(!fits(setting(MAX_LIFTS + 1, Effect::Lift)));
    }
}
