//! Descriptors that are not refused for a while.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::algorithm::Micros;
use crate::descriptor::DescriptorId;
use crate::runtime::clock::micros;
use crate::store::{Note, Store, Unavailable};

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

pub struct Lifts {
    store: Arc<Store>,
    /// Each with its end on the steady clock.
    current: ArcSwap<HashMap<DescriptorId, (Micros, LiftNote)>>,
    /// Keeps an older reading of the store from overwriting a newer change.
    changing: tokio::sync::Mutex<()>,
}

impl Lifts {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, current: ArcSwap::default(), changing: Default::default() }
    }

    fn now(&self) -> Micros {
        self.store.clock().now().steady
    }

    /// Tells whether a descriptor is lifted, from one reading of the list.
    #[inline]
    pub fn covering(&self) -> impl Fn(DescriptorId) -> bool {
        let current = self.current.load();
        move |id| current.get(&id).is_some_and(|&(until, _)| self.now() < until)
    }

    /// The lifts in force, the soonest to end first.
    pub fn list(&self) -> Vec<Lift> {
        let now = self.now();
        let mut lifts: Vec<_> = (self.current.load().iter())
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
    pub async fn add(&self, lift: Lift) -> Result<(), LiftError> {
        if !(Duration::from_millis(1)..=MAX_LIFT).contains(&lift.left) {
            return Err(LiftError::Duration);
        }
        if self.list().iter().filter(|other| other.id != lift.id).count() >= MAX_LIFTS {
            return Err(LiftError::TooMany);
        }
        Ok(self.sync(Some(lift)).await?)
    }

    /// Returns whether there was such a lift.
    pub async fn revoke(&self, id: DescriptorId) -> Result<bool, Unavailable> {
        self.sync(None).await?;
        let existed = self.covering()(id);
        self.sync(Some(Lift { id, left: Duration::ZERO, note: LiftNote::default() })).await?;
        Ok(existed)
    }

    /// Applies `change`, takes in other replicas' changes, and logs whatever started or ended.
    pub(crate) async fn sync(&self, change: Option<Lift>) -> Result<(), Unavailable> {
        let _changing = self.changing.lock().await;
        let changed = change.as_ref().map(|lift| lift.id);
        let write = |Lift { id, left, note }| Note {
            name: id.to_string(),
            left,
            text: serde_json::json!(note).to_string(),
        };
        let read = |Note { name, left, text }| {
            Some(Lift {
                id: name.parse().ok()?,
                left,
                note: serde_json::from_str(&text).unwrap_or_default(),
            })
        };
        let lifts = self.store.lifts(change.map(write)).await?.into_iter().filter_map(read);
        let (before, now) = (self.current.load_full(), self.now());
        let mut after = HashMap::default();
        for Lift { id, left, note } in lifts {
            if Some(id) == changed || !before.contains_key(&id) {
                let seconds = left.as_secs_f64().round() as u64;
                tracing::warn!(%id, domain = note.domain, descriptor = note.descriptor, reason = note.reason, seconds, "limit lifted");
            }
            after.insert(id, (now + micros(left), note));
        }
        for (id, (_, note)) in before.iter().filter(|(id, _)| !after.contains_key(id)) {
            tracing::warn!(%id, domain = note.domain, descriptor = note.descriptor, "lift ended");
        }
        self.current.store(after.into());
        Ok(())
    }
}
