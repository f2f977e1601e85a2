//! The JSON Schema of rule files, for editors.

use serde_json::{Value, json};

use crate::algorithm::{Algorithm, MAX_BLOCK_STEPS, MAX_COUNT};
use crate::rules::concurrent::fields_of_a_rate;
use crate::rules::policy::MAX_MESSAGE_BYTES;
use crate::rules::spec::LimitSpec;
use crate::rules::{MAX_CONCURRENT, OnStoreFailure, Pacing};

/// Editors get the usual spellings. The loader also takes other letter cases and YAML 1.1 forms.
pub(crate) fn schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tollbar rules",
        "type": "object",
        "required": ["domain"],
        "additionalProperties": false,
        "patternProperties": { "^x-": { "description": "Ignored: a home for anchors." } },
        "properties": {
            "domain": text("The domain that Envoy's rate limit filter sends."),
            "descriptors": rules("Rules for a descriptor's first entry."),
        },
        "definitions": { "rule": rule(), "limit": limit() },
    })
}

fn text(description: &str) -> Value {
    json!({ "description": description, "type": ["string", "number", "boolean"] })
}

fn flag(description: &str) -> Value {
    json!({ "description": description, "type": "boolean" })
}

fn number(description: &str, least: u64, most: u64) -> Value {
    json!({ "description": description, "type": "integer", "minimum": least, "maximum": most })
}

fn choice(description: &str, names: &[&str]) -> Value {
    json!({ "description": description, "enum": names })
}

fn duration(description: &str) -> Value {
    json!({ "description": description, "type": "string", "examples": ["30s", "10m", "1h", "1d"] })
}

fn requires(field: &str) -> Value {
    json!({ "required": [field] })
}

fn rules(description: &str) -> Value {
    let items = json!({ "$ref": "#/definitions/rule" });
    json!({ "description": description, "type": ["array", "null"], "items": items })
}

fn one_or_many(description: &str, item: &Value) -> Value {
    let list = json!({ "type": "array", "minItems": 1, "items": item });
    json!({ "description": description, "anyOf": [item, list] })
}

fn rule() -> Value {
    json!({
        "type": "object",
        "required": ["key"],
        "additionalProperties": false,
        "properties": {
            "key": text("The entry's key. Alone, it matches any value."),
            "value": {
                "description": "An exact value, or a pattern in which * matches any text.",
                "type": ["string", "number", "boolean", "null"],
            },
            "regex": text("A regular expression, searched for anywhere in the value."),
            "cidr": one_or_many("Subnets that hold the value.", &json!({ "type": "string" })),
            "ip_prefix": {
                "description": "One bucket for each subnet of this size.",
                "type": "object",
                "additionalProperties": false,
                "properties": {
                    "v4": number("Leading bits of an IPv4 address. Defaults to 32.", 0, 32),
                    "v6": number("Leading bits of an IPv6 address. Defaults to 64.", 0, 128),
                },
            },
            "share_threshold": flag("All values that match the pattern share one bucket."),
            "rate_limit": one_or_many(
                "A limit, or a list in which all must have room. Without it, matches are exempt.",
                &json!({ "$ref": "#/definitions/limit" }),
            ),
            "shadow_mode": flag("Count and report, but never refuse or delay."),
            "quota_mode": flag("Refuse a request only when all of its quota descriptors are over."),
            "detailed_metric": flag("Put every entry's value in this rule's metrics."),
            "value_to_metric": flag("Put this entry's value in metrics, here and below."),
            "secret": flag("Show values as a short hash, or do not. Defaults to what the key suggests."),
            "metadata": { "description": "Returned to Envoy as dynamic metadata.", "type": "object" },
            "descriptors": rules("Rules for the descriptor's next entry."),
        },
    })
}

fn limit() -> Value {
    let units = ["second", "minute", "hour", "day", "week", "month", "year"];
    let units: Vec<_> =
        units.iter().flat_map(|unit| [unit.to_string(), unit.to_uppercase()]).collect();
    let of_a_rate = fields_of_a_rate(&LimitSpec::default()).map(|(field, _)| field);
    let mut block_for = one_or_many(
        "How long a refusal blocks the client: the first time, the second, and so on. The last repeats.",
        &duration("The length of one block."),
    );
    block_for["maxItems"] = MAX_BLOCK_STEPS.into();
    json!({
        "type": "object",
        "additionalProperties": false,
        "anyOf": [requires("rate"), requires("concurrent"), requires("unit"), requires("unlimited")],
        "dependencies": {
            "shadow_mode": { "anyOf": [requires("rate"), requires("concurrent")] },
            "concurrent": { "propertyNames": { "not": { "enum": of_a_rate } } },
            "lease": ["concurrent"],
            "forget_after": ["block_for"],
        },
        "properties": {
            "rate": {
                "description": "COUNT/PERIOD. A token bucket unless another algorithm is chosen.",
                "type": "string",
                "pattern": "^[0-9.].*[A-Za-z]$",
                "examples": ["5/s", "100/10s", "100 per minute", "10k/day", "0.5/s"],
            },
            "unit": { "description": "The period of requests_per_unit.", "enum": units },
            "requests_per_unit": number("The count in each unit. 0 refuses all.", 0, MAX_COUNT),
            "unlimited": flag("Admit everything, and count it in metrics."),
            "algorithm": choice("How calls are counted.", &Algorithm::ALL.map(Algorithm::name)),
            "burst": number("A token bucket's size. Defaults to the count.", 1, MAX_COUNT),
            "queue": number("Calls that may wait in a leaky bucket. Defaults to the count.", 0, MAX_COUNT),
            "pacing": choice("Who waits for a leaky bucket's slot.", &Pacing::ALL.map(Pacing::name)),
            "overdraft": flag("Record a descriptor's own cost even when it does not fit. Unset with rate, only a report is."),
            "shadow_mode": flag("Count and report this one limit, but never refuse or delay for it. Needs rate or concurrent."),
            "on_store_failure": choice(
                "What to do while the shared store cannot be reached.",
                &OnStoreFailure::ALL.map(OnStoreFailure::name),
            ),
            "per": {
                "description": "The keys whose entries identify the bucket. Limits of one name share it across rules. [] is one bucket for the rule.",
                "type": ["array", "string"],
                "uniqueItems": true,
                "items": text("The key of this rule, or of one above it."),
            },
            "timezone": {
                "description": "The IANA time zone of a fixed window's days, weeks, months or years. Defaults to UTC.",
                "type": "string",
                "examples": ["America/New_York", "Asia/Tokyo", "Europe/Berlin"],
            },
            "starts_on": {
                "description": "The day of the month (31 is the last), or the weekday, on which a fixed window starts.",
                "type": ["integer", "string"],
                "minimum": 1,
                "maximum": 31,
                "examples": [17, "Sunday"],
            },
            "message": {
                "description": "The body of the 429 when this limit refuses.",
                "type": "string",
                "maxLength": MAX_MESSAGE_BYTES,
            },
            "concurrent": number("The requests that may be in flight at once.", 0, MAX_CONCURRENT),
            "lease": duration("How long a request holds its place if it is never released. Defaults to 10m."),
            "block_for": block_for,
            "forget_after": duration("Offences are forgotten this long after the last block ends. Defaults to 1d."),
            "name": text("What metrics, refusals and replaces call this limit."),
            "replaces": {
                "description": "Limits to drop from a request that matches this rule.",
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["name"],
                    "additionalProperties": false,
                    "properties": { "name": text("The name of the limit to drop.") },
                },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::super::fields::{DOCUMENT, IP_PREFIX, LIMIT, REPLACED, RULE};
    use super::*;

    #[test]
    fn the_schema_has_exactly_the_fields_that_the_loader_takes() {
        let schema = schema();
        for (pointer, shape) in [
            ("", DOCUMENT),
            ("/definitions/rule", RULE),
            ("/definitions/rule/properties/ip_prefix", IP_PREFIX),
            ("/definitions/limit", LIMIT),
            ("/definitions/limit/properties/replaces/items", REPLACED),
        ] {
            let properties = schema.pointer(pointer).unwrap()["properties"].as_object().unwrap();
            let mut in_schema: Vec<_> = properties.keys().map(String::as_str).collect();
            let mut in_loader = shape.names();
            in_schema.sort_unstable();
            in_loader.sort_unstable();
            assert_eq!(in_schema, in_loader, "{}", shape.what);
        }
    }
}
