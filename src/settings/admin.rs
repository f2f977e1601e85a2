//! The flags of the admin listener.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use super::values::Secret;
use crate::net::Endpoint;
use crate::server::http::admin::Tokens;

#[derive(Debug, Args)]
pub struct AdminSettings {
    /// Where the admin page, its API, /rlconfig and /stats are served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6070")]
    pub admin: Endpoint,
    /// The token that the admin API asks for; off loopback, it shows no client and changes nothing without one
    #[arg(long, value_name = "TOKEN", conflicts_with = "admin_token_file")]
    pub admin_token: Option<Secret>,
    /// Read the admin token from this file
    #[arg(long, value_name = "PATH")]
    pub admin_token_file: Option<PathBuf>,
    /// A second token, which can read usage and settings but change nothing and see no secret
    #[arg(long, value_name = "TOKEN", conflicts_with = "admin_read_token_file")]
    pub admin_read_token: Option<Secret>,
    /// Read the read token from this file
    #[arg(long, value_name = "PATH")]
    pub admin_read_token_file: Option<PathBuf>,
    /// Serve /rlconfig and /stats to anyone, as envoyproxy/ratelimit does; they show rules' values, with secrets masked
    #[arg(long)]
    pub open_stats: bool,
}

impl AdminSettings {
    pub fn token(&self) -> anyhow::Result<Option<Tokens>> {
        let admin = Secret::resolve(self.admin_token.as_ref(), self.admin_token_file.as_deref())?;
        let read =
            Secret::resolve(self.admin_read_token.as_ref(), self.admin_read_token_file.as_deref())?;
        // In either case, whoever has the read token could change anything.
        ensure!(
            read.as_ref()
                .is_none_or(|read| admin.as_ref().is_some_and(|it| it.trim() != read.trim())),
            "--admin-read-token needs an --admin-token that differs from it"
        );
        Ok(admin.map(|admin| Tokens::new(&admin, read.as_deref())))
    }
}
