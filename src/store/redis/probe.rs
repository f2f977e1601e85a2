//! Checks that a server can do our work, and finds out which keys one script call can use.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisError, ServerErrorKind};

use super::batch::{Batch, Entry, Mode, Naming};
use super::context::Context;
use super::keys::scratch_key;
use super::script::SCRIPT;
use super::target::Servers;
use crate::algorithm::{Action, Algorithm, Charge, Limit, Period};
use crate::descriptor::BucketId;
use crate::store::charges::Charges;

/// Even with only two shards, this many keys all land on one of them once in two billion times.
const SCATTERED_KEYS: usize = 32;
/// Keys in fewer slots than this take too long to find, and prove too little.
const MIN_PROBED_SLOTS: usize = 64;
const WRITE_MANY: &str = "
    redis.call('MSETEX', 1, KEYS[1], 1, 'PX', 5001)
    redis.call('DEL', KEYS[1])";
const WRITE: &str = "redis.call('SET', KEYS[1], 1, 'PX', 5001)";
/// Makes each call that `settle.lua` makes only now and then, so that an ACL which lacks one, or a
/// Redis too old for KEEPTTL, shows at once and not halfway through a batch.
const WRITE_AND_DELETE: &str = "
    redis.call('SET', KEYS[1], 1, 'PX', 5001)
    redis.call('SET', KEYS[1], 1, 'KEEPTTL')
    redis.call('PEXPIRE', KEYS[1], 5001)
    if not redis.REDIS_VERSION_NUM then redis.call('PTTL', KEYS[1]) end
    redis.call('DEL', KEYS[1])";
const DELETE_AND_COUNT: &str = "return redis.call('DEL', unpack(KEYS))";
const DELETE_AND_COUNT_UNDECLARED: &str = "
    local found = 0
    for _, key in ipairs(ARGV) do found = found + redis.call('DEL', key) end
    return found";

/// Loads the script by running it on one look, and fails on a server that cannot write. Every
/// script has a key, as proxies and some hosted services demand. `slots` are ones that it owns.
pub(crate) async fn check_writes(
    context: &Context,
    connection: &mut MultiplexedConnection,
    slots: RangeInclusive<u16>,
) -> Result<(), RedisError> {
    let key = [scratch_key(slots)];
    let look = Charge::new(Limit::new(Algorithm::TokenBucket, 1, Period::MAX), Action::Take, 0);
    let look = [Entry::new(&Charges::of(key[0], look), Mode::Peek)];
    let load = Batch::new(look.iter(), Naming::Declared, false, &context.clock)
        .command(["EVAL", &SCRIPT], &context.keys);
    for command in [script(context, WRITE_AND_DELETE, &key), load] {
        match command.exec_async(connection).await {
            // The slot is moving to another node, which says nothing against this one.
            Err(error) if context.is_cluster() && error.redirect_node().is_some() => {}
            result => result?,
        }
    }
    Ok(())
}

/// Writes keys one by one, and looks for them all in one script. A proxy has spread them.
pub(crate) async fn check_sharding(
    context: &Context,
    connection: &mut MultiplexedConnection,
) -> Result<(), RedisError> {
    if !matches!(context.target.servers, Servers::Single(_)) {
        return Ok(());
    }
    let keys = scatter(context, connection, 0..=u16::MAX).await?;
    let found = match script(context, DELETE_AND_COUNT, &keys).query_async(connection).await {
        Err(error) if error.kind() == ServerErrorKind::CrossSlot.into() => 0,
        found => found?,
    };
    let is_proxy = found < SCATTERED_KEYS;
    context.is_sharding_proxy.store(is_proxy, Relaxed);
    if is_proxy {
        tracing::info!(
            "the store is a sharding proxy, so each descriptor gets its own script call"
        );
    }
    Ok(())
}

/// What makes a server's batches cheaper, where it is offered.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    /// It is a Cluster node that lets one script call use any of its slots.
    pub crosses_slots: bool,
    /// It writes many keys with one life in one command, as Valkey 9.1 and Redis 8.4 do.
    pub has_msetex: bool,
}

/// Call after [`check_sharding`]. `slots` are ones that the server owns.
pub(crate) async fn abilities(
    context: &Context,
    connection: &mut MultiplexedConnection,
    slots: RangeInclusive<u16>,
) -> Abilities {
    // MSETEX takes the keys of one slot, so it gains nothing where they are spread.
    let is_whole = !context.is_cluster() && !context.is_sharding_proxy.load(Relaxed);
    let write = script(context, WRITE_MANY, &[scratch_key(0..=u16::MAX)]);
    Abilities {
        has_msetex: is_whole && write.exec_async(connection).await.is_ok(),
        crosses_slots: context.is_cluster()
            && slots.len() >= MIN_PROBED_SLOTS
            && crosses_slots(context, connection, slots).await,
    }
}

/// Whether this Cluster node lets a script use keys in any of its `slots`. Valkey and Redis do, and
/// a service that hides several shards behind one node refuses, or does not find them all.
async fn crosses_slots(
    context: &Context,
    connection: &mut MultiplexedConnection,
    slots: RangeInclusive<u16>,
) -> bool {
    let found = async {
        let keys = scatter(context, connection, slots).await?;
        let mut count = script(context, DELETE_AND_COUNT_UNDECLARED, &keys[..1]);
        keys.iter().for_each(|&key| context.keys.add(&mut count, key));
        count.query_async::<usize>(connection).await
    };
    found.await.is_ok_and(|found| found == SCATTERED_KEYS)
}

/// Writes keys in random slots, each in a call of its own.
async fn scatter(
    context: &Context,
    connection: &mut MultiplexedConnection,
    slots: RangeInclusive<u16>,
) -> Result<[BucketId; SCATTERED_KEYS], RedisError> {
    let (keys, mut writes) = ([(); _].map(|()| scratch_key(slots.clone())), redis::pipe());
    for key in keys {
        writes.add_command(script(context, WRITE, &[key]));
    }
    writes.exec_async(connection).await.map(|()| keys)
}

fn script(context: &Context, text: &str, keys: &[BucketId]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(text).arg(keys.len());
    keys.iter().for_each(|&key| context.keys.add(&mut command, key));
    command
}
