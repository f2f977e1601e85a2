//! What is due later on a virtual clock.

use std::collections::BTreeMap;

use crate::algorithm::Micros;

pub(super) struct Agenda<T> {
    /// By time, then in the order of adding.
    items: BTreeMap<(Micros, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub(super) fn add(&mut self, time: Micros, item: T) {
        self.added += 1;
        self.items.insert((time, self.added), item);
    }

    /// The earliest item and its time, unless that is after `now`.
    pub(crate) fn pop_due(&mut self, now: Micros) -> Option<(Micros, T)> {
        let first = self.items.first_entry().filter(|first| first.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }
}
