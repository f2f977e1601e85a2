//! Calls to the admin API, and what their failures mean.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::batches::BadItem;
use crate::cli::output;
use crate::descriptor::text::escaped;
use crate::net::{Endpoint, dial};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 64 << 20;
/// After this the server, or a proxy, may have closed the connection.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// Any number of calls, over one connection.
pub(crate) struct Session {
    /// The address as it was given, for messages.
    admin: String,
    endpoint: Endpoint,
    authorization: Option<HeaderValue>,
    /// With when it was last used.
    connection: Option<(SendRequest<Full<Bytes>>, Instant)>,
    runtime: Runtime,
    has_warned: bool,
}

/// Any reply may say why it is not the whole truth.
#[derive(Deserialize)]
struct Warned {
    warning: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the outcome is unknown: {0}, so the change may still take effect; repeating it is safe")]
pub(crate) struct OutcomeUnknown(String);

impl Session {
    pub(super) fn new(
        admin: String,
        endpoint: Endpoint,
        authorization: Option<HeaderValue>,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { admin, endpoint, authorization, connection: None, runtime, has_warned: false })
    }

    pub(crate) fn get<Answer: DeserializeOwned>(&mut self, path: &str) -> anyhow::Result<Answer> {
        self.call(Method::GET, path, Vec::new(), false)
    }

    /// For a call that changes nothing.
    pub(crate) fn post<Answer: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Answer> {
        self.call(Method::POST, path, serde_json::to_vec(body)?, false)
    }

    /// It fails with [`OutcomeUnknown`] if the change was sent and not confirmed.
    pub(crate) fn change<Answer: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Answer> {
        self.call(Method::POST, path, serde_json::to_vec(body)?, true)
    }

    fn call<Answer: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        is_change: bool,
    ) -> anyhow::Result<Answer> {
        let (request, mut sender) = (self.request(method, path, body)?, self.connect()?);
        let admin = &self.admin;
        let unconfirmed = |cause: String| match is_change {
            true => anyhow!(OutcomeUnknown(cause)),
            false => anyhow!(cause),
        };
        let reply = (self.runtime)
            .block_on(async { timeout(REPLY_TIMEOUT, exchange(&mut sender, request)).await })
            .map_err(|_| unconfirmed(format!("{admin} did not answer in time")))?
            .map_err(|error| unconfirmed(format!("the connection to {admin} failed ({error})")))?;
        self.connection = Some((sender, Instant::now()));

        let status = reply.status();
        if let (true, Ok(answer)) = (status.is_success(), serde_json::from_slice(reply.body())) {
            if let Ok(Warned { warning }) = serde_json::from_slice(reply.body())
                && !std::mem::replace(&mut self.has_warned, true)
            {
                output::complain(format_args!("warning: {}", escaped(warning.as_bytes())));
            }
            return Ok(answer);
        }
        let failure: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let Some(cause) = failure["error"].as_str().map(|cause| escaped(cause.as_bytes())) else {
            let cause =
                format!("{admin} answered {status}, and not as tollbar's admin listener does");
            // A proxy answers in this way when it loses the server.
            return Err(if status.is_server_error() { unconfirmed(cause) } else { anyhow!(cause) });
        };
        match (status, failure["index"].as_u64()) {
            (StatusCode::UNAUTHORIZED, _) => {
                bail!("{cause}: set --admin-token or --admin-token-file")
            }
            (StatusCode::GATEWAY_TIMEOUT, _) => {
                Err(unconfirmed("the store did not confirm it".into()))
            }
            (_, Some(index)) => bail!(BadItem { index: index as usize, cause }),
            (_, None) => bail!(cause),
        }
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> http::Result<Request<Full<Bytes>>> {
        let host = match &self.endpoint {
            Endpoint::Tcp(address) => address.to_string(),
            Endpoint::Unix(_) => "localhost".into(),
        };
        let mut head = (Request::builder().method(method).uri(path))
            .header(HOST, host)
            .header(CONTENT_TYPE, "application/json");
        if let Some(authorization) = &self.authorization {
            head = head.header(AUTHORIZATION, authorization);
        }
        head.body(body.into())
    }

    fn connect(&mut self) -> anyhow::Result<SendRequest<Full<Bytes>>> {
        let recent = self.connection.take().filter(|(_, used)| used.elapsed() < MAX_IDLE);
        let connect = async {
            if let Some((mut sender, _)) = recent
                && sender.ready().await.is_ok()
            {
                return anyhow::Ok(sender);
            }
            let stream = dial::connect(&(&self.endpoint).into()).await?;
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Ok(sender)
        };
        (self.runtime.block_on(async { timeout(REPLY_TIMEOUT, connect).await? }))
            .with_context(|| format!("cannot reach the admin listener at {}", self.admin))
    }
}

async fn exchange(
    sender: &mut SendRequest<Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<Response<Bytes>> {
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|cause| anyhow!(cause))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
