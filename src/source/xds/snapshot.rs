//! xDS resources to specs, for the validator that files use.

use prost::Message;
use prost_reflect::ReflectMessage;
use prost_types::Any;
use serde_json::Value;

use crate::proto::ratelimit::config::ratelimit::v3 as wire;
use crate::rules::spec::{LimitSpec, Place, RuleSpec};
use crate::rules::{Compiler, Diagnostics, Options, RuleSet};
use crate::text;

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub fn compile(resources: &[Any], options: Options) -> Result<RuleSet, Diagnostics> {
    let mut compiler = Compiler::new(options);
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
        for top_level in &config.descriptors {
            let spec = rule(top_level, place, &mut compiler);
            compiler.add(domain, spec);
        }
    }
    compiler.finish()
}

fn decode(resource: &Any) -> Result<wire::RateLimitConfig, String> {
    if resource.type_url != TYPE_URL {
        let found = text::escaped(resource.type_url.as_bytes());
        return Err(format!("its type is `{found}`, and not RateLimitConfig"));
    }
    wire::RateLimitConfig::decode(resource.value.as_slice()).map_err(|error| error.to_string())
}

fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn rule<'a>(sent: &'a wire::Rule, place: Place, compiler: &mut Compiler) -> RuleSpec<'a> {
    let metadata = sent.metadata.as_ref().and_then(|metadata| {
        let object = serde_json::to_value(metadata.transcode_to_dynamic())
            .and_then(serde_json::from_value::<serde_json::Map<String, Value>>);
        object.map_err(|error| compiler.error(place, format!("invalid `metadata`: {error}"))).ok()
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
        descriptors: sent.descriptors.iter().map(|nested| rule(nested, place, compiler)).collect(),
        ..RuleSpec::default()
    }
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
