//! Authorities and certificates that last for one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tollbar::net::tls::{Identity, ServerFiles};

use super::stdout_of;

#[rustfmt::skip]
const NEW_KEY: [&str; 11] = [
    "req", "-new", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
    "-keyout", "tls.key", "-subj", "/CN=localhost",
];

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
        Mounted::of(&certificate.unwrap().pem(), key_pem, &self.0.pem())
    }
}

impl Mounted {
    /// A certificate that is its own authority, from `openssl req -x509` with more `options`.
    pub fn self_signed(options: &[&str]) -> Self {
        Self::by_openssl(&[&[&NEW_KEY[..], &["-x509", "-out", "tls.crt"], options].concat()])
    }

    /// The same in X.509 version 1, as `openssl x509 -req` makes it when given no extension.
    pub fn version_1() -> Self {
        Self::by_openssl(&[
            &[&NEW_KEY[..], &["-out", "request"]].concat(),
            &["x509", "-req", "-in", "request", "-signkey", "tls.key", "-out", "tls.crt"],
        ])
    }

    fn by_openssl(commands: &[&[&str]]) -> Self {
        let mounted = Self(TempDir::new().unwrap());
        for args in commands {
            stdout_of(Command::new("openssl").current_dir(mounted.0.path()).args(*args));
        }
        fs::copy(mounted.certificate(), mounted.ca()).unwrap();
        mounted
    }

    /// Like [`self_signed`](Self::self_signed), but no longer valid.
    pub fn expired(name: &str) -> Self {
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        Self::of(&certificate, &key.serialize_pem(), &certificate)
    }

    fn of(certificate: &str, key: &str, ca: &str) -> Self {
        let mounted = Self(TempDir::new().unwrap());
        fs::write(mounted.certificate(), certificate).unwrap();
        fs::write(mounted.key(), key).unwrap();
        fs::write(mounted.ca(), ca).unwrap();
        mounted
    }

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
