//! Carries one call between h2 and tonic's services.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::{Service as _, ServiceExt};

use super::call::{LARGEST_MESSAGE, check_counts};
use super::service::Service;
use crate::proto::RLS_DESCRIPTORS;
use crate::proto::rls::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};

const DECISION_PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// A compression flag and a length come before each gRPC message.
const PREFIX_BYTES: usize = 5;
pub const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Of unfinished requests on one connection: room for every stream to carry a 60 KB value.
const MOST_BUFFERED: usize = 96 << 20;

#[derive(Clone)]
pub struct Grpc {
    service: Arc<Service>,
    /// Health and reflection.
    others: Routes,
    closing: CancellationToken,
}

impl Grpc {
    pub fn new(
        service: Arc<Service>,
        health: HealthServer<impl Health>,
        closing: CancellationToken,
    ) -> anyhow::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(RLS_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self { service, others: others.prepare(), closing })
    }

    /// Each connection has its own reference counts, so that workers do not contend for them.
    pub fn session(&self) -> Arc<Session> {
        let decisions = RateLimitServiceServer::new(Decisions(self.service.clone()));
        Arc::new(Session { grpc: self.clone(), decisions, buffered: 0.into() })
    }
}

struct Decisions(Arc<Service>);

#[tonic::async_trait]
impl RateLimitService for Decisions {
    async fn should_rate_limit(
        &self,
        request: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (headers, _, message) = request.into_parts();
        self.0.decide(message, headers.as_ref()).await.map(tonic::Response::new)
    }
}

pub struct Session {
    grpc: Grpc,
    decisions: RateLimitServiceServer<Decisions>,
    buffered: AtomicUsize,
}

impl Session {
    pub fn is_decision(request: &http::Request<RecvStream>) -> bool {
        request.uri().path() == DECISION_PATH
    }

    /// An error from h2 here means that the caller has gone, and there is nobody to tell.
    pub async fn call(
        self: Arc<Self>,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) {
        if !Self::is_decision(&request) {
            // A health watch never ends by itself, and must not hold up a shutdown.
            let other = async {
                tokio::select! {
                    biased;
                    _ = self.call_other(request, respond) => {}
                    () = self.grpc.closing.cancelled() => {}
                }
            };
            return Box::pin(other).await;
        }
        let response = tokio::select! {
            biased;
            response = self.decide(request) => response.unwrap_or_else(Status::into_http),
            _ = poll_fn(|context| respond.poll_reset(context)) => return,
        };
        let _ = send(response, respond, false).await;
    }

    async fn decide(
        &self,
        request: http::Request<RecvStream>,
    ) -> Result<http::Response<Body>, Status> {
        let (head, mut stream) = request.into_parts();
        let first = poll_fn(|context| Poll::Ready(poll_chunk(&mut stream, context))).await;
        let body = match first {
            Poll::Ready(Some(Ok(whole))) if stream.is_end_stream() => whole,
            first => {
                let first =
                    if let Poll::Ready(Some(Ok(chunk))) = first { chunk } else { Bytes::new() };
                let rest =
                    Box::pin(tokio::time::timeout(BODY_TIMEOUT, self.read_rest(first, stream)))
                        .await;
                let rest = rest.unwrap_or_else(|_| {
                    Err(Status::deadline_exceeded("the request did not arrive within 10 s"))
                });
                rest.map_err(|status| self.grpc.service.refuse(status))?
            }
        };
        check_counts(body.get(PREFIX_BYTES..).unwrap_or_default())
            .map_err(|status| self.grpc.service.refuse(status))?;
        let Ok(response) =
            self.decisions.clone().call(http::Request::from_parts(head, Full::new(body))).await;
        Ok(response)
    }

    async fn read_rest(&self, mut chunk: Bytes, mut stream: RecvStream) -> Result<Bytes, Status> {
        let mut buffer = Buffer { bytes: BytesMut::new(), total: &self.buffered };
        loop {
            buffer.bytes.extend_from_slice(&chunk);
            let total = self.buffered.fetch_add(chunk.len(), Relaxed);
            let declared =
                buffer.bytes.get(1..PREFIX_BYTES).and_then(|length| length.try_into().ok());
            let declared = declared.map_or(0, u32::from_be_bytes) as usize;
            if declared.max(buffer.bytes.len().saturating_sub(PREFIX_BYTES)) > LARGEST_MESSAGE {
                return Err(Status::resource_exhausted("the request is larger than 4 MiB"));
            }
            if total > MOST_BUFFERED {
                return Err(Status::resource_exhausted(
                    "this connection has too many unfinished requests",
                ));
            }
            match poll_fn(|context| poll_chunk(&mut stream, context)).await {
                Some(next) => chunk = next?,
                None => {
                    self.buffered.fetch_sub(buffer.bytes.len(), Relaxed);
                    return Ok(std::mem::take(&mut buffer.bytes).freeze());
                }
            }
        }
    }

    async fn call_other(
        &self,
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
    ) -> Result<(), h2::Error> {
        let request = request.map(|mut stream| {
            let chunks = futures_util::stream::poll_fn(move |context| {
                poll_chunk(&mut stream, context).map_ok(Frame::data)
            });
            Body::new(StreamBody::new(chunks))
        });
        let mut respond = respond;
        let response = tokio::select! {
            biased;
            Ok(response) = ServiceExt::<http::Request<Body>>::oneshot(self.grpc.others.clone(), request) => response,
            reset = poll_fn(|context| respond.poll_reset(context)) => return reset.map(drop),
        };
        send(response, respond, true).await
    }
}

/// Takes its bytes off the connection's total when a call is cut short.
struct Buffer<'a> {
    bytes: BytesMut,
    total: &'a AtomicUsize,
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len(), Relaxed);
    }
}

fn poll_chunk(
    stream: &mut RecvStream,
    context: &mut std::task::Context,
) -> Poll<Option<Result<Bytes, Status>>> {
    let chunk = ready!(stream.poll_data(context)).map(|chunk| {
        let chunk = chunk.map_err(|_| Status::cancelled("the caller has gone"))?;
        let _ = stream.flow_control().release_capacity(chunk.len());
        Ok(chunk)
    });
    Poll::Ready(chunk)
}

/// A stream of answers waits for the caller to read. One answer need not: the stream limit bounds those.
async fn send(
    response: http::Response<Body>,
    mut respond: SendResponse<Bytes>,
    is_stream: bool,
) -> Result<(), h2::Error> {
    let (head, mut body) = response.into_parts();
    let only_headers = http_body::Body::is_end_stream(&body);
    let mut stream = respond.send_response(http::Response::from_parts(head, ()), only_headers)?;
    if only_headers {
        return Ok(());
    }
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            reset = poll_fn(|context| stream.poll_reset(context)) => return reset.map(drop),
        };
        let Some(Ok(frame)) = frame else { return Ok(()) };
        match frame.into_data() {
            Ok(data) => stream.send_data(data, false)?,
            Err(frame) => return stream.send_trailers(frame.into_trailers().unwrap_or_default()),
        }
        if is_stream {
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|context| stream.poll_capacity(context))
                    .await
                    .ok_or(h2::Reason::CANCEL)??;
            }
        }
    }
}
