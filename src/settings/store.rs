//! The flags that say where buckets are kept.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;

use super::values::{Secret, one_of, positive_duration};
use crate::net::tls::Identity;
use crate::rules::OnStoreFailure;
use crate::store::redis::{Login, ReadPassword, Target};

#[derive(Debug, Args)]
pub struct StoreSettings {
    /// memory, redis://HOST:PORT, rediss://HOST:PORT, redis+unix:///PATH, redis+sentinel://HOST:PORT,HOST:PORT/NAME or redis+cluster://HOST:PORT,HOST:PORT
    #[arg(long, value_name = "URL", default_value = "memory")]
    pub store: Secret,
    /// What limits do while the store is unavailable, unless they say otherwise
    #[arg(long, value_name = "POLICY", value_parser = one_of(OnStoreFailure::ALL, OnStoreFailure::name), default_value = "local")]
    pub on_store_failure: OnStoreFailure,
    /// The store's user, in place of one in the URL
    #[arg(long, value_name = "NAME")]
    pub store_user: Option<String>,
    /// The store's password, in place of one in the URL
    #[arg(long, value_name = "PASSWORD", conflicts_with = "store_password_file")]
    pub store_password: Option<Secret>,
    /// Read the store's password from this file
    #[arg(long, value_name = "PATH")]
    pub store_password_file: Option<PathBuf>,
    /// The Sentinels' own user
    #[arg(long, value_name = "NAME")]
    pub sentinel_user: Option<String>,
    /// The Sentinels' own password
    #[arg(long, value_name = "PASSWORD", conflicts_with = "sentinel_password_file")]
    pub sentinel_password: Option<Secret>,
    /// Read the Sentinels' password from this file
    #[arg(long, value_name = "PATH")]
    pub sentinel_password_file: Option<PathBuf>,
    /// Put this before every key, to keep deployments on one store apart
    #[arg(long, value_name = "TEXT")]
    pub store_prefix: Option<String>,
    /// Trust these authorities for a rediss store [default: the system's]
    #[arg(long, value_name = "PATH")]
    pub store_ca: Option<PathBuf>,
    /// Show the store this client certificate
    #[arg(long, value_name = "PATH", requires = "store_key")]
    pub store_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PATH", requires = "store_cert")]
    pub store_key: Option<PathBuf>,
    /// Accept a trusted certificate from the store whatever host it names
    #[arg(long)]
    pub store_any_host_name: bool,
    /// Keep the buckets in this file over restarts
    #[arg(long, value_name = "PATH")]
    pub state_file: Option<PathBuf>,
    /// How often the state file is written, besides at shutdown
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "10s")]
    pub snapshot_interval: Duration,
}

impl StoreSettings {
    /// `None` keeps the buckets in memory.
    pub fn target(&self) -> anyhow::Result<Option<Target>> {
        if self.store.expose().trim().eq_ignore_ascii_case("memory") {
            return Ok(None);
        }
        let mut target = Target::parse(self.store.expose()).context("invalid --store")?;
        let (password, file) = (&self.store_password, &self.store_password_file);
        target.login = login(target.login, &self.store_user, password, file)?;
        let (password, file) = (&self.sentinel_password, &self.sentinel_password_file);
        target.sentinel_login = login(Login::default(), &self.sentinel_user, password, file)?;
        target.prefix = self.store_prefix.clone().unwrap_or_default();
        if let Some(tls) = &mut target.tls {
            tls.ca = self.store_ca.clone();
            tls.identity = Identity::of(&self.store_cert, &self.store_key);
            tls.any_host_name = self.store_any_host_name;
        } else {
            ensure!(
                self.store_ca.is_none() && self.store_cert.is_none(),
                "--store-ca and --store-cert need a rediss URL"
            );
        }
        Ok(Some(target))
    }
}

/// The flags' login, with what they leave out taken from the URL's.
fn login(
    of_url: Login,
    user: &Option<String>,
    password: &Option<Secret>,
    file: &Option<PathBuf>,
) -> anyhow::Result<Login> {
    let read = |file: PathBuf| Arc::new(move || Secret::resolve(None, Some(&file))) as ReadPassword;
    Ok(Login {
        user: user.clone().or(of_url.user),
        password: Secret::resolve(password.as_ref(), file.as_deref())?.or(of_url.password),
        read_password: file.clone().map(read),
    })
}
