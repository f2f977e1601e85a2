//! From the limiter's decision to Envoy's answer.

use std::sync::Arc;

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Value, json};

use super::current_limit::{current_limit, saturated};
use super::limit_headers::LimitHeaders;
use crate::algorithm::{MILLISECOND, Micros, SECOND};
use crate::descriptor::Entry;
use crate::descriptor::text::escaped;
use crate::limiter::{Applied, Decision, Descriptor, Error, Request, Status};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::rls::RateLimitResponse;
use crate::proto::rls::rate_limit_response::{Code, DescriptorStatus};
use crate::telemetry::series::Ruling;

#[derive(Clone, Debug, Default)]
pub struct AnswerOptions {
    pub limit_headers: Option<LimitHeaders>,
    /// Repeat the request in the dynamic metadata.
    pub echo_request: bool,
}

/// `request` is echoed as it is, so mask its secrets first.
pub fn write(decision: &Decision, request: &Request, options: &AnswerOptions) -> RateLimitResponse {
    let delay = (decision.delay - decision.hold).div_ceil(MILLISECOND);
    let mut request_headers = Vec::new();
    if let Some(headers) = &options.limit_headers {
        request_headers.extend(headers.for_application(decision).map(header));
    }
    if delay > 0 {
        request_headers.push(header(("x-envoy-fault-delay-request", delay)));
    }
    RateLimitResponse {
        overall_code: code(decision.is_refused()),
        statuses: decision.statuses.iter().map(status).collect(),
        dynamic_metadata: metadata(decision, request, options),
        response_headers_to_add: client_headers(decision, options)
            .into_iter()
            .map(header)
            .collect(),
        request_headers_to_add: request_headers,
        raw_body: decision.message().map(|text| text.to_owned().into()).unwrap_or_default(),
    }
}

/// The headers for the client whose request was decided.
#[inline]
pub(crate) fn client_headers<'a>(
    decision: &Decision,
    options: &'a AnswerOptions,
) -> Vec<(&'a str, u64)> {
    let mut headers =
        options.limit_headers.as_ref().map_or_else(Vec::new, |it| it.for_client(decision));
    if let Some(wait) = decision.retry_after {
        headers.push(("retry-after", wait.div_ceil(SECOND).max(1)));
        headers.push(("retry-after-ms", wait.div_ceil(MILLISECOND).max(1)));
    }
    headers
}

/// The error's source says that the limiter has counted it.
pub fn failure(error: Error) -> tonic::Status {
    let mut status = match error {
        Error::NoRules | Error::Store => tonic::Status::unavailable(error.to_string()),
        _ => tonic::Status::invalid_argument(error.to_string()),
    };
    status.set_source(Arc::new(error));
    status
}

fn code(is_over: bool) -> i32 {
    if is_over { Code::OverLimit } else { Code::Ok }.into()
}

fn header((name, value): (&str, u64)) -> HeaderValue {
    HeaderValue { key: name.to_owned(), value: value.to_string() }
}

fn status(status: &Status) -> DescriptorStatus {
    let ok = DescriptorStatus { code: code(false), ..DescriptorStatus::default() };
    match status {
        // A block has no limit to show.
        Status::Limited(Applied { is_hidden: true, is_over: true, own_wait, .. }) => {
            let duration_until_reset = own_wait.map(whole_seconds);
            DescriptorStatus { code: code(true), duration_until_reset, ..ok }
        }
        Status::Unmatched | Status::Limited(Applied { is_hidden: true, .. }) => ok,
        Status::Unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..ok },
        Status::Limited(applied) => DescriptorStatus {
            code: code(applied.is_over),
            current_limit: Some(current_limit(applied)),
            limit_remaining: saturated(applied.remaining),
            duration_until_reset: Some(whole_seconds(applied.reset)),
        },
    }
}

/// Envoy drops fractions of a second, which would send clients back too early.
fn whole_seconds(time: Micros) -> prost_types::Duration {
    prost_types::Duration { seconds: time.div_ceil(SECOND) as i64, nanos: 0 }
}

fn metadata(decision: &Decision, request: &Request, options: &AnswerOptions) -> Option<Struct> {
    let mut metadata = None::<Struct>;
    let mut add = |name: &str, value: Value| {
        metadata.get_or_insert_default().fields.insert(name.to_owned(), protobuf_value(value));
    };
    if let Some(Applied { series, reason: Some(reason), ruling, .. }) = decision.culprit() {
        add("rule", (*series.name.rule).into());
        add("reason", reason.name().into());
        if *ruling == Ruling::Shadow {
            add("shadow", true.into());
        }
    }
    if let Some(own) = &decision.metadata {
        add("metadata", own.clone().into());
    }
    if options.echo_request {
        add("domain", escaped(&request.domain).into());
        add("descriptors", request.descriptors.iter().map(echo).collect());
        if request.cost > 0 {
            add("hitsAddend", request.cost.into());
        }
    }
    metadata
}

/// In envoyproxy/ratelimit's shape.
fn echo(descriptor: &Descriptor) -> Value {
    let entry = |Entry { key, value }: &Entry| format!("{}={}", escaped(key), escaped(value));
    let mut echo = json!({ "entries": descriptor.entries.iter().map(entry).collect::<Value>() });
    if let Some(limit) = descriptor.limit {
        let unit = limit.period.in_units().1.name().to_uppercase();
        echo["limit"] = format!("requests_per_unit:{} unit:{unit}", limit.count).into();
    }
    if let Some(cost) = descriptor.cost {
        echo["hitsAddend"] = cost.into();
    }
    echo
}

fn protobuf_value(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => {
            Kind::ListValue(ListValue { values: items.into_iter().map(protobuf_value).collect() })
        }
        Value::Object(fields) => Kind::StructValue(Struct {
            fields: fields.into_iter().map(|(name, value)| (name, protobuf_value(value))).collect(),
        }),
    };
    kind.into()
}
