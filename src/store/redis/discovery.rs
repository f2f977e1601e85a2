//! Asks servers where the data is: a Cluster's nodes here, and Sentinels in `sentinel.rs`.

use std::collections::HashMap;

use anyhow::{Context as _, anyhow};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value};

use super::connect::{Connection, Kind};
use super::context::Context;
use crate::net::Address;

/// Nodes asked at once, so that one frozen server does not hold up the answer.
const ASKED_AT_ONCE: usize = 3;

/// Slot ranges as (first, last, owner), in order.
pub(super) type Ranges<Owner> = Vec<(u16, u16, Owner)>;

/// Keeps a connection to each server that it asks.
pub(super) struct Asker<'a> {
    context: &'a Context,
    kind: Kind,
    connections: Mutex<HashMap<Address, Connection>>,
}

impl<'a> Asker<'a> {
    pub(super) fn new(context: &'a Context, kind: Kind) -> Self {
        Self { context, kind, connections: Mutex::default() }
    }

    pub(super) async fn query<Reply: FromRedisValue>(
        &self,
        address: &Address,
        command: &Cmd,
    ) -> anyhow::Result<Reply> {
        let kept = self.connections.lock().get(address).cloned();
        let mut connection = self.context.reuse_or_dial(kept, address, self.kind).await?;
        self.connections.lock().insert(address.clone(), connection.clone());
        let reply = command.query_async(&mut *connection).await;
        Ok(reply.inspect_err(|_| drop(self.connections.lock().remove(address)))?)
    }

    /// Asks the seeds and the owners known so far.
    pub(crate) async fn slot_owners(
        &self,
        seeds: &[Address],
        known: &Ranges<Address>,
    ) -> anyhow::Result<Ranges<Address>> {
        let mut candidates = seeds.to_vec();
        for (_, _, owner) in known {
            if !candidates.contains(owner) {
                candidates.push(owner.clone());
            }
        }
        self.connections.lock().retain(|address, _| candidates.contains(address));
        // Shuffling keeps one server with an outdated view from being believed for long.
        fastrand::shuffle(&mut candidates);
        let mut result = Err(anyhow!("no server to ask"));
        for group in candidates.chunks(ASKED_AT_ONCE) {
            let asked = group.iter().map(|address| Box::pin(self.slots_seen_by(address)));
            result = select_ok(asked).await.map(|won| won.0);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn slots_seen_by(&self, node: &Address) -> anyhow::Result<Ranges<Address>> {
        let ranges: Vec<Vec<Value>> = self.query(node, redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let owners = ranges
            .iter()
            .map(|range| slot_range(range, node).context("CLUSTER SLOTS is malformed"));
        let mut owners = owners.collect::<anyhow::Result<Ranges<_>>>()?;
        anyhow::ensure!(!owners.is_empty(), "the Cluster has no slots assigned");
        owners.sort_unstable_by_key(|&(first, ..)| first);
        Ok(owners)
    }
}

fn slot_range(range: &[Value], asked: &Address) -> Option<(u16, u16, Address)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();
    let host = match (Option::<String>::from_redis_value_ref(primary.first()?).ok()?, asked) {
        (Some(host), _) if !host.is_empty() => host,
        // A node that does not know its name means the host that was asked.
        (_, Address::Tcp { host, .. }) => host.clone(),
        _ => return None,
    };
    Some((number(first)?, number(last)?, Address::Tcp { host, port: number(primary.get(1)?)? }))
}
