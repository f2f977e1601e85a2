//! Authorities and certificates that last for one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tollbar::net::tls::{Identity, ServerFiles};

use super::stdout_of;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A folder with `tls.crt`, `tls.key` and `ca.crt`, as Kubernetes mounts a TLS secret.
pub struct Mounted(TempDir);

impl Authority {
    pub fn named(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self, name: &str) -> Mounted {
        let key = KeyPair::generate().unwrap();
        self.mount(name, &key, &key.serialize_pem())
    }

    /// With an RSA key in PKCS#1, as Envoy Gateway makes them. It needs `openssl`.
    pub fn issue_pkcs1(&self, name: &str) -> Mounted {
        let file = tempfile::NamedTempFile::new().unwrap();
        let pkcs8 = stdout_of(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]));
        fs::write(&file, &pkcs8).unwrap();
        let pkcs1 = stdout_of(
            Command::new("openssl").args(["rsa", "-traditional", "-in"]).arg(file.path()),
        );
        assert!(pkcs1.starts_with("-----BEGIN RSA "), "openssl wrote another format");
        self.mount(name, &KeyPair::from_pem(&pkcs8).unwrap(), &pkcs1)
    }

    fn mount(&self, name: &str, key: &KeyPair, key_pem: &str) -> Mounted {
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(key, &self.0);
        let mounted = Mounted(TempDir::new().unwrap());
        fs::write(mounted.certificate(), certificate.unwrap().pem()).unwrap();
        fs::write(mounted.key(), key_pem).unwrap();
        fs::write(mounted.ca(), self.0.pem()).unwrap();
        mounted
    }
}

impl Mounted {
    pub fn certificate(&self) -> PathBuf {
        self.0.path().join("tls.crt")
    }

    pub fn key(&self) -> PathBuf {
        self.0.path().join("tls.key")
    }

    pub fn ca(&self) -> PathBuf {
        self.0.path().join("ca.crt")
    }

    pub fn identity(&self) -> Identity {
        Identity { certificate: self.certificate(), key: self.key() }
    }

    pub fn copy_to(&self, folder: &Path) {
        for file in [self.certificate(), self.key(), self.ca()] {
            fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
        }
    }

    pub fn replace_with(&self, newer: &Self) {
        newer.copy_to(self.0.path());
    }

    /// For a server that takes any client.
    pub fn server(&self) -> rustls::ServerConfig {
        self.server_trusting(None)
    }

    /// For a server that demands a client certificate from the same authority.
    pub fn mutual_server(&self) -> rustls::ServerConfig {
        self.server_trusting(Some(self.ca()))
    }

    fn server_trusting(&self, client_ca: Option<PathBuf>) -> rustls::ServerConfig {
        ServerFiles { identity: self.identity(), client_ca, client_name: None }.load().unwrap()
    }
}
