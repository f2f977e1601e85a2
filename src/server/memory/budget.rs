//! Who holds how much, and who must go when it is too much.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use tokio::time::Instant;

/// With a million buckets beside it, this fits the chart's 512 MiB.
const MAX_BYTES: usize = 128 << 20;
/// Requests up to this size are never turned away. Envoy passes on 60 KB of headers by default.
const MAX_SMALL_REQUEST: usize = 256 << 10;
/// Bytes count for more the longer they are held, within this range. So a call that is arriving
/// outlasts smaller ones that have stalled, and a flood that is new still goes first.
const MIN_AGE: Duration = Duration::from_millis(100);
const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("unfinished requests and unread answers have taken all the memory set aside for them")]
pub struct Exhausted;

#[derive(Default)]
pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
    accounts_opened: AtomicU64,
}

#[derive(Default)]
struct Ledger {
    /// Includes connections that were told to close, and have yet to.
    total: usize,
    /// Only the accounts that hold something.
    holders: HashMap<u64, Holder>,
}

struct Holder {
    bytes: usize,
    since: Instant,
    connection: AbortHandle,
}

/// One connection's part in the budget.
#[derive(Clone)]
pub struct Account {
    budget: Arc<Budget>,
    id: u64,
    connection: AbortHandle,
}

/// Bytes that count against the budget until this is dropped.
pub struct Reservation {
    account: Account,
    bytes: AtomicUsize,
}

impl Budget {
    /// `connection` is aborted if it has to make room for others.
    pub(crate) fn account(self: &Arc<Self>, connection: AbortHandle) -> Account {
        Account { budget: self.clone(), id: self.accounts_opened.fetch_add(1, Relaxed), connection }
    }
}

impl Ledger {
    fn change(&mut self, account: &Account, from: usize, to: usize) {
        let holder = self.holders.entry(account.id).or_insert_with(|| Holder {
            bytes: 0,
            since: Instant::now(),
            connection: account.connection.clone(),
        });
        holder.bytes = holder.bytes - from + to;
        if holder.bytes == 0 {
            self.holders.remove(&account.id);
        }
        self.total = self.total - from + to;
        if to > from && self.total > MAX_BYTES {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&self) {
        let open = || self.holders.values().filter(|holder| !holder.connection.is_aborted());
        let now = Instant::now();
        let weight = |holder: &&Holder| {
            holder.bytes as u128 * (now - holder.since).clamp(MIN_AGE, MAX_AGE).as_millis()
        };
        let mut staying: usize = open().map(|holder| holder.bytes).sum();
        while staying > MAX_BYTES
            && let Some(heaviest) = open().max_by_key(weight)
        {
            heaviest.connection.abort();
            staying -= heaviest.bytes;
        }
    }
}

impl Account {
    /// It starts empty.
    pub fn reservation(&self) -> Reservation {
        Reservation { account: self.clone(), bytes: 0.into() }
    }
}

impl Reservation {
    /// For memory that is already taken. Connections are closed to make room, perhaps this one.
    #[inline]
    pub(crate) fn resize(&self, bytes: usize) {
        if self.bytes.load(Relaxed) != bytes {
            let mut ledger = self.account.budget.ledger.lock();
            ledger.change(&self.account, self.bytes.swap(bytes, Relaxed), bytes);
        }
    }

    /// For an answer that must get out however long it is, as long as it is being read.
    pub(crate) fn resize_for_answer(&self, bytes: usize) {
        self.resize(bytes.min(MAX_BYTES / 2));
    }

    /// For more of a request. A large one must fit in what is free; room is made for a small one.
    pub(crate) fn try_grow(&self, more: usize) -> Result<(), Exhausted> {
        let mut ledger = self.account.budget.ledger.lock();
        let bytes = self.bytes.load(Relaxed);
        if bytes + more > MAX_SMALL_REQUEST && ledger.total + more > MAX_BYTES {
            return Err(Exhausted);
        }
        self.bytes.store(bytes + more, Relaxed);
        ledger.change(&self.account, bytes, bytes + more);
        if self.account.connection.is_aborted() { Err(Exhausted) } else { Ok(()) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(budget: &Arc<Budget>, bytes: usize) -> Reservation {
        let reservation = budget.account(AbortHandle::new_pair().0).reservation();
        reservation.resize(bytes);
        reservation
    }

    fn is_closed(reservation: &Reservation) -> bool {
        reservation.account.connection.is_aborted()
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_request_must_fit_and_a_small_one_closes_the_heaviest() {
        let budget = Arc::default();
        let [light, heavy] = [1, 3].map(|quarters| holding(&budget, MAX_BYTES / 4 * quarters));
        let call = holding(&budget, 0);
        assert!(call.try_grow(MAX_SMALL_REQUEST + 1).is_err());
        assert!(!is_closed(&heavy));

        assert!(call.try_grow(MAX_SMALL_REQUEST).is_ok());
        assert_eq!([&light, &heavy, &call].map(is_closed), [false, true, false]);
        assert!(call.try_grow(1).is_err(), "memory is free only once it has been dropped");
        drop(heavy);
        assert!(call.try_grow(4 << 20).is_ok());

        drop((light, call));
        let ledger = budget.ledger.lock();
        assert_eq!((ledger.total, ledger.holders.len()), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn an_arriving_call_outlasts_smaller_ones_that_have_stalled() {
        let budget = Arc::default();
        let stalled: Vec<_> = (0..4_096).map(|_| holding(&budget, MAX_BYTES / 4_096)).collect();
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(holding(&budget, 0).try_grow(60_000).is_ok());
        assert_eq!(stalled.iter().filter(|it| is_closed(it)).count(), 2);
    }
}
