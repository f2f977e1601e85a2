//! Opens a connection to one server.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use super::target::{Login, Target, Tls};
use crate::net::Address;

/// How long a server gets to connect or answer before it counts as down.
pub const STORE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Data,
    Sentinel,
}

pub async fn connect(
    target: &Target,
    address: &Address,
    kind: Kind,
) -> anyhow::Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(STORE_TIMEOUT))
        .set_response_timeout(Some(STORE_TIMEOUT));
    Ok(client(target, address, kind)?.get_multiplexed_async_connection_with_config(&config).await?)
}

/// Does no network I/O, so start-up can use it to check the certificate files.
pub fn client(target: &Target, address: &Address, kind: Kind) -> anyhow::Result<Client> {
    let (Login { user, password }, database) = match kind {
        Kind::Data => (&target.login, target.database),
        Kind::Sentinel => (&target.sentinel_login, 0),
    };
    let mut settings = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
    if let Some(user) = user {
        settings = settings.set_username(user);
    }
    if let Some(password) = password {
        settings = settings.set_password(password);
    }
    let server = match (address.clone(), &target.tls) {
        (Address::Unix(path), _) => ConnectionAddr::Unix(path),
        (Address::Tcp { host, port }, None) => ConnectionAddr::Tcp(host, port),
        (Address::Tcp { host, port }, Some(_)) => {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        }
    };
    let info = (server.into_connection_info()?)
        .set_redis_settings(settings)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let Some(tls) = &target.tls else {
        return Ok(Client::open(info)?);
    };
    let info = Client::build_with_tls(info, certificates(tls)?)?.get_connection_info().clone();
    let mut server = info.addr().clone();
    server.set_danger_accept_invalid_hostnames(tls.any_host_name);
    Ok(Client::open(info.set_addr(server))?)
}

fn certificates(tls: &Tls) -> anyhow::Result<TlsCertificates> {
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let client_tls = match &tls.identity {
        Some((certificate, key)) => {
            Some(ClientTlsConfig { client_cert: read(certificate)?, client_key: read(key)? })
        }
        None => None,
    };
    Ok(TlsCertificates { client_tls, root_cert: tls.ca.as_deref().map(read).transpose()? })
}

/// A sign in an error's text, and what it means.
const COMMON_MISTAKES: [(&str, &str); 4] = [
    ("NOAUTH", BAD_LOGIN),
    ("WRONGPASS", BAD_LOGIN),
    ("Authentication", BAD_LOGIN),
    ("Moved", "it is a Cluster node, which needs redis+cluster://"),
];
const BAD_LOGIN: &str = "the user or password is wrong or missing";

/// Logs a lasting fault once, and again only when it changes or ends.
#[derive(Debug, Default)]
pub struct Fault(Option<String>);

impl Fault {
    pub fn report(&mut self, server: &dyn std::fmt::Display, error: &anyhow::Error) {
        let mut cause = error.to_string();
        if let Some((_, plainly)) = COMMON_MISTAKES.iter().find(|(sign, _)| cause.contains(sign)) {
            cause = format!("{plainly} ({cause})");
        }
        if self.0.as_ref() != Some(&cause) {
            tracing::error!(%server, %cause, "cannot use the store");
            self.0 = Some(cause);
        }
    }

    pub fn clear(&mut self, server: &dyn std::fmt::Display) {
        if self.0.take().is_some() {
            tracing::warn!(%server, "the store works again");
        }
    }
}
