//! TLS from PEM files, which may be replaced while the process runs.

mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use trust::{Trust, explain};

/// A certificate chain and its key, in PKCS#8, PKCS#1 or SEC1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// From a pair of flags that require each other.
    pub fn of(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<Self> {
        Some(Self { certificate: certificate.clone()?, key: key.clone()? })
    }

    fn load(&self) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let key = PrivateKeyDer::from_pem_file(&self.key);
        Ok((
            certificates(&self.certificate)?,
            key.with_context(|| format!("cannot read a private key from {}", self.key.display()))?,
        ))
    }

    fn unusable(&self) -> String {
        format!("cannot use {} with {}", self.certificate.display(), self.key.display())
    }
}

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found =
        found.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

/// For calling a gRPC server.
pub fn connector(ca: Option<&Path>, identity: Option<&Identity>) -> anyhow::Result<TlsConnector> {
    let mut config = client_config(ca, identity)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

/// Without `ca` it trusts the system's authorities.
pub fn client_config(
    ca: Option<&Path>,
    identity: Option<&Identity>,
) -> anyhow::Result<ClientConfig> {
    ClientFiles { ca: ca.map(Into::into), identity: identity.cloned(), any_host_name: false }.load()
}

#[derive(Clone, Debug, Default)]
pub struct ClientFiles {
    /// `None` trusts the system's authorities.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// Whether a trusted certificate may name any host.
    pub any_host_name: bool,
}

impl ClientFiles {
    pub fn load(&self) -> anyhow::Result<ClientConfig> {
        let verifier = Trust::load(self.ca.as_deref())?.of_servers(self.any_host_name);
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let (chain, key) = identity.load()?;
        let config = builder.with_client_auth_cert(chain, key);
        config.map_err(explain).with_context(|| identity.unusable())
    }
}

#[derive(Clone, Debug)]
pub struct ServerFiles {
    pub identity: Identity,
    /// Clients must show a certificate from these authorities.
    pub client_ca: Option<PathBuf>,
    /// And it must be valid for this name.
    pub client_name: Option<ServerName<'static>>,
}

impl ServerFiles {
    pub fn load(&self) -> anyhow::Result<ServerConfig> {
        let verifier = match &self.client_ca {
            Some(ca) => Trust::load(Some(ca))?.of_clients()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.identity.load()?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key);
        let mut config = config.map_err(explain).with_context(|| self.identity.unusable())?;
        // A client that offers no protocol, as Envoy Gateway's does, is still served.
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    fn fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for path in
            [&self.identity.certificate, &self.identity.key].into_iter().chain(&self.client_ca)
        {
            hasher.update(&std::fs::read(path).unwrap_or_default());
        }
        hasher.finalize()
    }
}

pub struct Acceptor {
    files: ServerFiles,
    config: ArcSwap<ServerConfig>,
    seen: Mutex<blake3::Hash>,
}

impl Acceptor {
    pub fn new(files: ServerFiles) -> anyhow::Result<Self> {
        Ok(Self {
            seen: files.fingerprint().into(),
            config: ArcSwap::from_pointee(files.load()?),
            files,
        })
    }

    /// Uses changed files for new connections. Unusable ones, such as half a rotation, change nothing.
    pub fn reload(&self) {
        let fingerprint = self.files.fingerprint();
        if std::mem::replace(&mut *self.seen.lock(), fingerprint) == fingerprint {
            return;
        }
        match self.files.load() {
            Ok(config) => {
                self.config.store(config.into());
                tracing::info!("certificates reloaded");
            }
            Err(error) => {
                tracing::error!(error = format!("{error:#}"), "keeping the old certificates")
            }
        }
    }

    pub async fn accept<Io: AsyncRead + AsyncWrite + Unpin>(
        &self,
        io: Io,
    ) -> anyhow::Result<TlsStream<Io>> {
        let stream = TlsAcceptor::from(self.config.load_full()).accept(io).await?;
        if let Some(name) = &self.files.client_name {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let certificate = ParsedCertificate::try_from(
                certificate.context("the client showed no certificate")?,
            )?;
            rustls::client::verify_server_name(&certificate, name)?;
        }
        Ok(stream)
    }
}
