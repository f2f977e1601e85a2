//! `REDIS_URL` and the logins that go with it, read as radix, upstream's Redis client, reads them.
//!
//! No error here quotes a part of the URL or a login, as any may hold a password.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::convert::Value;
use super::environment::{Environment, Variable};

pub(crate) const URL: &str = "REDIS_URL=/var/run/nutcracker/ratelimit.sock";
pub(crate) const TYPE: &str = "REDIS_TYPE=SINGLE";
pub(crate) const SOCKET_TYPE: &str = "REDIS_SOCKET_TYPE=unix";
pub(super) const TLS: &str = "REDIS_TLS";
pub(super) const AUTH: &str = "REDIS_AUTH";
pub(crate) const AUTH_FILE: &str = "REDIS_AUTH_FILE";
pub(crate) const SENTINEL_AUTH: &str = "REDIS_SENTINEL_AUTH";

/// The store logs in only with a password, and Redis takes any from a user who needs none.
const ANY_PASSWORD: &str = "nopass";

pub(super) fn store(_: &[Variable], environment: &Environment) -> Value {
    Ok(Some(Servers::read(environment)?.store_url))
}

pub(crate) fn uses_tls(environment: &Environment) -> Result<bool> {
    Ok(Servers::read(environment)?.uses_tls)
}

pub(crate) fn store_user(_: &[Variable], environment: &Environment) -> Value {
    Ok(store_login(environment)?.user)
}

pub(crate) fn store_password(_: &[Variable], environment: &Environment) -> Value {
    let is_in_file = store_password_file(&[], environment)?.is_some();
    Ok(store_login(environment)?.into_password().filter(|_| !is_in_file))
}

/// A file that also names a user is not one for `--store-password-file`.
pub(crate) fn store_password_file(_: &[Variable], environment: &Environment) -> Value {
    let has_only_password = auth_file(environment)?.is_some_and(|text| !text.contains(':'));
    Ok(environment.get(AUTH_FILE)?.text().filter(|_| has_only_password))
}

pub(crate) fn sentinel_user(_: &[Variable], environment: &Environment) -> Value {
    Ok(sentinel_login(environment)?.user)
}

pub(crate) fn sentinel_password(_: &[Variable], environment: &Environment) -> Value {
    Ok(sentinel_login(environment)?.into_password())
}

fn auth_file(environment: &Environment) -> Value {
    let Some(path) = environment.get(AUTH_FILE)?.text() else { return Ok(None) };
    ensure!(environment.get(AUTH)?.text().is_none(), "set {AUTH} or {AUTH_FILE}, not both");
    let text = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {path}, which {AUTH_FILE} names"))?;
    Ok(Some(text.trim().into()))
}

fn store_login(environment: &Environment) -> Result<Login> {
    let auth = auth_file(environment)?.unwrap_or(environment.get(AUTH)?.value);
    Ok(Login::from_auth(&auth).or(Servers::read(environment)?.store_login))
}

fn sentinel_login(environment: &Environment) -> Result<Login> {
    let auth = environment.get(SENTINEL_AUTH)?.value;
    Ok(Login::from_auth(&auth).or(Servers::read(environment)?.sentinel_login))
}

#[derive(Clone, Default)]
struct Login {
    user: Option<String>,
    password: Option<String>,
}

impl Login {
    fn new(user: &str, password: &str) -> Self {
        let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Self { user: present(user), password: present(password) }
    }

    /// From `PASSWORD` or `USER:PASSWORD`.
    fn from_auth(text: &str) -> Self {
        let (user, password) = text.split_once(':').unwrap_or(("", text));
        Self::new(user, password)
    }

    /// Takes from `other` whichever part is missing.
    fn or(self, other: Self) -> Self {
        Self { user: self.user.or(other.user), password: self.password.or(other.password) }
    }

    fn into_password(self) -> Option<String> {
        self.password.or(self.user.map(|_| ANY_PASSWORD.into()))
    }
}

/// All that `REDIS_URL` says.
#[derive(Default)]
struct Servers {
    /// For `--store`, without a login.
    store_url: String,
    uses_tls: bool,
    store_login: Login,
    sentinel_login: Login,
}

impl Servers {
    fn read(environment: &Environment) -> Result<Self> {
        let (url, kind) = (environment.get(URL)?.value, environment.get(TYPE)?);
        let (url, socket_type) = (url.trim(), environment.get(SOCKET_TYPE)?);
        ensure!(!url.is_empty(), "REDIS_URL is empty; BACKEND_TYPE=memory runs without Redis");
        let asks_for_tls = environment.get(TLS)?.is_true()?;

        let (form, primary, addresses) = match (&*kind.value.to_lowercase(), &*socket_type.value) {
            // A forgotten REDIS_SOCKET_TYPE must not leave each replica counting alone.
            ("single", "unix") if url.starts_with(['/', '@']) || !url.contains(':') => {
                ensure!(!asks_for_tls, "REDIS_TLS needs REDIS_SOCKET_TYPE=tcp");
                // Go writes `@` for the zero byte that starts the name of an abstract socket.
                let path = url.strip_prefix('@').map_or(url.into(), |name| format!("\0{name}"));
                return Ok(Self { store_url: format!("redis+unix://{path}"), ..Self::default() });
            }
            ("single", "unix" | "tcp" | "tcp4" | "tcp6") => ("", None, vec![url]),
            ("single", _) => bail!(socket_type.invalid("tcp or unix")),
            ("cluster", _) => ("+cluster", None, url.split(',').collect()),
            ("sentinel", _) => {
                let (primary, sentinels) = url.split_once(',').context(
                    "for REDIS_TYPE=sentinel, REDIS_URL must read NAME,HOST:PORT,HOST:PORT",
                )?;
                ("+sentinel", Some(primary), sentinels.split(',').collect())
            }
            _ => bail!(kind.invalid("single, sentinel or cluster")),
        };
        let addresses = addresses.into_iter().map(str::trim).filter(|text| !text.is_empty());
        let servers: Vec<_> =
            addresses.map(Server::parse).collect::<Result<_>>().context("invalid REDIS_URL")?;

        let uses_tls = asks_for_tls || servers.iter().any(|server| server.uses_tls);
        let scheme = if uses_tls { "rediss" } else { "redis" };
        let hosts: Vec<_> = servers.iter().map(|server| server.host.as_str()).collect();
        let mut store_url = format!("{scheme}{form}://{}", hosts.join(","));
        if let Some(primary) = primary {
            store_url += &format!("/{}", utf8_percent_encode(primary, NON_ALPHANUMERIC));
        }
        if let Some(database) = servers.iter().find_map(|server| server.database) {
            store_url += &format!("/{database}");
        }
        let login =
            servers.into_iter().map(|server| server.login).fold(Login::default(), Login::or);
        Ok(match primary {
            Some(_) => Self { store_url, uses_tls, sentinel_login: login, ..Self::default() },
            None => Self { store_url, uses_tls, store_login: login, ..Self::default() },
        })
    }
}

/// One address: `HOST:PORT`, or `redis://USER:PASSWORD@HOST:PORT/DB?username=&password=&db=`.
struct Server {
    host: String,
    uses_tls: bool,
    login: Login,
    database: Option<u16>,
}

impl Server {
    /// `url::Url` would refuse a port without a host, which to Go means this machine.
    fn parse(address: &str) -> Result<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("redis", address));
        ensure!(matches!(scheme, "redis" | "rediss"), "expected HOST:PORT, redis:// or rediss://");
        let (rest, _fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));

        let option = |wanted: &str| {
            let mut options = url::form_urlencoded::parse(query.as_bytes());
            options.find(|(name, _)| name == wanted).map(|(_, value)| value).unwrap_or_default()
        };
        let decode =
            |text| percent_decode_str(text).decode_utf8().context("a %-escape is not UTF-8");
        let database = if path.is_empty() { option("db") } else { path.into() };
        let database = (!database.is_empty()).then(|| database.parse()).transpose();
        Ok(Self {
            host: if host.starts_with(':') { format!("localhost{host}") } else { host.into() },
            uses_tls: scheme == "rediss",
            login: Login::new(&decode(user)?, &decode(password)?)
                .or(Login::new(&option("username"), &option("password"))),
            database: database.ok().context("the database is not a number")?,
        })
    }
}
