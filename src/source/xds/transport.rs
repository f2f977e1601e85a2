//! The connection to the control plane.

use std::time::Duration;

use anyhow::Context;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use super::{Config, MakeConnector};
use crate::net::{Address, dial};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// By default a gRPC server hangs up on a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(310);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// TCP's probes are not policed, and find a vanished host sooner.
const TCP_KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

#[derive(Clone)]
pub(super) struct Transport {
    pub server: Address,
    tls: Option<(MakeConnector, ServerName<'static>)>,
}

impl Transport {
    pub(super) fn new(config: &Config) -> anyhow::Result<Self> {
        let server = Address::tcp(&config.server, None).with_context(|| {
            format!("the xDS server must be host:port, not `{}`", config.server)
        })?;
        let name = config.server_name.as_deref().unwrap_or(server.host());
        let tls = config.tls.clone().map(|connector| {
            ServerName::try_from(name.to_owned())
                .map(|name| (connector, name))
                .with_context(|| format!("`{name}` is not a valid name for the xDS server"))
        });
        Ok(Self { tls: tls.transpose()?, server })
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Channel> {
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, self.dial()).await;
        let stream = stream.context("cannot connect")??;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("http://{}", self.server))?
            .origin(format!("{scheme}://{}", self.server).parse()?)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        Ok(dial::channel_over(stream, endpoint).await?)
    }

    async fn dial(
        &self,
    ) -> anyhow::Result<Either<TcpStream, tokio_rustls::client::TlsStream<TcpStream>>> {
        let stream = TcpStream::connect(self.server.to_string()).await.context("cannot connect")?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TCP_KEEPALIVE)?;
        let Some((make_connector, name)) = &self.tls else { return Ok(Either::Left(stream)) };
        let connector = make_connector().context("cannot set up TLS")?;
        let handshake = connector.with_alpn(vec![b"h2".to_vec()]).connect(name.clone(), stream);
        Ok(Either::Right(handshake.await.context("the TLS handshake failed")?))
    }
}
