//! Pushes upstream's stats to a StatsD or DogStatsD server.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket, lookup_host};

use super::mapper::{Kind, Mapper};
use super::{Counters, RESPONSE_TIME, counters};
use crate::limiter::Limiter;
use crate::telemetry::LATENCY_BOUNDS as BOUNDS;

/// What fits in one Ethernet frame, with room for tunnels.
const MAX_DATAGRAM: usize = 1_432;
const SEND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    Udp,
    Tcp,
    /// UDP, with Datadog's tags
    Dogstatsd,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// `host:port`, looked up for each push.
    pub server: String,
    pub protocol: Protocol,
    pub tags: Vec<(String, String)>,
    pub mapper: Mapper,
    pub sanitize_dots: bool,
    pub interval: Duration,
}

/// The totals at one moment.
#[derive(Default)]
pub struct Totals {
    counters: Counters,
    latencies: Vec<u64>,
}

impl Totals {
    pub fn read(limiter: &Limiter, sanitize_dots: bool) -> Self {
        Self {
            counters: counters(limiter, sanitize_dots),
            latencies: limiter.metrics().decision_duration.counts(),
        }
    }
}

impl Config {
    /// What was counted from `sent` to `now`.
    pub fn lines(&self, sent: &Totals, now: &Totals) -> String {
        let counters = now.counters.iter().filter_map(|(stat, &total)| {
            // A rule that was removed and added again starts from zero.
            let count = total.checked_sub(*sent.counters.get(stat).unwrap_or(&0)).unwrap_or(total);
            (count > 0).then(|| self.line(stat, Kind::Counter, &format!("{count}|c")))?
        });
        // One line for each bucket, whose sample rate tells how many calls it stands for.
        let timers = now
            .latencies
            .iter()
            .zip(sent.latencies.iter().copied().chain(std::iter::repeat(0)))
            .enumerate();
        let timers =
            timers.filter(|(_, (now, sent))| *now > sent).filter_map(|(at, (now, sent))| {
                let milliseconds = (BOUNDS[at.min(BOUNDS.len() - 1)] * 1e6).round() / 1e3;
                let rate = 1.0 / (now - sent) as f64;
                self.line(RESPONSE_TIME, Kind::Timer, &format!("{milliseconds}|ms|@{rate}"))
            });
        counters.chain(timers).collect()
    }

    fn line(&self, stat: &str, kind: Kind, value: &str) -> Option<String> {
        let mapped = self.mapper.map(stat, kind)?;
        // Some servers read tags from a `#` in a name, and each hashed secret has one.
        let name = mapped.name.replace('#', "_");
        let mut tags: Vec<_> = self.tags.iter().chain(&mapped.labels).collect();
        tags.sort();
        if self.protocol != Protocol::Dogstatsd {
            let tag = |(key, value): &(String, String)| {
                format!(".__{key}={}", value.replace(['.', ':', '|', '#'], "_"))
            };
            return Some(format!(
                "{name}{}:{value}\n",
                tags.into_iter().map(tag).collect::<String>()
            ));
        }
        let tag =
            |(key, value): &(String, String)| format!("{key}:{}", value.replace([',', '|'], "_"));
        let tags = tags.into_iter().map(tag).collect::<Vec<_>>().join(",");
        Some(format!("{name}:{value}{}{tags}\n", if tags.is_empty() { "" } else { "|#" }))
    }

    pub async fn send(&self, lines: &str) -> anyhow::Result<()> {
        let send = async {
            match self.protocol {
                _ if lines.is_empty() => Ok(()),
                Protocol::Tcp => self.send_stream(lines).await,
                Protocol::Udp | Protocol::Dogstatsd => self.send_datagrams(lines).await,
            }
        };
        tokio::time::timeout(SEND_TIMEOUT, send).await.context("it took too long")?
    }

    /// A kept connection would swallow the first push after the server's restart.
    async fn send_stream(&self, lines: &str) -> anyhow::Result<()> {
        Ok(TcpStream::connect(&self.server).await?.write_all(lines.as_bytes()).await?)
    }

    async fn send_datagrams(&self, lines: &str) -> anyhow::Result<()> {
        let server = lookup_host(&self.server).await?.min_by_key(SocketAddr::is_ipv6);
        let server = server.context("the host has no address")?;
        let socket = match server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        let (mut datagram, mut lines) = (String::new(), lines.split_inclusive('\n').peekable());
        while let Some(line) = lines.next() {
            datagram += line;
            if lines.peek().is_none_or(|next| datagram.len() + next.len() > MAX_DATAGRAM) {
                socket.send_to(std::mem::take(&mut datagram).as_bytes(), server).await?;
            }
        }
        Ok(())
    }
}
