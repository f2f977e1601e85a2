//! From a mapping's variables, in the table's order, to its flag's value.

use std::net::{Ipv6Addr, UdpSocket};

use anyhow::{Context, anyhow};
use serde_json::json;

use super::environment::{Environment, Variable};
use crate::net::Address;
use crate::rules::durations::MAX_DURATION;
use crate::telemetry::traces::TRACES_PATH;

pub(crate) const TRACING_PROTOCOL: &str = "TRACING_EXPORTER_PROTOCOL=http";

/// `None` leaves the flag out.
pub(super) type Value = anyhow::Result<Option<String>>;

/// The first that is not empty.
pub(super) fn text(from: &[Variable], _: &Environment) -> Value {
    Ok(from.iter().find_map(Variable::text))
}

pub(crate) fn verbatim(from: &[Variable], _: &Environment) -> Value {
    Ok(Some(from[0].value.clone()))
}

/// Leaving the flag out would serve plain text.
pub(super) fn required(from: &[Variable], _: &Environment) -> Value {
    from[0].text().map(Some).with_context(|| format!("{} must be set to use TLS", from[0].name))
}

pub(crate) fn switch(from: &[Variable], _: &Environment) -> Value {
    Ok(from[0].is_true()?.then(|| "true".into()))
}

pub(super) fn duration(from: &[Variable], _: &Environment) -> Value {
    Ok(Some(humantime::format_duration(from[0].duration()?).to_string()))
}

pub(crate) fn duration_or_default(from: &[Variable], environment: &Environment) -> Value {
    if from[0].duration()?.is_zero() { Ok(None) } else { duration(from, environment) }
}

/// gRPC for Go takes 0 to mean never.
pub(crate) fn duration_or_never(from: &[Variable], environment: &Environment) -> Value {
    let never = || Some(format!("{}s", MAX_DURATION.as_secs()));
    Ok(duration_or_default(from, environment)?.or_else(never))
}

pub(crate) fn clamped_ratio(from: &[Variable], _: &Environment) -> Value {
    let ratio: f64 = from[0].value.parse().map_err(|_| from[0].invalid("a number"))?;
    Ok(Some(ratio.clamp(0.0, 1.0).to_string()))
}

fn joined(host: &str, port: u16) -> String {
    Address::Tcp { host: host.trim_matches(['[', ']']).into(), port }.to_string()
}

/// To Go, each way of writing "any address" means both families, or IPv4 where there is no IPv6.
fn listening(host: &str, port: u16) -> String {
    match host {
        "" | "0.0.0.0" | "::" | "[::]" => {
            let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
            joined(if has_ipv6 { "::" } else { "0.0.0.0" }, port)
        }
        host => joined(host, port),
    }
}

pub(crate) fn listen_address(from: &[Variable], _: &Environment) -> Value {
    Ok(Some(listening(&from[0].value, from[1].port()?)))
}

pub(crate) fn socket_or_address(from: &[Variable], environment: &Environment) -> Value {
    match from[0].text() {
        Some(path) => Ok(Some(format!("unix:{path}"))),
        None => listen_address(&from[1..], environment),
    }
}

pub(crate) fn prometheus_address(from: &[Variable], _: &Environment) -> Value {
    let address = from[0].text().unwrap_or_else(|| ":9090".into());
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or_else(|| from[0].invalid("HOST:PORT or :PORT"))?;
    Ok(Some(listening(host, port)))
}

pub(crate) fn server_address(from: &[Variable], _: &Environment) -> Value {
    let host = from[0].text().unwrap_or_else(|| "localhost".into());
    Ok(Some(joined(&host, from[1].port()?)))
}

/// gRPC for Go lets a target name its resolver.
pub(crate) fn grpc_target(from: &[Variable], _: &Environment) -> Value {
    let target = &from[0].value;
    let bare = ["dns:///", "passthrough:///"].iter().find_map(|scheme| target.strip_prefix(scheme));
    Ok(Some(bare.unwrap_or(target).into()))
}

pub(crate) fn log_level(from: &[Variable], _: &Environment) -> Value {
    let level = from[0].value.to_lowercase();
    Ok(Some(match level.as_str() {
        "panic" | "fatal" | "error" => "error".into(),
        "warn" | "warning" => "warn".into(),
        "info" | "debug" | "trace" => level,
        _ => return Err(from[0].invalid("error, warn, info or debug")),
    }))
}

pub(super) fn log_format(from: &[Variable], _: &Environment) -> Value {
    Ok(from[0].value.eq_ignore_ascii_case("json").then(|| "json".into()))
}

pub(crate) fn health_needs(from: &[Variable], _: &Environment) -> Value {
    let needs = [
        from[0].is_true()?.then_some("rules"),
        (from[1].is_true()? || !from[3].duration()?.is_zero()).then_some("store"),
        // Unless forced to, upstream does not listen until its first rules have come.
        (!from[2].is_true()?).then_some("first-load"),
    ];
    let needs: Vec<_> = needs.into_iter().flatten().collect();
    Ok((!needs.is_empty()).then(|| needs.join(",")))
}

/// As in Go, a part that starts with a slash does not replace those before it.
pub(super) fn folder(from: &[Variable], _: &Environment) -> Value {
    // `--rules` would split it in two, find nothing, and admit every call.
    if let Some(part) = from.iter().find(|part| part.value.contains(',')) {
        return Err(part.invalid("a path without commas"));
    }
    Ok(Some(from.iter().filter_map(Variable::text).collect::<Vec<_>>().join("/")))
}

pub(crate) fn statsd_protocol(from: &[Variable], _: &Environment) -> Value {
    let protocol = match from[1].value.trim_end_matches(['4', '6']) {
        _ if from[0].is_true()? => "dogstatsd",
        "" => "tcp",
        protocol => protocol,
    };
    Ok(Some(protocol.into()))
}

/// Each mogrifier is a pattern, a name and tags, in variables that are named after it.
pub(crate) fn mogrifiers(from: &[Variable], environment: &Environment) -> Value {
    let Some(keys) = from[0].text() else { return Ok(None) };
    let mapping = |key: &str| {
        let part =
            |part| environment.get(&format!("DOG_STATSD_MOGRIFIER_{key}_{part}").to_uppercase());
        let needed =
            |part: Variable| part.text().ok_or_else(|| anyhow!("{} is not set", part.name));
        let tags = part("TAGS")?;
        let labels =
            tags.value.split(',').filter(|tag| !tag.is_empty()).map(|tag| tag.split_once(':'));
        let labels: Option<serde_json::Value> = labels.collect();
        anyhow::Ok(json!({
            "match": needed(part("PATTERN")?)?,
            "match_type": "regex",
            "name": needed(part("NAME")?)?,
            "labels": labels.ok_or_else(|| tags.invalid("NAME:VALUE,NAME:VALUE"))?,
        }))
    };
    let mappings: Vec<_> = keys.split(',').map(mapping).collect::<Result<_, _>>()?;
    Ok(Some(json!({ "mappings": mappings }).to_string()))
}

pub(super) fn collector(from: &[Variable], environment: &Environment) -> Value {
    let is_grpc = environment.get(TRACING_PROTOCOL)?.value.eq_ignore_ascii_case("grpc");
    let (port, path) = if is_grpc { (4317, "") } else { (4318, TRACES_PATH) };
    let base = from[1].text().map(|base| format!("{}{path}", base.trim_end_matches('/')));
    let url = from[0].text().or(base).unwrap_or_else(|| format!("localhost:{port}"));
    let insecure = from[2..].iter().find_map(Variable::text);
    let is_plain = insecure.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let scheme = if is_plain { "http" } else { "https" };
    Ok(Some(if url.contains("://") { url } else { format!("{scheme}://{url}") }))
}
