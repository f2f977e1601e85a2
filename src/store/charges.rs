//! One request's charges, with the keys of the states that they need.

use smallvec::SmallVec;

use crate::algorithm::{Charge, Kind, Reporting, State, USUAL_CHARGES, link_twins};
use crate::descriptor::BucketId;
use crate::rules::OnStoreFailure;

/// One for each of [`Charges::keys`]. A key that is named twice has its state at the first index.
pub type States = SmallVec<[Option<State>; 2]>;

/// What a store must know about a charge's limit, beyond its numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub on_store_failure: OnStoreFailure,
    /// The same for all buckets of a limit, in every process, and for few of other limits.
    pub limit_tag: u16,
}

/// They are settled together.
#[derive(Clone, Debug, Default)]
pub struct Charges {
    /// Each charge's bucket, and after those the keys of open reports.
    pub keys: SmallVec<[BucketId; USUAL_CHARGES]>,
    pub list: SmallVec<[Charge; USUAL_CHARGES]>,
    /// One for each charge.
    pub terms: SmallVec<[Terms; USUAL_CHARGES]>,
}

impl Charges {
    pub fn of(bucket: BucketId, charge: Charge) -> Self {
        let mut charges = Self::default();
        charges.push(bucket, charge, Terms::default());
        charges.link();
        charges
    }

    #[inline]
    pub fn push(&mut self, bucket: BucketId, charge: Charge, terms: Terms) {
        self.list.push(Charge { first: self.list.len(), ..charge });
        self.keys.push(bucket);
        self.terms.push(terms);
    }

    /// Points each charge at its states. Call once, after the last [`push`](Self::push).
    #[inline]
    pub fn link(&mut self) {
        link_twins(&mut self.list, |at| self.keys[at]);
        for at in 0..self.list.len() {
            if self.list[at].reporting == Reporting::None {
                continue;
            }
            let first = self.list[at].first;
            if self.list[first].reports_at == 0 {
                self.list[first].reports_at = self.keys.len() as u32;
                self.keys.push(self.keys[at].open_reports());
            }
            self.list[at].reports_at = self.list[first].reports_at;
        }
    }

    /// Each charge with its bucket.
    pub fn iter(&self) -> impl Iterator<Item = (BucketId, &Charge)> {
        self.keys.iter().copied().zip(&self.list)
    }

    /// What the key at this index holds.
    pub fn kind(&self, at: usize) -> Kind {
        self.list.get(at).map_or(Kind::OpenReports, |charge| Kind::Bucket(charge.limit.algorithm))
    }

    /// Leaves this process one in `replicas` parts of each limit.
    #[inline]
    pub fn divide_among(&mut self, replicas: u32) {
        self.list.iter_mut().for_each(|charge| charge.limit.replicas = replicas);
    }
}
