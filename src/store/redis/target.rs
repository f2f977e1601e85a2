//! Which servers to use and how to log in, from a `--store` URL.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;

use crate::net::Address;
use crate::net::tls::ClientFiles;

const FORMS: &str = "expected memory, redis://HOST:PORT, rediss://HOST:PORT, redis+unix:///PATH, \
    redis+sentinel://HOST:PORT,HOST:PORT/NAME or redis+cluster://HOST:PORT,HOST:PORT";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Servers {
    Single(Address),
    Sentinel { sentinels: Vec<Address>, primary: String },
    Cluster(Vec<Address>),
}

/// Reads a password that may change while the process runs.
pub(crate) type ReadPassword = Arc<dyn Fn() -> anyhow::Result<Option<String>> + Send + Sync>;

/// Not `Debug`, so that it cannot reach a log.
#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    /// Called for each connection, and used in place of `password`.
    pub read_password: Option<ReadPassword>,
}

impl Login {
    pub(crate) fn current_password(&self) -> anyhow::Result<Option<String>> {
        self.read_password.as_ref().map_or_else(|| Ok(self.password.clone()), |read| read())
    }
}

#[derive(Clone)]
pub struct Target {
    pub servers: Servers,
    pub database: i64,
    pub login: Login,
    pub sentinel_login: Login,
    /// The files are read for each connection, so rotated certificates need no restart.
    pub tls: Option<ClientFiles>,
    /// Goes before every key.
    pub prefix: String,
}

impl Target {
    /// Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").context(FORMS)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, form) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (tls, form) = match transport {
            "redis" | "valkey" => (None, form),
            "rediss" | "valkeys" => (Some(ClientFiles::default()), form),
            "unix" => (None, "unix"),
            _ => bail!(FORMS),
        };
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) if !(form == "unix" && login.starts_with('/')) => {
                (parse_login(login)?, rest)
            }
            _ => (Login::default(), rest),
        };
        ensure!(
            !rest.contains(['?', '#']),
            "options after ? or # are not supported; use the --store-* flags"
        );
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let addresses = |port| {
            hosts.split(',').map(|host| Address::tcp(host, Some(port))).collect::<Result<_, _>>()
        };
        let (servers, database) = match form {
            "unix" if tls.is_none() && !rest.is_empty() => {
                (Servers::Single(Address::Unix(rest.into())), "")
            }
            "" if hosts.contains(',') => {
                bail!("several hosts need redis+cluster:// or redis+sentinel://")
            }
            "" => (Servers::Single(Address::tcp(hosts, Some(6379))?), path),
            "sentinel" => {
                let (primary, database) = path.split_once('/').unwrap_or((path, ""));
                ensure!(
                    !primary.is_empty(),
                    "the primary's name is missing after the Sentinels' addresses"
                );
                (
                    Servers::Sentinel { sentinels: addresses(26379)?, primary: decode(primary)? },
                    database,
                )
            }
            "cluster" if matches!(path, "" | "0") => (Servers::Cluster(addresses(6379)?), ""),
            "cluster" => bail!("a Cluster has only database 0"),
            _ => bail!(FORMS),
        };
        let database = match database {
            "" => 0,
            number => number
                .parse::<u16>()
                .ok()
                .context("the database after the address is not a number")?,
        };
        let (sentinel_login, prefix) = Default::default();
        Ok(Self { servers, database: database.into(), login, sentinel_login, tls, prefix })
    }
}

fn parse_login(text: &str) -> anyhow::Result<Login> {
    let (user, password) = text.split_once(':').unwrap_or((text, ""));
    let present = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
    ensure!(
        text.contains(':') || text.is_empty(),
        "write the login as USER:PASSWORD@ or :PASSWORD@"
    );
    Ok(Login { user: present(user)?, password: present(password)?, read_password: None })
}

fn decode(text: &str) -> anyhow::Result<String> {
    Ok(percent_decode_str(text).decode_utf8().context("a %-escape is not UTF-8")?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(host: &str, port: u16) -> Address {
        Address::Tcp { host: host.into(), port }
    }

    #[test]
    fn every_form_is_read() {
        let single = Target::parse("rediss://ann:p%40ss/w@rd@[::1]:7000/3").unwrap();
        assert_eq!((single.servers, single.database), (Servers::Single(tcp("::1", 7000)), 3));
        assert_eq!(single.login.user.as_deref(), Some("ann"));
        assert_eq!(single.login.password.as_deref(), Some("p@ss/w@rd"));
        assert!(single.tls.is_some());

        let servers = |url| Target::parse(url).unwrap().servers;
        assert_eq!(servers("redis://cache"), Servers::Single(tcp("cache", 6379)));
        assert_eq!(
            servers("redis+unix:///run/a@b.sock"),
            Servers::Single(Address::Unix("/run/a@b.sock".into()))
        );
        assert_eq!(servers("redis+unix://\0name"), Servers::Single(Address::Unix("\0name".into())));
        assert_eq!(
            servers("redis+cluster://a:1, b/0"),
            Servers::Cluster(vec![tcp("a", 1), tcp("b", 6379)])
        );
        assert_eq!(
            servers("redis+sentinel://:pw@a,b:2/main"),
            Servers::Sentinel {
                sentinels: vec![tcp("a", 26379), tcp("b", 2)],
                primary: "main".into()
            }
        );
    }

    #[test]
    fn errors_name_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("cache:6379", "expected memory, redis://"),
            ("http://:hunter2@cache", "expected memory, redis://"),
            ("redis://ann:hunter2", "port"),
            ("redis://hunter2@cache", "USER:PASSWORD"),
            ("redis://:hunter2@", "host is missing"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://cache?password=hunter2", "not supported"),
            ("redis+sentinel://:hunter2@a", "name is missing"),
            ("redis+cluster://a/2", "database 0"),
        ] {
            let message = format!("{:#}", Target::parse(url).err().unwrap());
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
