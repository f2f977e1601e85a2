//! What the store did with a request's charges.

use super::error::StoreError;
use crate::algorithm::{Action, Algorithm, Micros, Now, Settlement, State, settle};
use crate::store::charges::{Charges, States};

/// The store's verdict, with the states that it left.
#[derive(Clone, Debug)]
pub struct Settled {
    pub settlement: Settlement,
    pub states: States,
    /// The states that it found, if the request asked for them.
    pub before: States,
    /// On the store's clock, as the states are.
    pub now: Now,
}

/// What became of one charge in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// A cost that must be taken back if the caller was refused. From `undo_until` on the store's
    /// clock, that would free room in a later window.
    Charged {
        undo_until: Micros,
    },
    /// A report or a refund, which stands whatever the caller was told.
    Final,
    /// The reply never came.
    Unknown,
}

pub struct Reply {
    pub settled: Result<Box<Settled>, StoreError>,
    /// Set for a request that was sent in parts, whose effects need not match its verdict.
    pub effects_of_parts: Option<Vec<Effect>>,
}

impl Reply {
    /// One for each charge.
    pub(crate) fn effects(&self, charges: &Charges) -> Vec<Effect> {
        match (&self.effects_of_parts, &self.settled) {
            (Some(effects), _) => effects.clone(),
            (None, Ok(settled)) => settled.effects(charges),
            (None, Err(error)) => vec![Effect::of_failure(error); charges.list.len()],
        }
    }
}

impl Effect {
    pub(crate) fn of_failure(error: &StoreError) -> Self {
        if error.may_have_run() { Self::Unknown } else { Self::None }
    }
}

impl Settled {
    pub fn new(charges: &Charges, mut states: States, now: Now) -> Box<Self> {
        let settlement = settle(&charges.list, &mut states, now);
        Box::new(Self { settlement, states, before: States::new(), now })
    }

    pub(crate) fn effects(&self, charges: &Charges) -> Vec<Effect> {
        let effects =
            charges.list.iter().zip(&self.settlement.outcomes).map(|(charge, outcome)| {
                match (charge.limit.algorithm, self.states[charge.first]) {
                    _ if !outcome.applied => Effect::None,
                    _ if outcome.is_report || charge.action == Action::Refund => Effect::Final,
                    (Algorithm::FixedWindow, Some(State::Slices(window))) => {
                        Effect::Charged { undo_until: window.end }
                    }
                    _ => Effect::Charged { undo_until: Micros::MAX },
                }
            });
        effects.collect()
    }
}
