//! Calls a server's admin API, for `tollbar explain` and `tollbar lift`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::descriptor::text::escaped;
use crate::net::Endpoint;
use crate::net::dial;
use crate::settings::Secret;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 16 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct AdminClient {
    /// The server's admin listener: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TOLLBAR_ADMIN", default_value = "127.0.0.1:6070")]
    admin: String,
    /// The server's admin token
    #[arg(long, value_name = "TOKEN", env = "TOLLBAR_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<Secret>,
    /// Read the admin token from this file instead
    #[arg(long, value_name = "PATH", env = "TOLLBAR_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
}

impl AdminClient {
    pub fn get<Answer: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Answer> {
        self.call(Method::GET, path, String::new())
    }

    pub fn post<Answer: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
    ) -> anyhow::Result<Answer> {
        self.call(Method::POST, path, body.to_string())
    }

    fn call<Answer: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> anyhow::Result<Answer> {
        let (admin, endpoint) = (&self.admin, self.endpoint()?);
        let host = match &endpoint {
            Endpoint::Tcp(address) => address.to_string(),
            Endpoint::Unix(_) => "localhost".into(),
        };
        let mut head = (Request::builder().method(method).uri(path))
            .header(HOST, host)
            .header(CONTENT_TYPE, "application/json");
        if let Some(authorization) = self.authorization()? {
            head = head.header(AUTHORIZATION, authorization);
        }
        let request = head.body(body.into())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let reply = runtime
            .block_on(async {
                tokio::time::timeout(REPLY_TIMEOUT, exchange(endpoint, request)).await
            })
            .map_err(|_| anyhow!("{admin} did not answer in time"))?
            .with_context(|| format!("cannot reach the admin listener at {admin}"))?;

        let status = reply.status();
        if let (true, Ok(answer)) = (status.is_success(), serde_json::from_slice(reply.body())) {
            return Ok(answer);
        }
        let failure: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match failure["error"].as_str().map(|cause| escaped(cause.as_bytes())) {
            Some(cause) if status == StatusCode::UNAUTHORIZED => {
                bail!("{cause}: set --admin-token or --admin-token-file")
            }
            Some(cause) => bail!(cause),
            None => bail!("{admin} answered {status}, and not as tollbar's admin listener does"),
        }
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        // People paste the page's address.
        let address = self.admin.trim_start_matches("http://").trim_end_matches('/');
        let mut endpoint =
            address.parse().map_err(|cause| anyhow!("--admin {}: {cause}", self.admin))?;
        // Beside the server, TOLLBAR_ADMIN holds the address that it binds.
        if let Endpoint::Tcp(address) = &mut endpoint
            && address.ip().is_unspecified()
        {
            address.set_ip(match address.is_ipv4() {
                true => Ipv4Addr::LOCALHOST.into(),
                false => Ipv6Addr::LOCALHOST.into(),
            });
        }
        Ok(endpoint)
    }

    fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let token = Secret::resolve(self.admin_token.as_ref(), self.admin_token_file.as_deref())?;
        let header = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        header.transpose().map_err(|_| anyhow!("the admin token holds a control character"))
    }
}

async fn exchange(
    endpoint: Endpoint,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<Response<Bytes>> {
    let stream = dial::connect(&(&endpoint).into()).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|cause| anyhow!(cause))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
