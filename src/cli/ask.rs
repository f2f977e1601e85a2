//! `tollbar ask`: one call to a running server.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rustls::pki_types::ServerName;
use tokio_util::either::Either;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;

use super::output;
use crate::algorithm::SECOND;
use crate::descriptor::pairs::Pairs;
use crate::descriptor::text::masked_entries;
use crate::limiter::LeaseCall;
use crate::net::tls::{self, Identity};
use crate::net::{Address, dial};
use crate::proto::descriptor::RateLimitDescriptor;
use crate::proto::descriptor::rate_limit_descriptor::Entry;
use crate::proto::rls::rate_limit_response::rate_limit::Unit;
use crate::proto::rls::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::rls::rate_limit_service_client::RateLimitServiceClient;
use crate::proto::rls::{RateLimitRequest, RateLimitResponse};
use crate::rules::durations;

/// Apart from 1, an error, and 2, a bad flag.
const OVER_LIMIT: u8 = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits with 0 for OK, 3 for OVER_LIMIT, and 1 if the call fails.

Examples:
  tollbar ask demo user=u1
  tollbar ask edge remote_address=192.0.2.7 plan=free,path=/search --cost 5
  tollbar ask llm user=u1 --acquire stream-1
  tollbar ask llm user=u1 --release stream-1")]
pub(super) struct Args {
    /// The domain whose rules apply
    domain: String,
    /// key=value[,key=value]; write \, for a comma and \xNN for any byte
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Pairs>,
    /// Each descriptor's own cost; 0 only looks
    #[arg(long, value_name = "N")]
    cost: Option<u64>,
    /// Give the cost back instead of charging it
    #[arg(long)]
    refund: bool,
    /// Take a place under each `concurrent` limit, for the request with this id
    #[arg(long, value_name = "ID", value_parser = request_id)]
    acquire: Option<AsciiMetadataValue>,
    /// Free the places of the request with this id, and charge nothing
    #[arg(long, value_name = "ID", value_parser = request_id, conflicts_with_all = ["acquire", "cost", "refund"])]
    release: Option<AsciiMetadataValue>,
    /// The server's gRPC listener: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TOLLBAR_GRPC", default_value = "127.0.0.1:8081")]
    server: Address,
    /// How long to wait for the answer
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, default_value = "10s")]
    timeout: Duration,
    /// Use TLS, trusting these authorities
    #[arg(long, value_name = "PATH")]
    tls_ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "PATH", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Print the answer as proto3 JSON
    #[arg(long)]
    json: bool,
}

/// HTTP drops the spaces around a header's value, and the server takes an empty one for none.
fn request_id(text: &str) -> Result<AsciiMetadataValue, &'static str> {
    let id = text.trim().parse::<AsciiMetadataValue>().ok().filter(|id| !id.is_empty());
    id.ok_or("an id needs one or more printable ASCII characters")
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(args.timeout, call(&args)).await });
    let answer = answer.map_err(|_| anyhow!("{} did not answer in time", args.server))??;
    if args.json {
        output::print_line(crate::server::http::json::write_response(&answer)?)?;
    } else {
        output::print_line(headline(&answer))?;
        for (descriptor, status) in args.descriptors.iter().zip(&answer.statuses) {
            let entries = masked_entries(&descriptor.0);
            let status = describe(status, args.release.is_some());
            output::print_line(format_args!("  {entries}: {status}"))?;
        }
    }
    Ok(if answer.overall_code() == Code::OverLimit { OVER_LIMIT.into() } else { ExitCode::SUCCESS })
}

async fn call(args: &Args) -> anyhow::Result<RateLimitResponse> {
    let channel = connect(args).await.with_context(|| format!("cannot reach {}", args.server))?;
    let descriptor = |Pairs(entries): &Pairs| RateLimitDescriptor {
        entries: entries.iter().cloned().map(|it| Entry { key: it.key, value: it.value }).collect(),
        limit: None,
        hits_addend: args.cost,
        is_negative_hits: args.refund,
    };
    let descriptors = args.descriptors.iter().map(descriptor).collect();
    let mut request = tonic::Request::new(RateLimitRequest {
        domain: args.domain.clone().into(),
        descriptors,
        hits_addend: 0,
    });
    request.set_timeout(args.timeout);
    for (header, id) in
        [(LeaseCall::ACQUIRE_HEADER, &args.acquire), (LeaseCall::RELEASE_HEADER, &args.release)]
    {
        if let Some(id) = id {
            request.metadata_mut().insert(header, id.clone());
        }
    }
    match RateLimitServiceClient::new(channel).should_rate_limit(request).await {
        Ok(answer) => Ok(answer.into_inner()),
        Err(status) => bail!("the call failed with {:?}: {}", status.code(), status.message()),
    }
}

async fn connect(args: &Args) -> anyhow::Result<Channel> {
    let stream = dial::connect(&args.server).await?;
    let stream = match &args.tls_ca {
        None => Either::Left(stream),
        Some(ca) => {
            let identity = Identity::of(&args.tls_cert, &args.tls_key);
            let name = ServerName::try_from(args.server.host().to_owned())?;
            Either::Right(tls::connector(Some(ca), identity.as_ref())?.connect(name, stream).await?)
        }
    };
    Ok(dial::channel_over(stream, Channel::from_static("http://tollbar")).await?)
}

fn headline(answer: &RateLimitResponse) -> String {
    let mut line = answer.overall_code().as_str_name().to_owned();
    let metadata = |name| match answer.dynamic_metadata.as_ref()?.fields.get(name)?.kind.as_ref()? {
        prost_types::value::Kind::StringValue(text) => Some(text),
        _ => None,
    };
    if let (Some(rule), Some(reason)) = (metadata("rule"), metadata("reason")) {
        let shadow = if answer.overall_code() == Code::Ok { "would be refused " } else { "" };
        line += &format!(" ({shadow}by {rule}: {reason})");
    }
    for header in answer.response_headers_to_add.iter().chain(&answer.request_headers_to_add) {
        match header.key.as_str() {
            "retry-after-ms" => line += &format!(", retry after {} ms", header.value),
            "x-envoy-fault-delay-request" => {
                line += &format!(", after a delay of {} ms", header.value)
            }
            _ => {}
        }
    }
    line
}

fn describe(status: &DescriptorStatus, is_release: bool) -> String {
    let Some(limit) = &status.current_limit else {
        return match status.limit_remaining {
            u32::MAX => "unlimited",
            _ if is_release => "no concurrent limit applies",
            _ => "no limit applies",
        }
        .into();
    };
    let (code, left, count) =
        (status.code().as_str_name(), status.limit_remaining, limit.requests_per_unit);
    // Only a limit on requests in flight has no period.
    if limit.unit() == Unit::Unknown {
        return format!("{code}, {left} left of {count} in flight");
    }
    let unit = limit.unit().as_str_name().to_lowercase();
    let period =
        limit.unit_multiplier.map_or(unit.clone(), |multiple| format!("{multiple} {unit}s"));
    let seconds = status.duration_until_reset.map_or(0, |reset| reset.seconds.unsigned_abs());
    let reset = durations::in_words(seconds.saturating_mul(SECOND));
    format!("{code}, {left} left of {count} per {period}, resets in {reset}")
}
