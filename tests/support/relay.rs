//! A TCP relay that holds back a server's replies, to put it far away.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::grpc::runtime;

pub struct Relay {
    pub address: SocketAddr,
    delay: watch::Sender<Duration>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// It starts with no delay.
    pub fn to(server: SocketAddr) -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let (delay, current) = watch::channel(Duration::ZERO);
        let task = runtime().spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, server, current.clone()));
            }
        });
        Self { address, delay, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set_delay(&self, delay: Duration) {
        self.delay.send_replace(delay);
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    delay: watch::Receiver<Duration>,
) -> std::io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let (held, mut due) = mpsc::unbounded_channel();
    let hold = async {
        loop {
            let mut bytes = Vec::with_capacity(1 << 16);
            if from_server.read_buf(&mut bytes).await? == 0 {
                return Ok(());
            }
            let _ = held.send((Instant::now() + *delay.borrow(), bytes));
        }
    };
    let release = async {
        while let Some((at, bytes)) = due.recv().await {
            sleep_until(at).await;
            to_client.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        ended = hold => ended,
        ended = release => ended,
    }
}
