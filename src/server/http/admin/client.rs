//! The client that a call is about: named by its descriptor, or by its id in the list of refused ones.

use serde::Deserialize;

use super::exchange::Failure;
use crate::descriptor::pairs::Pairs;
use crate::descriptor::{DescriptorId, Entry};
use crate::limiter::clients::{Change, Wanted};
use crate::limiter::recent::{MostRefused, RefusedClient};
use crate::limiter::{Descriptor, Limiter};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Naming {
    pub id: Option<String>,
    pub domain: Option<String>,
    pub descriptor: Option<String>,
}

pub(super) enum Target {
    Id(DescriptorId),
    Named(String, Vec<Entry>),
}

pub(super) struct Client {
    pub domain: String,
    /// With the limit that Envoy sent along when it was last refused.
    pub descriptor: Descriptor,
    pub refused: Option<RefusedClient>,
    /// Whether only a shadow mode refused it.
    pub is_shadowed: bool,
    is_named_by_id: bool,
}

impl Naming {
    pub(super) fn target(self) -> Result<Target, Failure> {
        match (self.id, self.domain, self.descriptor) {
            (Some(id), None, None) => Target::id(&id),
            (None, Some(domain), Some(text)) => match text.parse() {
                Ok(Pairs(entries)) => Ok(Target::Named(domain, entries)),
                Err(cause) => Err(Failure::bad_request(format!("in the descriptor, {cause}"))),
            },
            _ => Err(Failure::bad_request("give either `domain` and `descriptor`, or `id`")),
        }
    }
}

impl Target {
    pub(super) fn id(hex: &str) -> Result<Self, Failure> {
        hex.parse().map(Self::Id).map_err(|_| Failure::bad_request("an id is 32 hex digits"))
    }
}

impl Client {
    pub(super) fn find(limiter: &Limiter, target: Target) -> Result<Self, Failure> {
        match target {
            Target::Id(id) => {
                let (refused, is_shadowed) = last_refused(limiter, &[id]);
                let kept = refused.as_ref().map(|it| &it.item);
                let kept =
                    kept.ok_or(Failure::not_found("no recently refused client has this id"))?;
                let domain = kept.refusal.series.name.domain.to_string();
                let mut descriptor = Descriptor::from(kept.descriptor.entries.clone());
                descriptor.limit = kept.refusal.sent_limit;
                Ok(Self { domain, descriptor, refused, is_shadowed, is_named_by_id: true })
            }
            Target::Named(domain, entries) => {
                // Where Envoy's limit stands in for a rule, the rule groups no values.
                let mut ids = vec![DescriptorId::of(domain.as_bytes(), &entries)];
                let mut descriptor = Descriptor::from(entries);
                ids.extend(limiter.identify(domain.as_bytes(), &descriptor)?);
                let (refused, is_shadowed) = last_refused(limiter, &ids);
                descriptor.limit = refused.as_ref().and_then(|it| it.item.refusal.sent_limit);
                Ok(Self { domain, descriptor, refused, is_shadowed, is_named_by_id: false })
            }
        }
    }

    /// Its entry in the list of refused clients, if that is how the call named it.
    fn listed(&self) -> Option<&RefusedClient> {
        self.refused.as_ref().filter(|_| self.is_named_by_id)
    }

    /// Fails if only the start of its descriptor was kept, which would lead to other buckets.
    pub(crate) fn require_whole(self) -> Result<Self, Failure> {
        match self.listed().is_some_and(|listed| listed.item.descriptor.is_cut) {
            true => Err(Failure::conflict(
                "this descriptor is too long to keep; it can be lifted or blocked",
            )),
            false => Ok(self),
        }
    }

    /// What a lift or a block must name, where the rules alone may not lead to it. It fails if an id
    /// no longer stands for the client, as the change would seem to work.
    pub(super) fn identity(&self, limiter: &Limiter) -> Result<Option<DescriptorId>, Failure> {
        let identify = || limiter.identify(self.domain.as_bytes(), &self.descriptor);
        let Some(listed) = self.listed() else {
            return Ok(if self.descriptor.limit.is_some() { identify()? } else { None });
        };
        let has_same_rules = listed.item.refusal.loads == limiter.metrics().reloads.ok.get();
        match listed.item.descriptor.is_cut {
            true if has_same_rules => Ok(Some(listed.key)),
            false
                if let now = identify()?
                    && now.is_none_or(|id| id == listed.key) =>
            {
                Ok(now)
            }
            _ => Err(Failure::conflict(
                "the rules have changed since this client was refused; give its descriptor, or \
                 wait for its next refusal",
            )),
        }
    }

    /// Makes `change` one for this client.
    pub(crate) fn apply_to(
        mut self,
        limiter: &Limiter,
        change: &mut Change,
    ) -> Result<(), Failure> {
        change.client = self.identity(limiter)?;
        if !matches!(change.wanted, Wanted::Lift | Wanted::Block) {
            // The limit decides whom the others are for, as it may be counted `per` some entries.
            (self, change.client) = (self.require_whole()?, None);
        }
        (change.domain, change.entries) = (self.domain, self.descriptor.entries);
        Ok(())
    }
}

/// With whether it was only a shadow refusal. A real one comes first.
fn last_refused(limiter: &Limiter, ids: &[DescriptorId]) -> (Option<RefusedClient>, bool) {
    let (recent, now) = (limiter.recent(), limiter.clock().now().steady);
    let latest = |list: &MostRefused| {
        ids.iter().filter_map(|&id| list.get(id, now)).max_by_key(|it| it.last)
    };
    match (latest(&recent.refused), latest(&recent.shadowed)) {
        (None, shadowed @ Some(_)) => (shadowed, true),
        (refused, _) => (refused, false),
    }
}
