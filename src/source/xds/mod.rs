//! Rules from a control plane, over state-of-the-world ADS.

mod backoff;
mod count;
mod response;
mod snapshot;
mod subscription;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;

use super::{Background, Sink};
use crate::rules::Options;
pub use count::resource as count_resource;
pub use response::decode as decode_response;
pub use snapshot::compile;
use subscription::Subscription;

/// Called for each connection, so that rotated certificates are used.
pub type MakeConnector = Arc<dyn Fn() -> anyhow::Result<TlsConnector> + Send + Sync>;

/// It has no `Debug`, because the headers are often credentials.
#[derive(Clone)]
pub struct Config {
    /// `host:port`.
    pub server: String,
    pub node_id: String,
    /// A JSON object, or `key=value,key=value` as envoyproxy/ratelimit takes it.
    pub node_metadata: Option<String>,
    pub headers: Vec<(String, String)>,
    pub tls: Option<MakeConnector>,
    /// The name that the server's certificate must have, if not the host in `server`.
    pub server_name: Option<String>,
    pub backoff_initial: Duration,
    pub backoff_max: Duration,
}

/// Stops when dropped.
pub struct Client {
    // Dropped first, which ends the thread.
    _stop: oneshot::Sender<()>,
    _thread: Background,
}

/// Fails only if `config` is faulty. The control plane need not be up.
pub fn start(config: Config, options: Options, sink: Arc<dyn Sink>) -> anyhow::Result<Client> {
    let subscription = Subscription::new(&config, options, sink)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (stop, stopped) = oneshot::channel();
    let thread = Background::spawn("rule-xds", move || {
        runtime.block_on(async {
            tokio::select! {
                _ = stopped => {}
                () = subscription.run() => {}
            }
        });
        // A plain drop would wait for a name lookup that hangs.
        runtime.shutdown_background();
    });
    Ok(Client { _stop: stop, _thread: thread.context("cannot start the xDS client")? })
}
