//! Whose certificate is trusted: one that an authority signed, or one that is itself in the CA file.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::{certificates, provider};

#[derive(Debug, thiserror::Error)]
#[error(
    "the certificate is X.509 version 1, which cannot be checked; issue it again with a \
     subjectAltName extension, which makes it version 3"
)]
struct Version1;

#[derive(Debug)]
pub(super) struct Trust {
    authorities: Arc<RootCertStore>,
    /// The certificates of the CA file.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// Without `ca` it trusts the system's authorities.
    pub(super) fn load(ca: Option<&Path>) -> anyhow::Result<Self> {
        let (mut authorities, mut listed) = (RootCertStore::empty(), Vec::new());
        if let Some(path) = ca {
            listed = certificates(path)?;
            (listed.iter().try_for_each(|certificate| authorities.add(certificate.clone())))
                .with_context(|| format!("cannot trust a certificate in {}", path.display()))?;
        } else {
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let algorithms = provider().signature_verification_algorithms;
        Ok(Self { authorities: authorities.into(), listed, algorithms })
    }

    pub(crate) fn of_servers(self, any_host_name: bool) -> Arc<dyn ServerCertVerifier> {
        Arc::new(Servers { trust: self, any_host_name })
    }

    pub(crate) fn of_clients(self) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let chains =
            WebPkiClientVerifier::builder_with_provider(self.authorities.clone(), provider());
        Ok(Arc::new(Clients { chains: chains.build()?, trust: self }))
    }

    /// Lets a listed certificate do without an issuer. Its dates are checked before either of these
    /// errors can arise, so an expired one stays refused.
    fn excuse(&self, certificate: &CertificateDer<'static>, error: Error) -> Result<(), Error> {
        let lacks_issuer = error == CertificateError::UnknownIssuer.into()
            || matches!(detail(&error), Some(webpki::Error::CaUsedAsEndEntity));
        if lacks_issuer && self.listed.contains(certificate) { Ok(()) } else { Err(explain(error)) }
    }
}

fn detail(error: &Error) -> Option<&webpki::Error> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}

/// Says what to do about a certificate that is too old in form.
pub(super) fn explain(error: Error) -> Error {
    match detail(&error) {
        Some(webpki::Error::UnsupportedCertVersion) => OtherError(Arc::new(Version1)).into(),
        _ => error,
    }
}

/// The part that both of rustls's verifier traits have: the peer must hold its certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.trust.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.trust.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct Servers {
    trust: Trust,
    any_host_name: bool,
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (Trust { authorities, listed, algorithms }, own) =
            (&self.trust, own.clone().into_owned());
        let parsed = ParsedCertificate::try_from(&own).map_err(explain)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, authorities, chain, now, algorithms.all)
            .or_else(|error| self.trust.excuse(&own, error))?;
        match verify_server_name(&parsed, name) {
            _ if self.any_host_name => {}
            // `openssl req -x509` names no host unless asked to, and the file names this very peer.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && listed.contains(&own) => {}
            checked => checked?,
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
struct Clients {
    trust: Trust,
    chains: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for Clients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Err(error) = self.chains.verify_client_cert(own, chain, now) {
            self.trust.excuse(&own.clone().into_owned(), error)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
