//! A control plane for tests. It is built on envoy-types, so a wrong field number in our own
//! protos shows.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;

use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use envoy_types::pb::google::protobuf::Any;
pub use envoy_types::pb::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use prost::{Message, Name};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::either::Either;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::support::PATIENCE;

/// Serves on a loopback port until it is dropped.
pub struct Ads {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    received: mpsc::Receiver<Received>,
    _stop: oneshot::Sender<()>,
}

pub struct Received {
    pub request: DiscoveryRequest,
    /// Those of the stream that it came on.
    pub headers: MetadataMap,
}

#[derive(Clone, Default)]
struct State {
    snapshot: Option<DiscoveryResponse>,
    /// A stream ends when this changes.
    restarts: u32,
    closes_streams: bool,
}

impl Ads {
    /// For mutual TLS, give `tls` a client verifier.
    pub fn start(tls: Option<rustls::ServerConfig>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let (state, watched) = watch::channel(State::default());
        let (log, received) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let tls = tls.map(|mut config| {
            config.alpn_protocols = vec![b"h2".to_vec()];
            TlsAcceptor::from(Arc::new(config))
        });
        let service = Service { state: watched, log };
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, tls.clone(), service.clone()));
            }
        });
        thread::spawn(move || runtime.block_on(stopped));
        Self { address, state, received, _stop: stop }
    }

    /// Sends a snapshot on every stream, now and later, that does not claim to have `version`.
    pub fn publish(&self, version: &str, configs: &[RateLimitConfig]) {
        let pack = |config: &RateLimitConfig| Any {
            type_url: RateLimitConfig::type_url(),
            value: config.encode_to_vec(),
        };
        self.publish_response(DiscoveryResponse {
            version_info: version.into(),
            resources: configs.iter().map(pack).collect(),
            type_url: RateLimitConfig::type_url(),
            ..DiscoveryResponse::default()
        });
    }

    /// Its nonce becomes `nonce-VERSION`.
    pub fn publish_response(&self, mut response: DiscoveryResponse) {
        response.nonce = format!("nonce-{}", response.version_info);
        self.state.send_modify(|state| state.snapshot = Some(response));
    }

    /// Ends all streams and forgets the snapshot.
    pub fn restart(&self) {
        self.state.send_modify(|state| {
            *state = State { restarts: state.restarts + 1, ..State::default() };
        });
    }

    /// Until the next restart, ends each stream after its first request.
    pub fn close_every_stream(&self) {
        self.state.send_modify(|state| state.closes_streams = true);
    }

    /// Waits for the next request from any client.
    pub fn next_request(&self) -> Received {
        self.received.recv_timeout(PATIENCE).expect("a discovery request")
    }

    /// Skips subscriptions, and waits for the next ACK or NACK.
    pub fn next_answer(&self) -> DiscoveryRequest {
        let mut requests = std::iter::repeat_with(|| self.next_request().request);
        requests.find(|request| !request.response_nonce.is_empty()).unwrap()
    }
}

/// A resource that is named after its domain.
pub fn config(domain: &str, descriptors: Vec<RateLimitDescriptor>) -> RateLimitConfig {
    RateLimitConfig { name: domain.into(), domain: domain.into(), descriptors }
}

/// A rule with a limit. An empty `value` means any.
pub fn limited(key: &str, value: &str, count: u32, unit: RateLimitUnit) -> RateLimitDescriptor {
    let limit =
        RateLimitPolicy { unit: unit.into(), requests_per_unit: count, ..Default::default() };
    RateLimitDescriptor {
        key: key.into(),
        value: value.into(),
        rate_limit: Some(limit),
        ..Default::default()
    }
}

async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    service: Service,
) -> anyhow::Result<()> {
    let stream = match tls {
        Some(tls) => Either::Left(tls.accept(stream).await?),
        None => Either::Right(stream),
    };
    let service = TowerToHyperService::new(AggregatedDiscoveryServiceServer::new(service));
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

#[derive(Clone)]
struct Service {
    state: watch::Receiver<State>,
    log: mpsc::Sender<Received>,
}

type Responses<T> = UnboundedReceiverStream<Result<T, Status>>;

impl Service {
    async fn converse(
        mut self,
        call: Request<Streaming<DiscoveryRequest>>,
        responses: tokio::sync::mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>,
    ) -> Option<()> {
        let (headers, _, mut requests) = call.into_parts();
        let record = |request| self.log.send(Received { request, headers: headers.clone() }).ok();
        let restarts = self.state.borrow().restarts;
        let first = requests.message().await.ok()??;
        let mut version = first.version_info.clone();
        record(first)?;
        loop {
            {
                let state = self.state.borrow_and_update();
                if state.closes_streams || state.restarts != restarts {
                    return None;
                }
                if let Some(new) = state.snapshot.as_ref().filter(|it| it.version_info != version) {
                    version.clone_from(&new.version_info);
                    responses.send(Ok(new.clone())).ok()?;
                }
            }
            tokio::select! {
                changed = self.state.changed() => changed.ok()?,
                request = requests.message() => record(request.ok()??)?,
            }
        }
    }
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = Responses<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Responses<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Responses<DiscoveryResponse>>, Status> {
        let (sender, responses) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(self.clone().converse(call, sender));
        Ok(Response::new(responses.into()))
    }

    async fn delta_aggregated_resources(
        &self,
        _call: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Responses<DeltaDiscoveryResponse>>, Status> {
        Err(Status::unimplemented("only state of the world"))
    }
}
