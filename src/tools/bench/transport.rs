//! Sockets: dialling over TCP, a Unix socket or TLS, and moving a connection's bytes.

use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::{Context as _, ensure};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Ending};
use super::frames::{HeaderBlocks, MAX_PAYLOAD};
use super::{Plan, Tls};
use crate::net::{Address, dial};
use crate::rules::durations::in_words;
use crate::runtime::clock::micros;

/// Holds the largest frame that the server may send, or a few hundred answers.
const INPUT_BYTES: usize = 2 * MAX_PAYLOAD;

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub(super) struct Dialer<'a> {
    plan: &'a Plan,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl<'a> Dialer<'a> {
    pub(super) fn new(plan: &'a Plan) -> anyhow::Result<Self> {
        let tls = plan.tls.as_ref().map(|tls| tls_client(tls, &plan.address)).transpose()?;
        Ok(Self { plan, tls })
    }

    /// A connection whose server has stated its limits.
    pub(crate) async fn dial(&self) -> anyhow::Result<Link> {
        let Plan { address, max_silence, .. } = self.plan;
        let link =
            tokio::time::timeout(*max_silence, self.handshake()).await.unwrap_or_else(|_| {
                anyhow::bail!("no answer within {}", in_words(micros(*max_silence)))
            });
        link.with_context(|| format!("cannot connect to {address}"))
    }

    async fn handshake(&self) -> anyhow::Result<Link> {
        let mut socket: Box<dyn Socket> =
            Box::new(dial::connect(&self.plan.address.parse()?).await?);
        if let Some((connector, name)) = &self.tls {
            socket = Box::new(connector.connect(name.clone(), socket).await.context("TLS failed")?);
        }
        let connection = Connection::new(HeaderBlocks::new(self.plan.timeout));
        let mut link = Link { connection, socket, input: vec![0; INPUT_BYTES], filled: 0 };
        std::future::poll_fn(|context| {
            link.write(context)?;
            link.read(context, &mut Vec::new())?;
            if link.connection.has_settings() { Poll::Ready(anyhow::Ok(())) } else { Poll::Pending }
        })
        .await
        .context("no HTTP/2 handshake (is this the gRPC port, and does it want TLS?)")?;
        Ok(link)
    }
}

fn tls_client(tls: &Tls, address: &str) -> anyhow::Result<(TlsConnector, ServerName<'static>)> {
    let address: Address = address.parse()?;
    let name = tls.name.as_deref().unwrap_or(address.host());
    let name = ServerName::try_from(name.to_owned())
        .with_context(|| format!("`{name}` is not a valid TLS name: set --tls-name"))?;
    Ok((crate::net::tls::connector(Some(&tls.ca), None)?, name))
}

/// A connection and its socket. Neither method blocks; both wake `context` when they can do more.
pub(super) struct Link {
    pub connection: Connection,
    socket: Box<dyn Socket>,
    input: Vec<u8>,
    filled: usize,
}

impl Link {
    pub(super) fn read(
        &mut self,
        context: &mut Context<'_>,
        endings: &mut Vec<Ending>,
    ) -> anyhow::Result<()> {
        loop {
            let mut space = ReadBuf::new(&mut self.input[self.filled..]);
            if Pin::new(&mut self.socket).poll_read(context, &mut space)?.is_pending() {
                return Ok(());
            }
            ensure!(!space.filled().is_empty(), "the server closed the connection");
            self.filled += space.filled().len();
            let used = self.connection.receive(&self.input[..self.filled], endings)?;
            self.input.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
    }

    pub(super) fn write(&mut self, context: &mut Context<'_>) -> std::io::Result<()> {
        let output = &mut self.connection.output;
        while !output.is_empty()
            && let Poll::Ready(written) = Pin::new(&mut self.socket).poll_write(context, output)?
        {
            output.drain(..written);
        }
        // TLS may still hold records that the socket had no room for.
        let _ = Pin::new(&mut self.socket).poll_flush(context)?;
        Ok(())
    }
}
