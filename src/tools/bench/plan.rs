//! What to send, where, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

/// Well past the 4 MiB that gRPC servers accept by default, so that their refusal can be measured.
const MAX_CALL: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct Plan {
    /// `host:port` or `unix:PATH`.
    pub address: String,
    pub tls: Option<Tls>,
    pub domain: String,
    /// The key of each descriptor's one entry.
    pub key: String,
    /// Distinct values in all, shared out among a call's descriptors.
    pub keys: u64,
    pub order: KeyOrder,
    pub descriptors: usize,
    /// Further descriptors, each with this many values of its own.
    pub shared: Vec<u64>,
    /// Whether calls come in pairs, which acquire and release under one id.
    pub leases: bool,
    /// Values are decimal numbers, padded with zeros to this length. `None` is the shortest that fits.
    pub value_bytes: Option<usize>,
    pub connections: usize,
    /// The most calls open on one connection.
    pub in_flight: usize,
    /// Calls that start in this time are sent but not counted.
    pub warmup: Duration,
    pub length: Length,
    /// Calls a second, sent whether or not answers keep up. `None` sends as fast as they come.
    pub rate: Option<f64>,
    /// Sent in the timeout headers; zero sends none. Late calls are counted, not cancelled.
    pub timeout: Duration,
    /// The run ends, and open calls fail, after this long without an answer.
    pub max_silence: Duration,
    /// Processes whose CPU time and memory are reported.
    pub pids: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    /// A PEM file of the authorities to trust.
    pub ca: PathBuf,
    /// The name on the server's certificate, if it is not the address's host.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum KeyOrder {
    Random { seed: u64 },
    Sequential,
}

/// The measured part of a run, which follows the warm-up.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Time(Duration),
    Calls(u64),
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            address: "127.0.0.1:8081".into(),
            tls: None,
            domain: "demo".into(),
            key: "user".into(),
            keys: 100_000,
            order: KeyOrder::Random { seed: 0 },
            descriptors: 1,
            shared: Vec::new(),
            leases: false,
            value_bytes: None,
            connections: 4,
            in_flight: 32,
            warmup: Duration::ZERO,
            length: Length::Time(Duration::from_secs(5)),
            rate: None,
            timeout: Duration::from_millis(20),
            max_silence: Duration::from_secs(5),
            pids: Vec::new(),
        }
    }
}

impl Plan {
    /// The digits of the largest value.
    pub(super) fn key_digits(&self) -> usize {
        let values = self.shared.iter().fold(self.keys, |sum, &more| sum.saturating_add(more));
        values.saturating_sub(1).max(1).ilog10() as usize + 1
    }

    pub(super) fn value_length(&self) -> usize {
        self.value_bytes.unwrap_or(self.key_digits())
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let Self { keys, descriptors, .. } = *self;
        let has_length = !matches!(self.length, Length::Calls(0) | Length::Time(Duration::ZERO));
        for (flag, is_positive) in [
            ("--keys", keys > 0),
            ("--descriptors", descriptors > 0),
            ("--shared", !self.shared.contains(&0)),
            ("--connections", self.connections > 0),
            ("--in-flight", self.in_flight > 0),
            ("--duration or --calls", has_length),
            ("--rate", self.rate.is_none_or(|rate| rate > 0.0 && rate.is_finite())),
            ("--patience", !self.max_silence.is_zero()),
        ] {
            ensure!(is_positive, "{flag} must be more than 0");
        }
        ensure!(
            keys >= descriptors as u64,
            "{descriptors} descriptors with distinct buckets need --keys {descriptors} or more"
        );
        let digits = self.key_digits();
        ensure!(self.value_length() >= digits, "{keys} keys need --value-bytes {digits} or more");
        let entry_bytes = self.value_length().saturating_add(self.key.len());
        ensure!(
            entry_bytes.saturating_mul(descriptors.saturating_add(self.shared.len())) <= MAX_CALL,
            "a call would exceed 64 MiB: lower --value-bytes or --descriptors"
        );
        Ok(())
    }
}
