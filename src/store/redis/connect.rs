//! Opens a connection to one server.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::target::Target;
use crate::net::{Address, dial, tls};

/// How long a server gets to connect or answer before it counts as down.
pub(crate) const STORE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Data,
    Sentinel,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<Io: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for Io {}

/// Dropping the last clone closes the socket, even if a silent server still owes replies.
#[derive(Clone)]
pub(super) struct Connection {
    commands: MultiplexedConnection,
    driver: Arc<AbortOnDropHandle<()>>,
}

impl Connection {
    pub(super) async fn open(
        target: Arc<Target>,
        address: Address,
        kind: Kind,
    ) -> anyhow::Result<Self> {
        in_time(async {
            let (login, stream) = open_stream(target, &address, kind).await?;
            Self::over(&login, stream).await
        })
        .await
    }

    pub(super) async fn over(
        login: &RedisConnectionInfo,
        stream: impl Stream,
    ) -> anyhow::Result<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(STORE_TIMEOUT));
        let (commands, driver) =
            MultiplexedConnection::new_with_config(login, stream, config).await?;
        Ok(Self { commands, driver: AbortOnDropHandle::new(tokio::spawn(driver)).into() })
    }

    /// Whether the server has hung up, so that nothing more can reach it.
    pub(crate) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }
}

impl Deref for Connection {
    type Target = MultiplexedConnection;

    fn deref(&self) -> &MultiplexedConnection {
        &self.commands
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut MultiplexedConnection {
        &mut self.commands
    }
}

/// A connection on which a Sentinel sends what it announces on these channels.
pub(super) async fn subscribe(
    target: Arc<Target>,
    sentinel: &Address,
    channels: &[&str],
) -> anyhow::Result<PubSub> {
    in_time(async {
        let (login, stream) = open_stream(target, sentinel, Kind::Sentinel).await?;
        let mut connection = PubSub::new(&login, stream).await?;
        connection.subscribe(channels).await?;
        Ok(connection)
    })
    .await
}

async fn in_time<Open>(open: impl Future<Output = anyhow::Result<Open>>) -> anyhow::Result<Open> {
    tokio::time::timeout(STORE_TIMEOUT, open).await.ok().context("connecting timed out")?
}

async fn open_stream(
    target: Arc<Target>,
    address: &Address,
    kind: Kind,
) -> anyhow::Result<(RedisConnectionInfo, impl Stream + use<>)> {
    // Off this thread, which also decides calls.
    let (login, tls) = tokio::task::spawn_blocking(move || read_files(&target, kind)).await??;
    let stream = dial::connect(address).await?;
    let Some(tls) = tls else { return Ok((login, Either::Left(stream))) };
    let name = ServerName::try_from(address.host().to_owned())?;
    let stream = TlsConnector::from(Arc::new(tls)).connect(name, stream).await;
    Ok((login, Either::Right(stream.context("the TLS handshake failed")?)))
}

/// Reads the password and the certificates. Start-up calls it once, to check them.
pub(crate) fn read_files(
    target: &Target,
    kind: Kind,
) -> anyhow::Result<(RedisConnectionInfo, Option<ClientConfig>)> {
    let (login, database) = match kind {
        Kind::Data => (&target.login, target.database),
        Kind::Sentinel => (&target.sentinel_login, 0),
    };
    let mut settings = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
    if let Some(user) = &login.user {
        settings = settings.set_username(user);
    }
    if let Some(password) = login.current_password()? {
        settings = settings.set_password(password);
    }
    Ok((settings, target.tls.as_ref().map(tls::ClientFiles::load).transpose()?))
}
