//! xDS resources to specs, for the validator that files use.

use prost::Message;
use prost_types::value::Kind;
use prost_types::{Any, Struct};
use serde_json::{Map, Number, Value};

use super::count;
use crate::descriptor::text;
use crate::proto::ratelimit::config::ratelimit::v3 as wire;
use crate::rules::spec::{LimitSpec, Place, RuleSpec};
use crate::rules::{Census, Compiler, Diagnostics, MAX_RULES, Options, Parent, RuleSet};

pub(crate) const TYPE_URL: &str =
    "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
/// Enough for each rule to come in its own.
pub(crate) const MAX_RESOURCES: usize = MAX_RULES;

pub fn compile(resources: &[Any], options: Options) -> Result<RuleSet, Diagnostics> {
    let mut compiler = Compiler::new(options);
    if let Err(message) = check_sizes(resources) {
        let whole = compiler.source("xDS snapshot");
        compiler.error(whole, message);
        return compiler.finish();
    }
    for (position, resource) in resources.iter().enumerate() {
        let decoded = decode(resource);
        let place = compiler.source(&match &decoded {
            Ok(config) if !config.name.is_empty() => format!("xDS resource {}", config.name),
            _ => format!("xDS resource #{}", position + 1),
        });
        let Ok(config) = decoded.map_err(|message| compiler.error(place, message)) else {
            continue;
        };
        let domain = compiler.domain(place.holds(&config.domain));
        add(config.descriptors, domain, place, &mut compiler);
    }
    compiler.finish()
}

fn check_sizes(resources: &[Any]) -> Result<(), String> {
    if resources.len() > MAX_RESOURCES {
        return Err(format!("there may be at most {MAX_RESOURCES} resources"));
    }
    let mut census = Census::default();
    for resource in resources.iter().filter(|resource| resource.type_url == TYPE_URL) {
        count::resource(&resource.value, &mut census);
    }
    census.check()
}

/// Takes the rules, so that they are freed one at a time.
fn add(rules: Vec<wire::Rule>, parent: Parent, place: Place, compiler: &mut Compiler) {
    for sent in rules {
        let spec = rule(&sent, place, compiler);
        if let Some(parent) = compiler.add(parent, spec) {
            add(sent.descriptors, parent, place, compiler);
        }
    }
}

fn decode(resource: &Any) -> Result<wire::RateLimitConfig, String> {
    if resource.type_url != TYPE_URL {
        let found = text::escaped(resource.type_url.as_bytes());
        return Err(format!("its type is `{found}`, and not RateLimitConfig"));
    }
    Message::decode(&*resource.value).map_err(|error| error.to_string())
}

fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn rule<'a>(sent: &'a wire::Rule, place: Place, compiler: &mut Compiler) -> RuleSpec<'a> {
    let metadata = sent.metadata.as_ref().and_then(|metadata| {
        let object = json_object(metadata);
        if object.is_none() {
            compiler.error(place, "invalid `metadata`: a number is not finite");
        }
        object
    });
    RuleSpec {
        place,
        key: &sent.key,
        value: present(&sent.value).map(|value| place.holds(value)),
        limits: sent.rate_limit.iter().map(|sent| limit(sent, place)).collect(),
        shadow_mode: sent.shadow_mode,
        quota_mode: sent.quota_mode,
        detailed_metric: sent.detailed_metric,
        metadata,
        ..RuleSpec::default()
    }
}

/// None if a number is not finite. Going through reflection would build a map for each value.
fn json_object(sent: &Struct) -> Option<Map<String, Value>> {
    sent.fields.iter().map(|(name, value)| Some((name.clone(), json(value)?))).collect()
}

fn json(sent: &prost_types::Value) -> Option<Value> {
    Some(match &sent.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => (*flag).into(),
        Some(Kind::NumberValue(number)) => Number::from_f64(*number)?.into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::ListValue(list)) => list.values.iter().map(json).collect::<Option<_>>()?,
        Some(Kind::StructValue(object)) => json_object(object)?.into(),
    })
}

fn limit(sent: &wire::Limit, place: Place) -> LimitSpec<'_> {
    // Protobuf cannot tell an absent unit from UNKNOWN.
    let has_unit = !sent.unlimited || sent.unit() != wire::limit::Unit::Unknown;
    LimitSpec {
        place,
        name: present(&sent.name),
        replaces: sent.replaces.iter().map(|replaced| place.holds(&*replaced.name)).collect(),
        unlimited: sent.unlimited,
        unit: has_unit.then(|| place.holds(sent.unit().as_str_name())),
        requests_per_unit: Some(place.holds(sent.requests_per_unit.into())),
        ..LimitSpec::default()
    }
}
