//! Looks at a descriptor's buckets, or empties them, without deciding a request.

use std::sync::Arc;

use bytes::Bytes;

use super::Limiter;
use super::active::Active;
use super::clients::Setting;
use super::plan::Plan;
use super::request::{Descriptor, Error, Request};
use crate::algorithm::{
    Algorithm, Bucket, Extra, Limit, MAX_WAIT, Micros, OpenReports, Reporting, State, offences,
};
use crate::descriptor::DescriptorId;
use crate::descriptor::text::{escaped, escaped_entries};
use crate::rules::OnStoreFailure;
use crate::telemetry::series::Ruling;

/// One bucket now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketUsage {
    pub name: Option<Arc<str>>,
    /// Of the limit in its rule's list.
    pub position: usize,
    pub limit: Limit,
    /// Whether it may refuse this client, which a lift or a shadow mode prevents.
    pub is_enforced: bool,
    /// Debt included.
    pub in_use: u64,
    pub remaining: u64,
    pub fresh_in: Micros,
    /// Since the Unix epoch: when a fixed window ends, or any other bucket is fresh.
    pub resets_at: Micros,
    /// Until a call of cost 1 fits; `None` if it never does.
    pub wait: Option<Micros>,
    /// Admitted looks that wait for their report.
    pub open_reports: u64,
    /// How often this limit has blocked the client, since that was last forgotten.
    pub offences: u64,
    /// What is left of this limit's block, or 0.
    pub blocked_for: Micros,
    /// How long another offence would block the client; `None` for a limit without `block_for`.
    pub next_block: Option<Micros>,
}

impl BucketUsage {
    /// Whether this limit's block refuses the client now.
    pub(crate) fn is_blocking(&self) -> bool {
        self.is_enforced && self.blocked_for > 0
    }
}

impl Limiter {
    /// The identity under which a descriptor is limited and lifted; `None` if no limit applies.
    pub(crate) fn identify(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Option<DescriptorId>, Error> {
        let (_, plan) = self.look(domain, descriptor)?;
        Ok((!plan.infos.is_empty()).then(|| plan.matches[0].id))
    }

    /// The settings in force that bear on a descriptor, or on the client that its entries name.
    pub(crate) fn settings_for(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Vec<Setting>, Error> {
        let (active, plan) = self.look(domain, descriptor)?;
        let per = active.rules.limits_per(domain, &descriptor.entries);
        let mut clients: Vec<_> = plan.infos.iter().map(|info| info.client).collect();
        clients.extend(per.iter().map(|&(client, ..)| client).chain([plan.matches[0].id]));
        clients.sort_unstable();
        clients.dedup();
        Ok(clients.into_iter().flat_map(|client| self.clients.of(client)).collect())
    }

    /// One for each of the descriptor's limits, in the rule's order, with this client's settings
    /// applied. It charges nothing and opens no report.
    pub async fn inspect(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Vec<BucketUsage>, Error> {
        self.usage(domain, descriptor, false).await
    }

    /// The same from this replica's own counts, for the limits that go by those in an outage.
    pub(crate) async fn inspect_alone(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
    ) -> Result<Vec<BucketUsage>, Error> {
        self.usage(domain, descriptor, true).await
    }

    async fn usage(
        &self,
        domain: &[u8],
        descriptor: &Descriptor,
        is_alone: bool,
    ) -> Result<Vec<BucketUsage>, Error> {
        let (active, mut plan) = self.look(domain, descriptor)?;
        if plan.infos.iter().all(|info| info.denial.is_some()) {
            return Ok(Vec::new());
        }
        let read = match is_alone {
            true => self.store.read_alone(&mut plan.charges).await,
            false => self.store.read(&mut plan.charges).await,
        };
        let (states, now) = read.map_err(|_| Error::Store)?;
        let limits = plan.charges.list.iter().zip(&plan.infos).zip(&plan.charges.terms);
        let limits = limits.filter(|((_, info), terms)| {
            info.denial.is_none() && (!is_alone || terms.on_store_failure == OnStoreFailure::Local)
        });
        let usage = limits.map(|((charge, info), _)| {
            let reports =
                states[charge.reports_at as usize].filter(|_| charge.reporting != Reporting::None);
            let bucket = Bucket::new(&charge.limit, states[charge.first].as_ref(), now);
            let offences = offences(charge, &states, now.steady);
            let blocked_for = offences.blocked_for(now.steady);
            BucketUsage {
                name: active.limit(info.series).and_then(|limit| limit.name.clone()),
                position: info.series.position(),
                limit: charge.limit,
                is_enforced: info.if_over == Ruling::OverLimit && !self.options.shadow,
                in_use: bucket.in_use(),
                remaining: bucket.remaining(),
                fresh_in: bucket.fresh_in(),
                resets_at: now.wall
                    + match (charge.limit.algorithm, bucket.state()) {
                        (Algorithm::FixedWindow, State::Slices(window)) => window.end - now.steady,
                        _ => bucket.fresh_in(),
                    },
                wait: bucket.wait(1, MAX_WAIT).map(|wait| wait.max(blocked_for)),
                open_reports: OpenReports::new(reports.as_ref(), now.steady).count(),
                offences: offences.count,
                blocked_for,
                next_block: match charge.extra {
                    Extra::Blocks { escalation, .. } => {
                        Some(escalation.block_after(offences.count))
                    }
                    Extra::None | Extra::Lease(_) => None,
                },
            }
        });
        Ok(usage.collect())
    }

    /// Makes the descriptor's buckets fresh, ends the blocks that they started, and returns how many it has.
    pub async fn reset(&self, domain: &[u8], descriptor: &Descriptor) -> Result<usize, Error> {
        let (_, plan) = self.look(domain, descriptor)?;
        let buckets = plan.infos.iter().filter(|info| info.denial.is_none()).count();
        if buckets > 0 {
            self.store.reset(&plan.charges).await.map_err(|_| Error::Store)?;
            let (id, descriptor) =
                (plan.matches[0].id, escaped_entries(&self.mask(domain, &descriptor.entries).0));
            tracing::warn!(%id, domain = escaped(domain), descriptor, "buckets reset");
        }
        Ok(buckets)
    }

    fn look(&self, domain: &[u8], descriptor: &Descriptor) -> Result<(Arc<Active>, Plan), Error> {
        let active = self.active().ok_or(Error::NoRules)?;
        let request = Request {
            domain: Bytes::copy_from_slice(domain),
            // As a look, so that the keys of open reports are there too.
            descriptors: vec![Descriptor { cost: Some(0), ..descriptor.clone() }],
            ..Request::default()
        };
        let mut plan = Plan::default();
        self.planner(&active, &request).fill(&mut plan);
        Ok((active, plan))
    }
}
