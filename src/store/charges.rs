//! One request's charges, with the keys of the states that they need.

use smallvec::SmallVec;

use crate::algorithm::{Charge, Extra, Kind, Reporting, State, USUAL_CHARGES, link_twins};
use crate::descriptor::{BucketId, LeaseId};
use crate::rules::OnStoreFailure;

/// One for each of [`Charges::keys`]. A key that is named twice has its state at the first index.
pub(crate) type States = SmallVec<[Option<State>; 2]>;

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
    /// Each charge's bucket, and after those the keys of open reports, leases and offences.
    pub keys: SmallVec<[BucketId; USUAL_CHARGES]>,
    pub list: SmallVec<[Charge; USUAL_CHARGES]>,
    /// One for each charge.
    pub terms: SmallVec<[Terms; USUAL_CHARGES]>,
    /// Set it before [`link`](Self::link), if some charge has a lease.
    pub lease: LeaseId,
}

impl Charges {
    pub fn of(bucket: BucketId, charge: Charge) -> Self {
        Self::under(LeaseId::default(), bucket, charge)
    }

    pub fn under(lease: LeaseId, bucket: BucketId, charge: Charge) -> Self {
        let mut charges = Self { lease, ..Self::default() };
        charges.push(bucket, charge, Terms::default());
        charges.link();
        charges
    }

    pub(crate) fn reserve(&mut self, charges: usize) {
        self.list.reserve_exact(charges);
        self.keys.reserve_exact(charges);
        self.terms.reserve_exact(charges);
    }

    #[inline(always)]
    pub fn push(&mut self, bucket: BucketId, charge: Charge, terms: Terms) {
        self.list.push(Charge { first: self.list.len(), ..charge });
        self.keys.push(bucket);
        self.terms.push(terms);
    }

    /// Points each charge at its states. Call once, after the last [`push`](Self::push).
    #[inline]
    pub fn link(&mut self) {
        let keys = &self.keys[..];
        link_twins(&mut self.list, |at| keys[at]);
        let needs_more = |it: &Charge| it.reporting != Reporting::None || it.extra != Extra::None;
        if self.list.iter().any(needs_more) {
            self.add_further_keys();
        }
    }

    fn add_further_keys(&mut self) {
        // For each bucket, by its first charge: where its reports, and its lease or offences, are.
        let mut known = SmallVec::<[[u32; 2]; USUAL_CHARGES]>::from_elem([0; 2], self.list.len());
        for charge in &mut self.list {
            let (bucket, [reports_at, extra_at]) =
                (self.keys[charge.first], &mut known[charge.first]);
            for (_, kind) in { *charge }.states() {
                let (own, shared) = match kind {
                    Kind::Bucket(_) => continue,
                    Kind::OpenReports => (&mut charge.reports_at, &mut *reports_at),
                    Kind::Lease | Kind::Offences => (&mut charge.extra_at, &mut *extra_at),
                };
                if *shared == 0 {
                    *shared = self.keys.len() as u32;
                    self.keys.push(bucket.key_of(kind, self.lease));
                }
                *own = *shared;
            }
        }
    }

    /// Each charge with its bucket.
    pub fn iter(&self) -> impl Iterator<Item = (BucketId, &Charge)> {
        self.keys.iter().copied().zip(&self.list)
    }

    /// Blocks that have begun still hold.
    pub(crate) fn start_no_blocks(&mut self) {
        for charge in &mut self.list {
            if let Extra::Blocks { may_start, .. } = &mut charge.extra {
                *may_start = false;
            }
        }
    }

    /// Leaves this process one in `replicas` parts of each limit.
    #[inline]
    pub(crate) fn divide_among(&mut self, replicas: u32) {
        self.list.iter_mut().for_each(|charge| charge.limit.replicas = replicas);
    }
}
