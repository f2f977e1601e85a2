//! Which clients are refused most, in fixed memory and at no cost to allowed calls.
//!
//! Clients hash to a small group of places. A newcomer to a full group wears down its weakest
//! member and takes the place when that reaches nothing, so frequent clients outlast any flood.

use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::algorithm::{Micros, SECOND};
use crate::descriptor::{DescriptorId, Entry};
use crate::runtime::clock::Clock;
use crate::telemetry::series::Series;

const GROUPS: usize = 256;
const PLACES: usize = 4;
/// Kept of each client's keys and values, which bounds the whole at a few megabytes.
const KEPT_BYTES: usize = 2_048;
const KEPT_ENTRIES: usize = 32;
const FORGET_AFTER: Micros = 600 * SECOND;

#[derive(Clone, Debug)]
pub struct RefusedClient {
    pub id: DescriptorId,
    /// The rule that refused last.
    pub series: Arc<Series>,
    pub entries: Vec<Entry>,
    /// Whether `entries` is only the start of a very long descriptor.
    pub is_cut: bool,
    /// Refusals since the client took its place: never more than the true number.
    pub refusals: u64,
    /// On the steady clock.
    pub last_refused: Micros,
    strength: u64,
}

pub struct MostRefused {
    groups: Box<[Mutex<Vec<RefusedClient>>]>,
    hasher: foldhash::fast::RandomState,
}

impl Default for MostRefused {
    fn default() -> Self {
        Self { groups: (0..GROUPS).map(|_| Mutex::default()).collect(), hasher: Default::default() }
    }
}

impl MostRefused {
    pub fn record(&self, id: DescriptorId, series: &Arc<Series>, entries: &[Entry], clock: &Clock) {
        let now = clock.now().steady;
        let mut group = self.groups[self.hasher.hash_one(id) as usize % GROUPS].lock();
        group.retain(|client| now < client.last_refused + FORGET_AFTER);
        if let Some(client) = group.iter_mut().find(|client| client.id == id) {
            client.refusals += 1;
            client.strength += 1;
            client.last_refused = now;
            client.series = series.clone();
            return;
        }
        if group.len() == PLACES {
            let weakest = (0..PLACES).min_by_key(|&place| group[place].strength).unwrap_or(0);
            if group[weakest].strength > 0 {
                group[weakest].strength -= 1;
                return;
            }
            group.swap_remove(weakest);
        }
        let (entries, is_cut) = copy_start(entries);
        group.push(RefusedClient {
            id,
            series: series.clone(),
            entries,
            is_cut,
            refusals: 1,
            last_refused: now,
            strength: 1,
        });
    }

    /// The `most` clients with the most refusals, among those refused in the last ten minutes.
    pub fn top(&self, most: usize, now: Micros) -> Vec<RefusedClient> {
        let mut clients: Vec<_> =
            self.groups.iter().flat_map(|group| group.lock().clone()).collect();
        clients.retain(|client| now < client.last_refused + FORGET_AFTER);
        clients.sort_by_key(|client| (std::cmp::Reverse(client.refusals), client.id));
        clients.truncate(most);
        clients
    }
}

/// Copies, because a slice of the request would keep its whole buffer alive.
fn copy_start(entries: &[Entry]) -> (Vec<Entry>, bool) {
    let (mut budget, mut is_cut) = (KEPT_BYTES, entries.len() > KEPT_ENTRIES);
    let mut start = |bytes: &[u8]| {
        let kept = bytes.len().min(budget);
        is_cut |= kept < bytes.len();
        budget -= kept;
        bytes::Bytes::copy_from_slice(&bytes[..kept])
    };
    let copies = entries
        .iter()
        .take(KEPT_ENTRIES)
        .map(|entry| Entry { key: start(&entry.key), value: start(&entry.value) });
    (copies.collect(), is_cut)
}
