//! Looks at a descriptor's buckets, or empties them, without deciding a request.

use bytes::Bytes;

use super::Limiter;
use super::plan::Plan;
use super::request::{Descriptor, Error, Request};
use crate::algorithm::{Bucket, Limit, MAX_WAIT, Micros, OpenReports, Reporting};
use crate::descriptor::DescriptorId;
use crate::store::Charges;

/// One bucket now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketUsage {
    pub limit: Limit,
    /// Debt included.
    pub in_use: u64,
    pub remaining: u64,
    pub fresh_in: Micros,
    /// Until a call of cost 1 fits; `None` if it never does.
    pub wait: Option<Micros>,
    /// Admitted looks that wait for their report.
    pub open_reports: u64,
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
    ) -> Result<Vec<BucketUsage>, Error> {
        let Some((_, mut charges)) = self.buckets(domain, descriptor)? else {
            return Ok(Vec::new());
        };
        let (states, now) = self.store.read(&mut charges).await.map_err(|_| Error::Store)?;
        let readings = charges.list.iter().zip(&states).map(|(charge, state)| {
            let reports =
                states[charge.reports_at as usize].filter(|_| charge.reporting != Reporting::None);
            let bucket = Bucket::new(&charge.limit, state.as_ref(), now);
            BucketUsage {
                limit: charge.limit,
                in_use: bucket.in_use(),
                remaining: bucket.remaining(),
                fresh_in: bucket.fresh_in(),
                wait: bucket.wait(1, MAX_WAIT),
                open_reports: OpenReports::new(reports.as_ref(), now.steady).count(),
            }
        });
        Ok(readings.collect())
    }

    /// Makes the descriptor's buckets fresh, and returns how many it has.
    pub async fn reset(&self, domain: &[u8], descriptor: &Descriptor) -> Result<usize, Error> {
        let Some((id, charges)) = self.buckets(domain, descriptor)? else { return Ok(0) };
        self.store.reset(&charges).await.map_err(|_| Error::Store)?;
        let (domain, descriptor) = (
            crate::descriptor::text::escaped(domain),
            crate::descriptor::text::escaped_entries(&self.mask(domain, &descriptor.entries).0),
        );
        tracing::warn!(%id, domain, descriptor, "buckets reset");
        Ok(charges.list.len())
    }

    fn buckets(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Option<(DescriptorId, Charges)>, Error> {
        let active = self.active().ok_or(Error::NoRules)?;
        let request = Request {
            domain: Bytes::copy_from_slice(domain),
            // As a look, so that the keys of open reports are there too.
            descriptors: vec![Descriptor { cost: Some(0), ..descriptor.clone() }],
            ..Request::default()
        };
        let mut plan = Plan::default();
        self.planner(&active, &request).fill(&mut plan);
        Ok((!plan.infos.is_empty()).then(|| (plan.matches[0].id, plan.charges)))
    }
}
