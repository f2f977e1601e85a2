//! `HOST:PORT` or `unix:PATH`, wherever a user names a server or a listener.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};

/// A server to call. Its host is looked up for each connection, as a name may come to exist later.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    /// Reads `host:port` or `[v6]:port`, or a host alone if there is a default port. Errors leave
    /// the text out, because a mistyped URL can put a password there.
    pub fn tcp(text: &str, default_port: Option<u16>) -> anyhow::Result<Self> {
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                (host, port.parse().ok().context("a port is not a number up to 65535")?)
            }
            _ => (text.trim(), default_port.context("expected HOST:PORT")?),
        };
        ensure!(!host.is_empty(), "a host is missing");
        ensure!(!host.contains(['/', '@', ' ']), "expected HOST:PORT");
        Ok(Self::Tcp { host: host.trim_matches(['[', ']']).to_owned(), port })
    }

    /// The name to expect on the server's certificate.
    pub fn host(&self) -> &str {
        match self {
            Self::Tcp { host, .. } => host,
            Self::Unix(_) => "localhost",
        }
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            // Go programs write `:8080` for every interface.
            None if text.starts_with(':') => Self::tcp(&format!("0.0.0.0{text}"), None),
            None => Self::tcp(text, None),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

/// An [`Address`] whose host has been looked up, as a listener needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Endpoint {
    /// Whether other hosts can connect.
    pub(crate) fn is_reachable(&self) -> bool {
        matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let resolve = || match text.parse()? {
            Address::Unix(path) => anyhow::Ok(Self::Unix(path)),
            Address::Tcp { host, port } => {
                let found = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
                found.map(Self::Tcp).context("the host has no address")
            }
        };
        resolve().map_err(|error| format!("expected HOST:PORT or unix:PATH ({error})"))
    }
}

impl From<&Endpoint> for Address {
    fn from(endpoint: &Endpoint) -> Self {
        match endpoint {
            Endpoint::Tcp(at) => Self::Tcp { host: at.ip().to_string(), port: at.port() },
            Endpoint::Unix(path) => Self::Unix(path.clone()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address::from(self).fmt(formatter)
    }
}
