//! Finds the primary by a vote of the Sentinels, and follows the failovers that they announce.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{FromRedisValue, RedisError, Value};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::connect::{Kind, STORE_TIMEOUT, subscribe};
use super::context::Context;
use super::discovery::Asker;
use crate::net::Address;

/// The Sentinel that leads a failover says this as it promotes a replica. The Sentinels name that
/// replica up to a second later, and all that is written to the old primary meanwhile is lost.
const PROMOTING: &str = "+failover-state-wait-promotion";
const SWITCHED: &str = "+switch-master";
/// How long a promotion overrules the vote. By then the Sentinels have agreed, or given it up.
const PROMOTION_LIFE: Duration = Duration::from_secs(5);
const CHECK_PROMOTION_EVERY: Duration = Duration::from_millis(5);
const PING_EVERY: Duration = Duration::from_secs(5);

/// The replica that is being promoted, and when that was announced.
type Promotion = Option<(Address, Instant)>;

pub(super) struct Sentinels<'a> {
    context: &'a Context,
    addresses: &'a [Address],
    name: &'a str,
    asker: Asker<'a>,
    promotion: watch::Receiver<Promotion>,
    _listeners: JoinSet<()>,
}

impl<'a> Sentinels<'a> {
    /// `name` is what they call the primary.
    pub(super) fn start(
        context: &'a Arc<Context>,
        addresses: &'a [Address],
        name: &'a str,
    ) -> Self {
        let (announce, promotion) = watch::channel(None);
        let listeners = addresses.iter().cloned().map(|sentinel| {
            let (context, name, announce) = (context.clone(), name.to_owned(), announce.clone());
            async move {
                // A Sentinel that will not announce is still asked each second.
                while let Err(error) = listen(&context, &sentinel, &name, &announce).await {
                    tracing::debug!(%sentinel, %error, "cannot hear the Sentinel's announcements");
                    sleep(STORE_TIMEOUT).await;
                }
            }
        });
        let (asker, _listeners) = (Asker::new(context, Kind::Sentinel), listeners.collect());
        Self { context, addresses, name, asker, promotion, _listeners }
    }

    /// Returns when a promotion is announced.
    pub(crate) async fn announcement(&mut self) {
        let _ = self.promotion.changed().await;
    }

    /// `current` is the primary in use, and `works` says whether it takes writes.
    pub(super) async fn primary(
        &self,
        current: Option<&Address>,
        works: bool,
    ) -> anyhow::Result<Address> {
        let promotion = self.promotion.borrow().clone();
        if let Some((promoted, _)) = promotion.filter(|(_, at)| at.elapsed() < PROMOTION_LIFE) {
            let is_promoted = async {
                while current != Some(&promoted) && self.check_role(&promoted).await.is_err() {
                    sleep(CHECK_PROMOTION_EVERY).await;
                }
            };
            if timeout(STORE_TIMEOUT, is_promoted).await.is_ok() {
                return Ok(promoted);
            }
        }
        let (named, has_majority) = self.vote().await?;
        match current {
            // The few that answer may be the ones that are out of date.
            Some(current) if *current == named || works && !has_majority => Ok(current.clone()),
            _ => self.check_role(&named).await.map(|()| named),
        }
    }

    /// The primary that most of the answering Sentinels name, and whether most of all do.
    async fn vote(&self) -> anyhow::Result<(Address, bool)> {
        let mut answers: FuturesUnordered<_> =
            self.addresses.iter().map(|sentinel| self.named_by(sentinel)).collect();
        let (mut votes, mut failure) = (HashMap::<Address, usize>::new(), None);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(named) => {
                    let count = votes.entry(named.clone()).or_default();
                    *count += 1;
                    if 2 * *count > self.addresses.len() {
                        return Ok((named, true));
                    }
                }
                Err(error) => failure = Some(error),
            }
        }
        let answered: usize = votes.values().sum();
        let winner = votes.into_iter().find(|&(_, count)| 2 * count > answered);
        winner.map(|(named, _)| (named, false)).ok_or_else(|| {
            let disagreement = || anyhow!("the Sentinels disagree about the primary");
            failure.filter(|_| answered == 0).unwrap_or_else(disagreement)
        })
    }

    async fn named_by(&self, sentinel: &Address) -> anyhow::Result<Address> {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(self.name);
        let found: Option<(String, u16)> = self.asker.query(sentinel, &command).await?;
        let (host, port) = found
            .with_context(|| format!("the Sentinels know no primary named {:?}", self.name))?;
        Ok(Address::Tcp { host, port })
    }

    async fn check_role(&self, server: &Address) -> anyhow::Result<()> {
        let asker = Asker::new(self.context, Kind::Data);
        let role: Vec<Value> = match asker.query(server, &redis::cmd("ROLE")).await {
            // The link's probe still finds out a server that cannot write.
            Err(error) if error.downcast_ref().and_then(RedisError::code) == Some("NOPERM") => {
                return Ok(());
            }
            role => role.with_context(|| format!("cannot ask {server} for its role"))?,
        };
        let role = role.first().and_then(|role| String::from_redis_value_ref(role).ok());
        ensure!(role.as_deref() == Some("master"), "the Sentinels name {server}, a replica");
        Ok(())
    }
}

/// Passes on one Sentinel's announcements until its connection fails.
async fn listen(
    context: &Context,
    sentinel: &Address,
    name: &str,
    announce: &watch::Sender<Promotion>,
) -> anyhow::Result<()> {
    let connection = subscribe(context.target.clone(), sentinel, &[PROMOTING, SWITCHED]).await?;
    let (mut commands, mut messages) = connection.split();
    loop {
        let Ok(message) = timeout(PING_EVERY, messages.next()).await else {
            timeout(STORE_TIMEOUT, commands.ping::<Value>()).await??;
            continue;
        };
        let text: String = message.context("the connection was closed")?.get_payload()?;
        match text.split(' ').collect::<Vec<_>>()[..] {
            [_, _, host, port, "@", primary, ..] if primary == name => {
                let promoted = Address::Tcp { host: host.into(), port: port.parse()? };
                announce.send_replace(Some((promoted, Instant::now())));
            }
            [primary, ..] if primary == name => context.reroute.notify_one(),
            _ => {}
        }
    }
}
