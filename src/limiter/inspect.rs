//! Looks at a descriptor's buckets, or empties them, without deciding a request.

use bytes::Bytes;
use tokio::time::Instant;

use super::plan::Plan;
use super::{Descriptor, Error, Limiter, Request};
use crate::algorithm::{Bucket, Limit, MAX_WAIT, Micros};
use crate::descriptor::DescriptorId;
use crate::store::Order;
use crate::store::redis::STORE_TIMEOUT;

/// One bucket now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub limit: Limit,
    /// Debt included.
    pub in_use: u64,
    pub remaining: u64,
    pub fresh_in: Micros,
    /// Until a call of cost 1 fits; `None` if it never does.
    pub wait: Option<Micros>,
}

impl Limiter {
    /// The identity under which a descriptor is limited and lifted; `None` if no limit applies.
    pub fn identify(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Option<DescriptorId>, Error> {
        Ok(self.buckets(domain, descriptor)?.map(|(id, _)| id))
    }

    /// One reading for each of the descriptor's limits, in the rule's order. It charges nothing.
    pub async fn inspect(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Vec<Reading>, Error> {
        let Some((_, order)) = self.buckets(domain, descriptor)? else { return Ok(Vec::new()) };
        let (states, now) = match &self.shared {
            None => (self.table.read(&order.buckets), self.clock.now()),
            Some(shared) => {
                let found = shared.store.redis().peek(&order, Instant::now() + STORE_TIMEOUT).await;
                found.map(|found| (found.states, found.now)).map_err(|_| Error::Store)?
            }
        };
        let readings = order.charges.iter().zip(&states).map(|(charge, state)| {
            let bucket = Bucket::new(&charge.limit, state.as_ref(), now);
            Reading {
                limit: charge.limit,
                in_use: bucket.in_use(),
                remaining: bucket.remaining(),
                fresh_in: bucket.fresh_in(),
                wait: bucket.wait(1, MAX_WAIT),
            }
        });
        Ok(readings.collect())
    }

    /// Makes the descriptor's buckets fresh, and returns how many it has.
    pub async fn reset(&self, domain: &[u8], descriptor: &Descriptor) -> Result<usize, Error> {
        let Some((id, order)) = self.buckets(domain, descriptor)? else { return Ok(0) };
        for &bucket in &order.buckets {
            if let Some(shared) = &self.shared {
                shared.store.reset(bucket).await.map_err(|_| Error::Store)?;
            }
            self.table.write(bucket, None, self.clock.now());
        }
        let (domain, descriptor) = (
            crate::descriptor::text::escaped(domain),
            crate::descriptor::text::masked_entries(&descriptor.entries),
        );
        tracing::warn!(%id, domain, descriptor, "buckets reset");
        Ok(order.buckets.len())
    }

    fn buckets(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Option<(DescriptorId, Order)>, Error> {
        let active = self.active().ok_or(Error::NoRules)?;
        let request = Request {
            domain: Bytes::copy_from_slice(domain),
            // A cost of 0 would count as a look.
            descriptors: vec![Descriptor { cost: None, ..descriptor.clone() }],
            ..Request::default()
        };
        let mut plan = Plan::new(&request, &active);
        self.plan(&mut plan);
        Ok((!plan.lines.is_empty()).then(|| (plan.matches[0].id, plan.order.clone())))
    }
}
