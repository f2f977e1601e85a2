//! Names what a caller that cannot be served has set up wrongly. Envoy says nothing about it, and
//! lets all traffic through.

use std::io;
use std::sync::OnceLock;

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};
use tokio::io::AsyncRead;
use tokio_util::io::InspectReader;

const HTTP_1: &str = "a caller speaks HTTP/1.1 to the gRPC port; set `http2_protocol_options` on \
    Envoy's cluster for tollbar, and send HTTP requests and probes to the port of --http";
const UNEXPECTED_TLS: &str = "a caller speaks TLS to a gRPC port without it; set --tls-cert and \
    --tls-key, or remove `transport_socket` from Envoy's cluster for tollbar";
const OLD_SERVICE: &str = "a caller uses the v2 rate limit service or an older one, and only v3 is \
    served; set `transport_api_version: V3` in `rate_limit_service` of Envoy's rate limit filter";
const NO_TLS: &str = "a caller does not speak TLS to the gRPC port; add a TLS `transport_socket` to \
    Envoy's cluster for tollbar, or remove --tls-cert";
const NO_H2_OFFERED: &str = "a caller's TLS handshake does not offer HTTP/2; set \
    `http2_protocol_options` on Envoy's cluster for tollbar, and put h2 in any `alpn_protocols`";
const NO_CERTIFICATE: &str = "a caller's TLS handshake has no client certificate; set \
    `tls_certificates` on Envoy's cluster for tollbar, or remove --tls-client-ca";
const WRONG_NAME: &str = "a caller's TLS handshake has a client certificate for another name; \
    issue it for the name in --tls-client-san, or change that flag";
const UNTRUSTED_CALLER: &str = "a caller's TLS handshake has a client certificate that is not \
    trusted; check its dates, and that its authority is in --tls-client-ca";
const UNTRUSTED_SERVER: &str = "a caller broke off the TLS handshake, most likely because it does \
    not trust --tls-cert; check that certificate's dates and names, and `validation_context` on \
    Envoy's cluster for tollbar";
const OTHER_TLS: &str = "a caller's TLS handshake failed; check that `tls_params` on Envoy's \
    cluster for tollbar allows TLS 1.2 or 1.3, with ciphers and curves that suit the key in --tls-key";

const OLD_PACKAGES: [&str; 2] = ["/envoy.service.ratelimit.v2.", "/pb.lyft.ratelimit."];
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// The mistake that a stream's first bytes show, if they turn out not to start HTTP/2.
#[derive(Default)]
pub(super) struct FirstBytes(OnceLock<Option<&'static str>>);

impl FirstBytes {
    pub(super) fn watch<Io: AsyncRead>(&self, io: Io) -> InspectReader<Io, impl FnMut(&[u8])> {
        InspectReader::new(io, |bytes: &[u8]| {
            let Some(&first) = bytes.first() else { return };
            self.0.get_or_init(|| match first {
                TLS_HANDSHAKE_RECORD => Some(UNEXPECTED_TLS),
                // HTTP/2 starts with the made-up method PRI.
                b'A'..=b'Z' if !bytes.starts_with(b"PRI") => Some(HTTP_1),
                _ => None,
            });
        })
    }

    pub(crate) fn have_arrived(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn mistake(&self) -> Option<&'static str> {
        *self.0.get()?
    }
}

pub(crate) fn in_path(path: &str) -> Option<&'static str> {
    OLD_PACKAGES.iter().any(|package| path.starts_with(package)).then_some(OLD_SERVICE)
}

pub(crate) fn in_tls_handshake(error: &anyhow::Error) -> &'static str {
    use AlertDescription::{HandshakeFailure, IllegalParameter, ProtocolVersion};
    use CertificateError::{NotValidForName, NotValidForNameContext};

    let wrapped = || error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref();
    match error.downcast_ref().or_else(wrapped) {
        Some(Error::InvalidMessage(InvalidMessage::InvalidContentType)) => NO_TLS,
        Some(Error::NoApplicationProtocol) => NO_H2_OFFERED,
        Some(Error::NoCertificatesPresented) => NO_CERTIFICATE,
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            WRONG_NAME
        }
        Some(Error::InvalidCertificate(_) | Error::Other(_)) => UNTRUSTED_CALLER,
        Some(Error::AlertReceived(HandshakeFailure | IllegalParameter | ProtocolVersion)) => {
            OTHER_TLS
        }
        // Some callers hang up without an alert.
        Some(Error::AlertReceived(_)) | None => UNTRUSTED_SERVER,
        Some(_) => OTHER_TLS,
    }
}
