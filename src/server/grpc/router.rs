//! gRPC health and reflection, on tonic's own servers.

use std::future::poll_fn;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http_body_util::BodyExt;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::ServiceExt;

use super::body::{Budget, Chunks};
use crate::proto::RLS_DESCRIPTORS;

#[derive(Clone)]
pub struct Introspection(Routes);

impl Introspection {
    pub fn new(health: HealthServer<impl Health>) -> anyhow::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(RLS_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self(routes.prepare()))
    }

    /// Any other method is UNIMPLEMENTED. An error means that the caller has gone.
    pub async fn call(
        self,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
        budget: Budget,
    ) -> Result<(), h2::Error> {
        let request = request.map(|stream| Body::new(Chunks::new(Bytes::new(), stream, budget)));
        let (head, mut body) = tokio::select! {
            biased;
            Ok(response) = ServiceExt::<http::Request<Body>>::oneshot(self.0, request) => response.into_parts(),
            reset = poll_fn(|context| respond.poll_reset(context)) => return reset.map(drop),
        };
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
                Ok(data) => stream.send_data(data, false)?,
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
