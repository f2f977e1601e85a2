//! Where buckets live: in this process's table, or in Valkey or Redis for all replicas.

pub mod memory;
pub mod redis;
pub mod shared;

use smallvec::SmallVec;

use crate::algorithm::{Charge, State, USUAL_CHARGES, link_twins};
use crate::descriptor::BucketId;

/// The states of an order's buckets, each at the index of its first charge.
pub type States = SmallVec<[Option<State>; 2]>;

/// One request's charges, to be settled together.
#[derive(Clone, Debug, Default)]
pub struct Order {
    pub buckets: SmallVec<[BucketId; USUAL_CHARGES]>,
    /// One for each of `buckets`.
    pub charges: SmallVec<[Charge; USUAL_CHARGES]>,
}

impl Order {
    pub fn of(bucket: BucketId, charge: Charge) -> Self {
        let mut order = Self::default();
        order.push(bucket, charge);
        order
    }

    pub fn push(&mut self, bucket: BucketId, charge: Charge) {
        self.charges.push(Charge { first: self.charges.len(), ..charge });
        self.buckets.push(bucket);
    }

    /// Call once, after the last [`push`](Self::push).
    pub fn link_twins(&mut self) {
        link_twins(&mut self.charges, |at| self.buckets[at]);
    }

    pub fn iter(&self) -> impl Iterator<Item = (BucketId, &Charge)> {
        self.buckets.iter().copied().zip(&self.charges)
    }
}
