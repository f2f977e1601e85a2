//! The JSON Schema of case files, for editors.

use serde_json::{Value, json};

use crate::limiter::MAX_DESCRIPTORS;
use crate::telemetry::series::Reason;

pub(crate) fn schema() -> Value {
    let domain =
        typed("string", "The domain to send to. It may be left out if the rules have only one.");
    let case = object(
        &["name", "steps"],
        json!({
            "name": typed("string", "What the test shows."),
            "domain": domain,
            "start": typed("string", "When the clock starts, such as 2026-03-31T23:59:00Z."),
            "steps": list("What happens, in order.", json!({ "oneOf": [wait(), send()] })),
        }),
    );
    let tests = list("Each starts with fresh buckets.", case);
    let mut schema = object(&["tests"], json!({ "domain": domain, "tests": tests }));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tollbar test cases".into();
    schema["definitions"] = json!({ "descriptor": descriptor() });
    schema
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({ "type": "object", "required": required, "additionalProperties": false, "properties": properties })
}

fn typed(kind: &str, description: &str) -> Value {
    json!({ "description": description, "type": kind })
}

fn count(least: u64, description: &str) -> Value {
    json!({ "description": description, "type": "integer", "minimum": least })
}

fn list(description: &str, items: Value) -> Value {
    json!({ "description": description, "type": "array", "minItems": 1, "items": items })
}

fn with_charging(mut properties: Value) -> Value {
    properties["cost"] = count(0, "The descriptor's own cost.");
    properties["look"] = typed("boolean", "Only ask whether there is room.");
    properties["refund"] = typed("boolean", "Give the cost back.");
    properties
}

fn wait() -> Value {
    object(&["wait"], json!({ "wait": typed("string", "How far to move the clock, such as 30m.") }))
}

fn descriptor() -> Value {
    let text = json!({ "description": "key=value[,key=value]", "type": "string", "pattern": "=" });
    json!({ "anyOf": [text, object(&["descriptor"], with_charging(json!({ "descriptor": text })))] })
}

fn send() -> Value {
    let one = json!({ "$ref": "#/definitions/descriptor" });
    let mut several = list("The descriptors of one request.", one.clone());
    several["maxItems"] = MAX_DESCRIPTORS.into();
    let id = |description| json!({ "description": description, "type": ["string", "integer"] });
    let properties = json!({
        "send": { "anyOf": [one, several] },
        "times": count(1, "How many calls to make."),
        "every": typed("string", "The time between those calls. Without it they come at once."),
        "timeout": typed("string", "Envoy's timeout: a leaky bucket refuses what it would hold longer."),
        "acquire": id("Take a place under this id. With times, each call has an id of its own."),
        "release": id("Free the place of this id. With times, those of that many of its calls."),
        "expect": expect(),
    });
    let mut send = object(&["send"], with_charging(properties));
    send["anyOf"] = json!([{ "required": ["expect"] }, { "required": ["release"] }]);
    send["not"] = json!({ "required": ["acquire", "release"] });
    send
}

fn expect() -> Value {
    let reasons = Reason::ALL.map(Reason::name);
    let properties = json!({
        "ok": count(0, "How many calls pass."),
        "refused": count(0, "How many calls are refused."),
        "shadow_refused": count(0, "How many calls pass only because of shadow mode."),
        "refused_by": typed("string", "The name of the limit, or the path of the rule, behind every refusal."),
        "reason": { "description": "The reason for every refusal.", "enum": reasons },
        "remaining": count(0, "What is left after the last call, in the limit that has the least."),
        "retry_after": typed("string", "The wait that the last call is told."),
        "delay": typed("string", "The longest that a leaky bucket delays a call."),
        "unmatched": typed("boolean", "Whether no descriptor matches a rule."),
    });
    let mut expect = object(&[], properties);
    expect["minProperties"] = 1.into();
    expect
}
