//! Descriptors that are not refused for a while.

use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::descriptor::DescriptorId;
use crate::limiter::Limiter;
use crate::runtime::clock::{Clock, micros};
use crate::store::redis::{StoredLift, Unavailable};

/// Every replica reads the whole list each second.
const MAX_LIFTS: usize = 1_000;
const MAX_LIFT: Duration = Duration::from_secs(366 * 86_400);

/// What people read about a lift. It is logged and stored, so secrets in it must be masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LiftNote {
    pub domain: String,
    pub descriptor: String,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub struct Lift {
    pub id: DescriptorId,
    pub left: Duration,
    pub note: LiftNote,
}

#[derive(Debug, thiserror::Error)]
pub enum LiftError {
    #[error("a lift lasts from a millisecond to a year")]
    Duration,
    #[error("{MAX_LIFTS} lifts are in force already; give these clients a rule instead")]
    TooMany,
    #[error(transparent)]
    Store(#[from] Unavailable),
}

#[derive(Default)]
pub struct Lifts {
    /// Each with its end on the steady clock.
    current: ArcSwap<HashMap<DescriptorId, (Micros, LiftNote)>>,
    /// Keeps an older reading of the store from overwriting a newer change.
    changing: tokio::sync::Mutex<()>,
}

impl Lifts {
    /// Tells whether a descriptor is lifted, from one reading of the list.
    #[inline]
    pub fn covering<'a>(&self, clock: &'a Clock) -> impl Fn(DescriptorId) -> bool + use<'a> {
        let current = self.current.load();
        move |id| current.get(&id).is_some_and(|&(until, _)| clock.now().steady < until)
    }
}

impl Limiter {
    /// The lifts in force, the soonest to end first.
    pub fn lifts(&self) -> Vec<Lift> {
        let now = self.clock.now().steady;
        let mut lifts: Vec<_> = (self.lifts.current.load().iter())
            .filter(|(_, (until, _))| now < *until)
            .map(|(&id, (until, note))| Lift {
                id,
                left: Duration::from_micros(until - now),
                note: note.clone(),
            })
            .collect();
        lifts.sort_by_key(|lift| (lift.left, lift.id));
        lifts
    }

    /// Stops refusing a descriptor for `lift.left`, on every replica of the store.
    pub async fn lift(&self, lift: Lift) -> Result<(), LiftError> {
        if !(Duration::from_millis(1)..=MAX_LIFT).contains(&lift.left) {
            return Err(LiftError::Duration);
        }
        if self.lifts().iter().filter(|other| other.id != lift.id).count() >= MAX_LIFTS {
            return Err(LiftError::TooMany);
        }
        Ok(self.sync_lifts(Some(lift)).await?)
    }

    /// Returns whether there was such a lift.
    pub async fn revoke(&self, id: DescriptorId) -> Result<bool, Unavailable> {
        self.sync_lifts(None).await?;
        let existed = self.lifts.covering(&self.clock)(id);
        self.sync_lifts(Some(Lift { id, left: Duration::ZERO, note: LiftNote::default() })).await?;
        Ok(existed)
    }

    /// Applies `change`, takes in other replicas' changes, and logs whatever started or ended.
    pub(crate) async fn sync_lifts(&self, change: Option<Lift>) -> Result<(), Unavailable> {
        let _changing = self.lifts.changing.lock().await;
        let changed = change.as_ref().map(|lift| lift.id);
        let lifts = match &self.shared {
            None => self
                .lifts()
                .into_iter()
                .filter(|lift| Some(lift.id) != changed)
                .chain(change)
                .collect(),
            Some(shared) => {
                let store = |Lift { id, left, note }| StoredLift {
                    id,
                    left,
                    note: serde_json::json!(note).to_string(),
                };
                let read = |StoredLift { id, left, note }| Lift {
                    id,
                    left,
                    note: serde_json::from_str(&note).unwrap_or_default(),
                };
                shared
                    .store
                    .redis()
                    .lifts(change.map(store))
                    .await?
                    .into_iter()
                    .map(read)
                    .collect::<Vec<_>>()
            }
        };
        let (before, now) = (self.lifts.current.load_full(), self.clock.now().steady);
        let mut after = HashMap::default();
        for Lift { id, left, note } in lifts.into_iter().filter(|lift| !lift.left.is_zero()) {
            if Some(id) == changed || !before.contains_key(&id) {
                let seconds = left.as_secs_f64().round() as u64;
                tracing::warn!(%id, domain = note.domain, descriptor = note.descriptor, reason = note.reason, seconds, "limit lifted");
            }
            after.insert(id, (now + micros(left), note));
        }
        for (id, (_, note)) in before.iter().filter(|(id, _)| !after.contains_key(id)) {
            tracing::warn!(%id, domain = note.domain, descriptor = note.descriptor, "lift ended");
        }
        self.lifts.current.store(after.into());
        Ok(())
    }
}
