//! The ADS conversation: subscribe, then answer each snapshot with an ACK or a NACK.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use http::uri::PathAndQuery;
use prost_reflect::{DynamicMessage, ReflectMessage};
use prost_types::{Any, Struct};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::client::Grpc;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::{Code, Extensions, Request};

use super::Config;
use super::backoff::Backoff;
use super::response::BoundedCodec;
use super::snapshot::{self, TYPE_URL};
use super::transport::Transport;
use crate::descriptor::text;
use crate::proto::envoy::config::core::v3::Node;
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use crate::proto::google::rpc::Status;
use crate::rules::{MAX_BYTES, Options};
use crate::source::Sink;

const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
/// A stream must last this long to reset the back-off. Being accepted is not enough, since a
/// server may accept and close every stream.
const HEALTHY_STREAM: Duration = Duration::from_secs(30);
/// Some servers answer a NACK with the same snapshot, as fast as NACKs come.
const REPEATED_NACK_DELAY: Duration = Duration::from_secs(1);
/// Far below the 4 MiB that servers accept.
const MAX_NACK: usize = 64 << 10;

pub(super) struct Subscription {
    transport: Transport,
    node: Node,
    headers: MetadataMap,
    first_backoff: Backoff,
    options: Options,
    sink: Arc<dyn Sink>,
    refused: Option<Refused>,
}

/// The latest snapshot, if it was refused.
struct Refused {
    resources: Vec<Any>,
    report: String,
}

impl Subscription {
    pub(super) fn new(
        config: &Config,
        options: Options,
        sink: Arc<dyn Sink>,
    ) -> anyhow::Result<Self> {
        let metadata = config.node_metadata.as_deref().map(node_metadata).transpose();
        let node = Node {
            id: config.node_id.clone(),
            metadata: metadata.context("invalid xDS node metadata")?,
            user_agent_name: env!("CARGO_PKG_NAME").into(),
            user_agent_version: env!("CARGO_PKG_VERSION").into(),
        };
        Ok(Self {
            transport: Transport::new(config)?,
            node,
            headers: headers(&config.headers)?,
            first_backoff: Backoff::new(config.backoff_initial, config.backoff_max),
            options,
            sink,
            refused: None,
        })
    }

    /// Never returns.
    pub(super) async fn run(mut self) {
        let mut backoff = self.first_backoff;
        loop {
            let started = Instant::now();
            let cause = match self.follow_stream().await {
                Ok(()) => "the server closed the stream".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            if started.elapsed() > HEALTHY_STREAM {
                backoff = self.first_backoff;
            }
            let wait = backoff.next_wait();
            let (server, retry_in_ms) = (&self.transport.server, wait.as_millis() as u64);
            tracing::warn!(%server, cause, retry_in_ms, "no xDS stream; the rules stay as they are");
            tokio::time::sleep(wait).await;
        }
    }

    async fn follow_stream(&mut self) -> anyhow::Result<()> {
        let mut client =
            Grpc::new(self.transport.connect().await?).max_decoding_message_size(MAX_BYTES);
        // Each stream starts with no version. A restarted server counts from the beginning, and
        // would withhold a different snapshot that has the number of ours.
        let mut request = DiscoveryRequest {
            node: Some(self.node.clone()),
            type_url: TYPE_URL.into(),
            ..DiscoveryRequest::default()
        };
        let (requests, outgoing) = mpsc::channel(1);
        requests.send(request.clone()).await?;
        let outgoing = ReceiverStream::new(outgoing);
        let call = Request::from_parts(self.headers.clone(), Extensions::new(), outgoing);
        client.ready().await?;
        let call = client.streaming(call, PathAndQuery::from_static(METHOD), BoundedCodec).await;
        let mut responses = call.map_err(|status| self.failure(&status))?.into_inner();
        while let Some(response) =
            responses.message().await.map_err(|status| self.failure(&status))?
        {
            let DiscoveryResponse { version_info, resources, type_url, nonce } = response;
            if type_url != TYPE_URL {
                let type_url = text::escaped(type_url.as_bytes());
                tracing::warn!(type_url, "ignoring xDS resources of a type that was not asked for");
                continue;
            }
            request.response_nonce = nonce;
            request.error_detail = self.take(resources).await.err().map(nack);
            if request.error_detail.is_none() {
                request.version_info = version_info;
            }
            // If the stream has ended, the next read tells why.
            let _ = requests.send(request.clone()).await;
        }
        Ok(())
    }

    async fn take(&mut self, resources: Vec<Any>) -> Result<(), String> {
        if let Some(refused) = self.refused.as_ref().filter(|last| last.resources == resources) {
            tokio::time::sleep(REPEATED_NACK_DELAY).await;
            return Err(refused.report.clone());
        }
        self.refused = None;
        let report = match snapshot::compile(&resources, self.options) {
            Ok(rules) => {
                self.sink.apply(rules);
                return Ok(());
            }
            Err(diagnostics) => diagnostics.to_string(),
        };
        self.sink.reject(report.clone());
        self.refused = Some(Refused { resources, report: report.clone() });
        Err(report)
    }

    fn failure(&self, status: &tonic::Status) -> anyhow::Error {
        let message = text::escaped(status.message().as_bytes());
        // tonic gives this code to a message past the limit, which ends the stream before a NACK.
        if status.code() == Code::OutOfRange {
            let mib = MAX_BYTES >> 20;
            self.sink.reject(format!("an xDS snapshot may be at most {mib} MiB: {message}"));
        }
        let chain =
            std::iter::successors(std::error::Error::source(status), |cause| cause.source());
        let root = chain.last().map(|cause| format!(": {cause}")).unwrap_or_default();
        anyhow!("{:?}: {message}{root}", status.code())
    }
}

fn nack(mut report: String) -> Status {
    report.truncate(report.floor_char_boundary(MAX_NACK));
    Status { code: Code::InvalidArgument.into(), message: report }
}

fn node_metadata(text: &str) -> anyhow::Result<Struct> {
    let object = if text.trim_start().starts_with('{') {
        serde_json::from_str(text)?
    } else {
        // envoyproxy/ratelimit skips an item without `=`.
        text.split(',').filter_map(|item| item.split_once('=')).collect::<serde_json::Value>()
    };
    Ok(DynamicMessage::deserialize(Struct::default().descriptor(), object)?.transcode_to()?)
}

/// Errors give a header's position and not its text, which may be a credential.
fn headers(pairs: &[(String, String)]) -> anyhow::Result<MetadataMap> {
    let mut headers = MetadataMap::new();
    for (position, (name, value)) in (1..).zip(pairs) {
        let invalid = |part| format!("xDS header {position} has an invalid {part}");
        let name: AsciiMetadataKey = name.parse().with_context(|| invalid("name"))?;
        let mut value: AsciiMetadataValue = value.parse().with_context(|| invalid("value"))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
