//! The flags that say where a server's admin API is, and the calls to it.

pub(crate) mod batches;
mod session;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::anyhow;
use http::HeaderValue;

use crate::net::Endpoint;
use crate::settings::Secret;
pub(crate) use session::{OutcomeUnknown, Session};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub(super) struct AdminClient {
    /// The server's admin listener: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TOLLBAR_ADMIN", default_value = "127.0.0.1:6070")]
    admin: String,
    /// The server's admin token, or its read token for a command that only reads
    #[arg(long, value_name = "TOKEN", env = "TOLLBAR_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<Secret>,
    /// Read the admin token from this file instead
    #[arg(long, value_name = "PATH", env = "TOLLBAR_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
}

impl AdminClient {
    pub(super) fn session(&self) -> anyhow::Result<Session> {
        Session::new(self.admin.clone(), self.endpoint()?, self.authorization()?)
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        // People paste the page's address.
        let address = self.admin.trim_start_matches("http://").trim_end_matches('/');
        let mut endpoint =
            address.parse().map_err(|cause| anyhow!("--admin {}: {cause}", self.admin))?;
        // Beside the server, TOLLBAR_ADMIN holds the address that it binds.
        if let Endpoint::Tcp(address) = &mut endpoint
            && address.ip().is_unspecified()
        {
            address.set_ip(match address.is_ipv4() {
                true => Ipv4Addr::LOCALHOST.into(),
                false => Ipv6Addr::LOCALHOST.into(),
            });
        }
        Ok(endpoint)
    }

    fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let token = Secret::resolve(self.admin_token.as_ref(), self.admin_token_file.as_deref())?;
        let header = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        header.transpose().map_err(|_| anyhow!("the admin token holds a control character"))
    }
}
