//! `ShouldRateLimit` on one h2 stream.
//!
//! It drives tonic's decoder and encoder directly. tonic's generated server does the same behind
//! four boxed futures, which a call that is answered at once does not need.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body::Body;
use http_body_util::Full;
use prost::Message;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder};
use tonic::{Status, Streaming};

use super::body::{Budget, Chunks};
use super::coalesce;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::server::messages::request::{
    BODY_TIMEOUT, COUNT_FIRST_ABOVE, MAX_MESSAGE, check_counts, too_slow,
};
use crate::server::service::{Answer, Answering, Service};

pub const SERVICE_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService";
pub const DECISION_PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// tonic allocates two buffers for every call, 8 KiB each by default. A typical call fits in this.
const BUFFER_BYTES: usize = 256;

/// What is left to do for a call that has to wait.
pub struct Waiting {
    answer: BoxFuture<'static, Answer>,
    respond: SendResponse<Bytes>,
}

/// One connection's calls.
pub struct Decisions {
    pub service: Arc<Service>,
    pub budget: Budget,
}

impl Decisions {
    /// Answers at once if it can.
    #[inline]
    pub fn call(
        &self,
        mut request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) -> Option<Waiting> {
        let answering = match request.body_mut().poll_data(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(Some(Ok(whole))) if request.body().is_end_stream() => {
                let message = pin!(decoder(Full::new(whole)))
                    .poll_next(&mut Context::from_waker(Waker::noop()));
                let message = if let Poll::Ready(message) = message { message } else { None };
                decide(&self.service, message, request.into_parts().0.headers)
            }
            Poll::Ready(Some(Ok(first))) => self.read_then_decide(first, request),
            _ => self.read_then_decide(Bytes::new(), request),
        };
        match answering {
            Answering::Later(answer) => return Some(Waiting { answer, respond }),
            Answering::Now(answer) => send(answer, &mut respond),
        }
        None
    }

    fn read_then_decide(&self, first: Bytes, request: http::Request<RecvStream>) -> Answering {
        let (head, rest) = request.into_parts();
        let (service, mut messages) =
            (self.service.clone(), decoder(Chunks::new(first, rest, self.budget.clone())));
        let read = async move {
            let message = messages.message().await?;
            // Answering before the end of the body would reset the stream.
            match messages.message().await? {
                None => Ok(message),
                Some(_) => Err(Status::invalid_argument("the call has more than one message")),
            }
        };
        Answering::Later(Box::pin(async move {
            let message =
                tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or_else(|_| Err(too_slow()));
            decide(&service, message.transpose(), head.headers).wait().await
        }))
    }
}

/// Ends early if the caller resets the stream.
impl Future for Waiting {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        match self.answer.poll_unpin(context) {
            Poll::Ready(answer) => send(answer, &mut self.respond),
            Poll::Pending => drop(ready!(self.respond.poll_reset(context))),
        }
        Poll::Ready(())
    }
}

#[inline]
fn decide(
    service: &Arc<Service>,
    message: Option<Result<RateLimitRequest, Status>>,
    headers: HeaderMap,
) -> Answering {
    match message.unwrap_or_else(|| Err(Status::invalid_argument("the call has no message"))) {
        Ok(message) => service.decide(message, headers),
        Err(status) => Answering::Now(Err(service.refuse(status))),
    }
}

fn buffers() -> BufferSettings {
    // A threshold of 0 hands over the answer without looking for another.
    BufferSettings::new(BUFFER_BYTES, 0)
}

#[inline]
fn decoder(
    body: impl Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
) -> Streaming<RateLimitRequest> {
    Streaming::new_request(RequestDecoder, body, None, Some(MAX_MESSAGE))
}

struct RequestDecoder;

impl Decoder for RequestDecoder {
    type Item = RateLimitRequest;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<RateLimitRequest>, Status> {
        let length = buffer.remaining();
        let message = if length <= COUNT_FIRST_ABOVE {
            // Copying short fields out of a slice is cheaper than counting references to the buffer.
            let message = RateLimitRequest::decode(buffer.chunk());
            buffer.advance(length);
            message
        } else {
            check_counts(buffer.chunk())?;
            RateLimitRequest::decode(buffer)
        };
        message.map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

struct ResponseEncoder;

impl Encoder for ResponseEncoder {
    type Item = RateLimitResponse;
    type Error = Status;

    fn encode(
        &mut self,
        response: RateLimitResponse,
        buffer: &mut EncodeBuf,
    ) -> Result<(), Status> {
        // prost writes a byte at a time, which a Vec takes much faster than tonic's buffer does.
        let mut bytes = Vec::with_capacity(BUFFER_BYTES);
        response.encode_raw(&mut bytes);
        buffer.put_slice(&bytes);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

/// An error from h2 means that the caller has gone, and there is nobody to tell. h2 keeps what a
/// caller does not read, which the limit on streams bounds.
#[inline]
fn send(answer: Answer, respond: &mut SendResponse<Bytes>) {
    let _ = match answer.and_then(encode) {
        Err(status) => respond.send_response(status.into_http(), true).map(drop),
        Ok(body) => {
            let mut head = http::Response::new(());
            *head.headers_mut() = only(CONTENT_TYPE, "application/grpc");
            respond.send_response(head, false).and_then(|mut stream| {
                coalesce::send(&mut stream, body)?;
                stream.send_trailers(only(Status::GRPC_STATUS, "0"))
            })
        }
    };
}

#[inline]
fn encode(response: RateLimitResponse) -> Result<Bytes, Status> {
    let messages = tokio_stream::once(Ok(response));
    let body =
        pin!(EncodeBody::new_server(ResponseEncoder, messages, None, Default::default(), None));
    let data = match body.poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(frame)) => frame?.into_data().ok(),
        _ => None,
    };
    data.ok_or_else(|| Status::internal("the answer cannot be encoded"))
}

#[inline]
fn only(name: http::HeaderName, value: &'static str) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(1);
    headers.insert(name, HeaderValue::from_static(value));
    headers
}
