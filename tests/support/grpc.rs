//! A blocking client built on `envoy-types`, so that a mistake in our own protos shows.

use std::sync::LazyLock;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::HeaderValue;
pub use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
pub use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
pub use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
pub use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use envoy_types::pb::google::protobuf::UInt64Value;
use tokio::runtime::{Builder, Handle};
use tonic::transport::{Channel, Endpoint};
use tonic::{IntoRequest, Status};

use super::wait::PATIENCE;

/// A runtime that keeps running between calls, so that connections answer pings and GOAWAY.
pub fn runtime() -> &'static Handle {
    static HANDLE: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        handle
    });
    &HANDLE
}

/// A descriptor from `key=value,key=value`.
pub fn descriptor(entries: &str) -> RateLimitDescriptor {
    let entry = |pair: &str| {
        let (key, value) = pair.split_once('=').expect("an entry reads key=value");
        Entry { key: key.into(), value: value.into() }
    };
    RateLimitDescriptor { entries: entries.split(',').map(entry).collect(), ..Default::default() }
}

/// A descriptor with its own cost. A cost of 0 is a look.
pub fn costing(entries: &str, cost: u64) -> RateLimitDescriptor {
    RateLimitDescriptor { hits_addend: Some(UInt64Value { value: cost }), ..descriptor(entries) }
}

pub fn refunding(entries: &str, amount: u64) -> RateLimitDescriptor {
    RateLimitDescriptor { is_negative_hits: true, ..costing(entries, amount) }
}

/// A descriptor that brings its own limit.
pub fn overriding(entries: &str, count: u32, unit: RateLimitUnit) -> RateLimitDescriptor {
    let limit = RateLimitOverride { requests_per_unit: count, unit: unit.into() };
    RateLimitDescriptor { limit: Some(limit), ..descriptor(entries) }
}

/// `request("edge", &["org=x", "org=x,user=a"])` has two descriptors.
pub fn request(domain: &str, descriptors: &[&str]) -> RateLimitRequest {
    request_of(domain, descriptors.iter().copied().map(descriptor))
}

pub fn request_of(
    domain: &str,
    descriptors: impl IntoIterator<Item = RateLimitDescriptor>,
) -> RateLimitRequest {
    let descriptors = descriptors.into_iter().collect();
    RateLimitRequest { domain: domain.into(), descriptors, hits_addend: 0 }
}

/// Shorthand for reading a response.
pub trait Answer {
    fn is_ok(&self) -> bool;
    fn is_over_limit(&self) -> bool;
    fn response_header(&self, name: &str) -> Option<&str>;
    fn request_header(&self, name: &str) -> Option<&str>;
}

impl Answer for RateLimitResponse {
    fn is_ok(&self) -> bool {
        self.overall_code() == Code::Ok
    }

    fn is_over_limit(&self) -> bool {
        self.overall_code() == Code::OverLimit
    }

    fn response_header(&self, name: &str) -> Option<&str> {
        find_header(&self.response_headers_to_add, name)
    }

    fn request_header(&self, name: &str) -> Option<&str> {
        find_header(&self.request_headers_to_add, name)
    }
}

fn find_header<'a>(headers: &'a [HeaderValue], name: &str) -> Option<&'a str> {
    let header = headers.iter().find(|header| header.key.eq_ignore_ascii_case(name))?;
    Some(&header.value)
}

/// One connection, made at the first call and again when lost. Clones and threads share it.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
}

impl Client {
    /// `address` is `host:port` or `unix:PATH`.
    pub fn connect(address: impl ToString) -> Self {
        let address = address.to_string();
        let uri = if address.starts_with("unix:") { address } else { format!("http://{address}") };
        let _context = runtime().enter();
        Self::over(Endpoint::from_shared(uri).unwrap().connect_lazy())
    }

    /// A client on a channel that was made on [`runtime`].
    pub fn over(channel: Channel) -> Self {
        Self { channel }
    }

    /// For other services on the same connection, called through [`runtime`].
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// Takes a plain request, or a `tonic::Request` with metadata.
    pub fn try_call(
        &self,
        request: impl IntoRequest<RateLimitRequest>,
    ) -> Result<RateLimitResponse, Status> {
        let mut client = RateLimitServiceClient::new(self.channel());
        let call =
            async { tokio::time::timeout(PATIENCE, client.should_rate_limit(request)).await };
        runtime().block_on(call).expect("the call hung").map(tonic::Response::into_inner)
    }

    #[track_caller]
    pub fn call(&self, request: impl IntoRequest<RateLimitRequest>) -> RateLimitResponse {
        self.try_call(request).expect("the call failed")
    }

    /// Calls with a `grpc-timeout`.
    pub fn call_within(
        &self,
        timeout: Duration,
        request: RateLimitRequest,
    ) -> Result<RateLimitResponse, Status> {
        let mut request = request.into_request();
        request.set_timeout(timeout);
        self.try_call(request)
    }

    /// Calls with descriptors written as for [`request`].
    #[track_caller]
    pub fn ask(&self, domain: &str, descriptors: &[&str]) -> RateLimitResponse {
        self.call(request(domain, descriptors))
    }

    /// Makes the same call `times` times, and counts the OKs.
    #[track_caller]
    pub fn admitted(&self, times: usize, domain: &str, descriptors: &[&str]) -> usize {
        (0..times).filter(|_| self.ask(domain, descriptors).is_ok()).count()
    }
}
