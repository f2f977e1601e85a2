//! Blocks that grow longer each time a limit refuses the same client. Such a refusal is an *offence*.

use std::collections::HashSet;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::{Micros, Slices, State};

pub(crate) const MAX_BLOCK_STEPS: usize = 16;

/// A limit's `block_for` and `forget_after`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Escalation {
    /// From one to [`MAX_BLOCK_STEPS`].
    pub blocks: Vec<Micros>,
    pub forget_after: Micros,
}

impl Escalation {
    /// Equal ones are kept once and for good, so that a charge can name one in a word and be copied.
    pub fn shared(self) -> &'static Self {
        static KNOWN: LazyLock<Mutex<HashSet<&Escalation>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        known.get(&self).copied().unwrap_or_else(|| {
            let new = Box::leak(Box::new(self));
            known.insert(new);
            new
        })
    }

    /// The block for a client with this many earlier offences. The last one repeats.
    pub(crate) fn block_after(&self, offences: u64) -> Micros {
        self.blocks[offences.min(self.blocks.len() as u64 - 1) as usize]
    }
}

/// One client's record under one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offences {
    pub count: u64,
    /// When the latest block ends.
    pub blocked_until: Micros,
}

impl Offences {
    pub(crate) fn new(stored: Option<&State>, escalation: &Escalation, now: Micros) -> Self {
        match stored {
            Some(&State::Slices(Slices { end, counts })) if now < end + escalation.forget_after => {
                Self { count: counts[0], blocked_until: end }
            }
            _ => Self::default(),
        }
    }

    /// 0 for a client that is not blocked.
    pub(crate) fn blocked_for(self, now: Micros) -> Micros {
        self.blocked_until.saturating_sub(now)
    }

    pub(super) fn with_one_more(self, escalation: &Escalation, now: Micros) -> State {
        State::Slices(Slices::single(now + escalation.block_after(self.count), self.count + 1))
    }
}
