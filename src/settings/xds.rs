//! The flags for taking rules from a control plane.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::BoolishValueParser;

use super::values::{Secret, host_and_port, positive_duration};
use crate::net::tls::{self, Identity};
use crate::source::xds::{Config, MakeConnector};

#[derive(Debug, Args)]
pub struct XdsSettings {
    /// Take the rules from this ADS server
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, conflicts_with = "paths")]
    pub xds_server: Option<String>,
    /// The node that the server keeps these rules for
    #[arg(long, value_name = "ID", default_value = "default")]
    pub xds_node_id: String,
    /// The node's metadata: a JSON object, or KEY=VALUE,KEY=VALUE
    #[arg(long, value_name = "TEXT", requires = "xds_server")]
    pub xds_node_metadata: Option<Secret>,
    /// Send this header to the server; repeat it or separate with commas
    #[arg(long, value_name = "NAME:VALUE", value_delimiter = ',', requires = "xds_server")]
    pub xds_header: Vec<Secret>,
    /// Use TLS [default: when another flag here is about TLS]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub xds_tls: Option<bool>,
    /// Trust these authorities for the server [default: the system's]
    #[arg(long, value_name = "PATH", requires = "xds_server")]
    pub xds_ca: Option<PathBuf>,
    /// Show the server this client certificate; the files are read for each connection
    #[arg(long, value_name = "PATH", requires_all = ["xds_server", "xds_key"])]
    pub xds_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PATH", requires = "xds_cert")]
    pub xds_key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: its host]
    #[arg(long, value_name = "NAME", requires = "xds_server")]
    pub xds_san: Option<String>,
    /// The first wait before connecting again; it doubles each time
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "500ms")]
    pub xds_backoff: Duration,
    /// The longest such wait
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, default_value = "30s")]
    pub xds_max_backoff: Duration,
}

impl XdsSettings {
    pub fn config(&self) -> anyhow::Result<Option<Config>> {
        let Some(server) = self.xds_server.clone() else { return Ok(None) };
        let header = |header: &Secret| {
            let (name, value) = header.expose().split_once(':')?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        };
        let headers = self.xds_header.iter().map(header).collect::<Option<_>>();
        let implies_tls =
            self.xds_ca.is_some() || self.xds_cert.is_some() || self.xds_san.is_some();
        Ok(Some(Config {
            server,
            node_id: self.xds_node_id.clone(),
            node_metadata: self.xds_node_metadata.as_ref().map(|text| text.expose().to_owned()),
            headers: headers.context("invalid --xds-header: expected NAME:VALUE")?,
            tls: self.xds_tls.unwrap_or(implies_tls).then(|| self.connector()).transpose()?,
            server_name: self.xds_san.clone(),
            backoff_initial: self.xds_backoff,
            backoff_max: self.xds_max_backoff,
        }))
    }

    fn connector(&self) -> anyhow::Result<MakeConnector> {
        let (ca, identity) = (self.xds_ca.clone(), Identity::of(&self.xds_cert, &self.xds_key));
        let connector = move || tls::connector(ca.as_deref(), identity.as_ref());
        // Unusable files should stop the start, not leave a process that never gets rules.
        connector().context("cannot set up TLS for --xds-server")?;
        Ok(Arc::new(connector))
    }
}
