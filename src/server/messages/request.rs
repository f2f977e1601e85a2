//! From Envoy's request to the limiter's.

use std::num::NonZeroU64;
use std::time::Duration;

use bytes::Buf;
use http::HeaderMap;
use prost::Message;
use tonic::Status;

use crate::algorithm::{MILLISECOND, Micros, Period, Unit};
use crate::descriptor::{Entry, LeaseId};
use crate::limiter::{Descriptor, Error, LeaseCall, MAX_DESCRIPTORS, Override, Request};
use crate::proto::descriptor::RateLimitDescriptor;
use crate::proto::descriptor::rate_limit_descriptor::RateLimitOverride;
use crate::proto::envoy::r#type::v3::RateLimitUnit;
use crate::proto::rls::RateLimitRequest;
use crate::server::memory::Exhausted;

pub(crate) const MAX_MESSAGE: usize = 4 << 20;
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Every descriptor at the depth of the deepest rule.
const MAX_ENTRIES: usize = 32 * MAX_DESCRIPTORS;
/// A shorter message cannot take much memory to decode, whatever it holds.
pub(crate) const COUNT_FIRST_ABOVE: usize = 16 << 10;

#[derive(Message)]
struct RequestOutline {
    #[prost(message, repeated, tag = "2")]
    descriptors: Vec<()>,
}

#[derive(Message)]
struct EntriesOutline {
    /// Repeats of a message merge, so this holds the entries of all descriptors.
    #[prost(message, optional, tag = "2")]
    descriptors: Option<DescriptorOutline>,
}

#[derive(Message)]
struct DescriptorOutline {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<()>,
}

pub(crate) fn too_large() -> Status {
    Status::resource_exhausted("the request is larger than 4 MiB")
}

pub(crate) fn too_slow() -> Status {
    Status::deadline_exceeded("the request did not arrive within 10 s")
}

impl From<Exhausted> for Status {
    fn from(error: Exhausted) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// `message` is one piece, without gRPC's prefix.
#[inline]
pub fn decode(mut message: impl Buf) -> Result<RateLimitRequest, Status> {
    let length = message.remaining();
    let decoded = if length <= COUNT_FIRST_ABOVE {
        // Copying short fields out of a slice is cheaper than counting references to the buffer.
        let decoded = RateLimitRequest::decode(message.chunk());
        message.advance(length);
        decoded
    } else {
        check_counts(message.chunk())?;
        RateLimitRequest::decode(message)
    };
    decoded.map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Counts without allocating: two bytes on the wire can decode to a hundred in memory.
fn check_counts(message: &[u8]) -> Result<(), Status> {
    let descriptors =
        RequestOutline::decode(message).map_or(0, |outline| outline.descriptors.len());
    within_limits(descriptors, 0)?;
    let entries = EntriesOutline::decode(message).ok().and_then(|outline| outline.descriptors);
    within_limits(descriptors, entries.map_or(0, |outline| outline.entries.len()))
}

pub(crate) fn within_limits(descriptors: usize, entries: usize) -> Result<(), Status> {
    if descriptors > MAX_DESCRIPTORS {
        return Err(Status::invalid_argument(Error::TooManyDescriptors.to_string()));
    }
    if entries > MAX_ENTRIES {
        return Err(Status::invalid_argument(format!(
            "the request has more than {MAX_ENTRIES} entries"
        )));
    }
    Ok(())
}

pub fn read(message: RateLimitRequest, headers: &HeaderMap) -> Request {
    let (timeout, lease) = read_headers(headers);
    Request {
        domain: message.domain,
        descriptors: message.descriptors.into_iter().map(descriptor).collect(),
        cost: message.hits_addend,
        timeout,
        lease,
    }
}

fn descriptor(message: RateLimitDescriptor) -> Descriptor {
    Descriptor {
        entries: message
            .entries
            .into_iter()
            .map(|entry| Entry { key: entry.key, value: entry.value })
            .collect(),
        limit: message.limit.and_then(own_limit),
        cost: message.hits_addend,
        refund: message.is_negative_hits,
    }
}

fn own_limit(message: RateLimitOverride) -> Option<Override> {
    let unit = match message.unit() {
        RateLimitUnit::Unknown => return None,
        RateLimitUnit::Second => Unit::Second,
        RateLimitUnit::Minute => Unit::Minute,
        RateLimitUnit::Hour => Unit::Hour,
        RateLimitUnit::Day => Unit::Day,
        RateLimitUnit::Month => Unit::Month,
        RateLimitUnit::Year => Unit::Year,
    };
    let multiple = message.unit_multiplier.unwrap_or(1).max(1);
    let period = Period::new(multiple.into(), unit).unwrap_or(Period::MAX);
    Some(Override { count: message.requests_per_unit, period })
}

/// The shortest timeout, and the lease. A retry policy's per-try timeout shows only in Envoy's own
/// header. A release beats an acquire, and an empty id is none.
fn read_headers(headers: &HeaderMap) -> (Option<Micros>, Option<LeaseCall>) {
    let (mut timeout, mut lease) = (None::<Micros>, None);
    // Comparing Envoy's few names is quicker than hashing ours.
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
        let text = || str::from_utf8(value.as_bytes()).ok();
        let id = || LeaseId::of(value.as_bytes());
        let mut shorten = |to: Option<Micros>| timeout = timeout.into_iter().chain(to).min();
        match name.as_str() {
            "grpc-timeout" => shorten(text().and_then(grpc_timeout)),
            "x-envoy-expected-rq-timeout-ms" => {
                let milliseconds = text().and_then(|text| text.parse::<NonZeroU64>().ok());
                shorten(milliseconds.map(|it| it.get().saturating_mul(MILLISECOND)));
            }
            LeaseCall::ACQUIRE_HEADER => lease = lease.or(Some(LeaseCall::Acquire(id()))),
            LeaseCall::RELEASE_HEADER => lease = Some(LeaseCall::Release(id())),
            _ => {}
        }
    }
    (timeout, lease)
}

fn grpc_timeout(text: &str) -> Option<Micros> {
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanoseconds: u64 = match unit {
        "n" => 1,
        "u" => 1_000,
        "m" => 1_000_000,
        "S" => 1_000_000_000,
        "M" => 60_000_000_000,
        "H" => 3_600_000_000_000,
        _ => return None,
    };
    Some(amount.parse::<u64>().ok()?.saturating_mul(nanoseconds) / 1_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_is_the_smaller_valid_header() {
        let of = |grpc: &str, envoy: &str| {
            let headers = [
                ("grpc-timeout".parse().unwrap(), grpc.parse().unwrap()),
                ("x-envoy-expected-rq-timeout-ms".parse().unwrap(), envoy.parse().unwrap()),
            ];
            read_headers(&headers.into_iter().collect()).0
        };
        assert_eq!(of("2S", "500"), Some(500_000));
        assert_eq!(of("20m", "500"), Some(20_000));
        assert_eq!(of("1500000n", "0"), Some(1_500));
        assert_eq!(of("99999999H", "junk"), Some(u64::MAX / 1_000));
        assert_eq!(of("", "-1"), None);
    }
}
