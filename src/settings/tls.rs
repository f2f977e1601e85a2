//! The flags for TLS on the gRPC listener.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use rustls::pki_types::ServerName;

use crate::net::tls::{Identity, ServerFiles};

#[derive(Debug, Args)]
pub struct TlsSettings {
    /// Serve TLS with this PEM certificate chain; the files are reloaded when they change
    #[arg(long, value_name = "PATH", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Require a client certificate from these authorities
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Require that certificate to be valid for this DNS name or IP address
    #[arg(long, value_name = "NAME", requires = "tls_client_ca")]
    pub tls_client_san: Option<String>,
    /// Serve /json even with --tls-client-ca, although its callers show no certificate
    #[arg(long)]
    pub open_json: bool,
}

impl TlsSettings {
    /// `/json` can spend and refund any bucket, so it would be a way round client certificates.
    pub(crate) fn allows_json(&self) -> bool {
        self.tls_client_ca.is_none() || self.open_json
    }

    pub fn files(&self) -> anyhow::Result<Option<ServerFiles>> {
        let Some(identity) = Identity::of(&self.tls_cert, &self.tls_key) else {
            return Ok(None);
        };
        let client_name = self.tls_client_san.clone().map(ServerName::try_from).transpose();
        Ok(Some(ServerFiles {
            identity,
            client_ca: self.tls_client_ca.clone(),
            client_name: client_name
                .context("--tls-client-san is not a DNS name or an IP address")?,
        }))
    }
}
