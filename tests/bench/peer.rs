//! A rate limit service that shares no code with tollbar: tonic on envoy-types.

use std::collections::HashMap;
use std::sync::Arc;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

use crate::support::grpc::{Code, RateLimitRequest, RateLimitResponse, runtime};

pub enum Reply {
    Code(Code),
    /// OK, with a body of this many bytes.
    Large(usize),
    /// OK, and then GOAWAY on a connection.
    GoAway,
    Error,
    Never,
}

#[derive(Default)]
pub struct Seen {
    pub calls: u64,
    /// How often each descriptor value came.
    pub values: HashMap<String, u64>,
    pub last_headers: MetadataMap,
}

#[derive(Clone)]
pub struct Peer {
    pub seen: Arc<Mutex<Seen>>,
    pub http2: Builder<TokioExecutor>,
    reply: fn(u64) -> Reply,
    go_away: Arc<Notify>,
}

impl Peer {
    /// `reply` is given the call's number, from 0.
    pub fn new(reply: fn(u64) -> Reply) -> Self {
        let http2 = Builder::new(TokioExecutor::new());
        Self { seen: Arc::default(), http2, reply, go_away: Arc::default() }
    }

    /// Returns the address.
    pub fn listen(&self, tls: Option<TlsAcceptor>) -> String {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let peer = self.clone();
        runtime().spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                match &tls {
                    None => peer.serve(socket),
                    Some(tls) => tls.accept(socket).await.into_iter().for_each(|it| peer.serve(it)),
                }
            }
        });
        address
    }

    pub fn listen_unix(&self, path: &std::path::Path) {
        let _runtime = runtime().enter();
        let (listener, peer) = (UnixListener::bind(path).unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                peer.serve(socket);
            }
        });
    }

    fn serve(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let service = TowerToHyperService::new(RateLimitServiceServer::new(self.clone()));
        let mut connection = Box::pin(self.http2.serve_connection(TokioIo::new(socket), service));
        let go_away = self.go_away.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = &mut connection => return,
                () = go_away.notified() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
}

#[tonic::async_trait]
impl RateLimitService for Peer {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (headers, _, request) = request.into_parts();
        let reply = {
            let mut seen = self.seen.lock();
            seen.last_headers = headers;
            for entry in request.descriptors.into_iter().flat_map(|it| it.entries) {
                *seen.values.entry(entry.value).or_default() += 1;
            }
            seen.calls += 1;
            (self.reply)(seen.calls - 1)
        };
        let mut response =
            RateLimitResponse { overall_code: Code::Ok.into(), ..Default::default() };
        match reply {
            Reply::Code(code) => response.overall_code = code.into(),
            Reply::Large(bytes) => response.raw_body = vec![b'x'; bytes],
            Reply::GoAway => self.go_away.notify_one(),
            Reply::Error => return Err(Status::unavailable("as the test asked")),
            Reply::Never => std::future::pending().await,
        }
        Ok(Response::new(response))
    }
}
