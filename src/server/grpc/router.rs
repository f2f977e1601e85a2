//! tonic's generated servers behind one router: decisions, health and reflection.

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;

use h2::server::SendResponse;
use http_body_util::BodyExt;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::ServiceExt;

use super::body::Chunks;
use super::generated::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use super::unsent::{Piece, Pieces};
use super::{DECISION_PATH, coalesce};
use crate::limiter;
use crate::proto::RLS_DESCRIPTORS;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::messages::Responder;
use crate::server::messages::request::MAX_MESSAGE;

#[tonic::async_trait]
impl RateLimitService for Responder {
    async fn should_rate_limit(
        &self,
        request: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (metadata, _, message) = request.into_parts();
        let decided = self.decide(message, metadata.into_headers()).wait().await;
        self.answer(&decided).map(tonic::Response::new)
    }
}

#[derive(Clone)]
pub(crate) struct Router {
    pub responder: Arc<Responder>,
    routes: Routes,
}

impl Router {
    pub(crate) fn new(
        responder: Arc<Responder>,
        health: HealthServer<impl Health>,
    ) -> anyhow::Result<Self> {
        let decisions = RateLimitServiceServer::from_arc(responder.clone())
            .max_decoding_message_size(MAX_MESSAGE);
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(RLS_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(decisions)
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self { responder, routes: routes.prepare() })
    }

    /// Any other method is UNIMPLEMENTED. An error means that the caller has gone.
    pub(crate) async fn call(
        self,
        mut request: http::Request<Chunks>,
        mut respond: SendResponse<Piece>,
        pieces: Arc<Pieces>,
    ) -> Result<(), h2::Error> {
        let is_decision = request.uri().path() == DECISION_PATH;
        let _reservation = request.body().reservation.clone();
        // As on the shortcut, only a message that is in fact compressed is refused for it.
        request.headers_mut().remove("grpc-encoding");
        let (head, mut body) = tokio::select! {
            biased;
            Ok(response) = ServiceExt::<http::Request<Body>>::oneshot(self.routes, request.map(Body::new)) => response.into_parts(),
            reset = poll_fn(|context| respond.poll_reset(context)) => return reset.map(drop),
        };
        let is_ours = |status: &Status| status.source().is_some_and(|it| it.is::<limiter::Error>());
        if is_decision && let Some(status) = head.extensions.get().filter(|status| !is_ours(status))
        {
            self.responder.count_rejected(status);
        }
        let only_headers = http_body::Body::is_end_stream(&body);
        let mut stream =
            respond.send_response(http::Response::from_parts(head, ()), only_headers)?;
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                reset = poll_fn(|context| stream.poll_reset(context)) => return reset.map(drop),
            };
            let Some(Ok(frame)) = frame else { return Ok(()) };
            match frame.into_data() {
                Ok(data) => coalesce::send(&mut stream, data, &pieces)?,
                Err(frame) => {
                    return stream.send_trailers(frame.into_trailers().unwrap_or_default());
                }
            }
            // A stream of answers must wait for its reader, or h2 would keep them all.
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|context| stream.poll_capacity(context))
                    .await
                    .ok_or(h2::Reason::CANCEL)??;
            }
        }
    }
}
