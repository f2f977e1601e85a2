//! Warnings about valid rules that would not do what they seem to.

use std::sync::LazyLock;

use regex::Regex;

use super::address::parse_network;
use super::problems::Problems;
use super::spec::{Placed, RuleSpec};
use crate::descriptor::text;

/// Marks of a regex that are rare in exact values and in wildcards such as `10.*` or `/a/*`.
static REGEX_SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    let marks = r"^\^|(^|/)\.\*|\.\+|\\[dws.]|\[\^|\[[a-zA-Z0-9]-[a-zA-Z0-9]|\(\?|\([^ ()]+\|[^ ()]+\)|[/*].*\$$";
    Regex::new(marks).expect("it is a valid regex")
});

pub(super) fn report(spec: &RuleSpec, problems: &mut Problems) {
    report_invisible("key", spec.place.holds(spec.key), problems);
    if let Some(regex) = spec.regex.filter(|regex| !regex.value.contains("(?x")) {
        report_invisible("regex", regex, problems);
    }
    // Envoy Gateway repeats a route's name as key and value, whatever that name holds.
    if spec.value.is_some_and(|value| value.value == spec.key) {
        return;
    }
    if spec.key.contains('*') {
        let message = "a `*` in a key matches only itself here, while envoyproxy/ratelimit takes \
                       it as a wildcard: write a rule for each key";
        problems.warning(spec.place, message);
    }
    let Some(value) = spec.value else { return };
    report_invisible("value", value, problems);
    if value.value.contains(['^', '.', '\\', '[', '(', '$']) && REGEX_SYNTAX.is_match(value.value) {
        let message =
            "this looks like a regex, but only `*` is special in a `value`: write `regex` instead";
        problems.warning(value.place, message);
    } else if is_subnet(value.value) && carries_single_addresses(spec.key) {
        let message = "a `value` is compared as text, so no address matches this subnet: \
                       write `cidr` instead";
        problems.warning(value.place, message);
    }
}

/// Such characters come with text that was pasted from a web page or a document.
pub(crate) fn report_invisible(field: &str, written: Placed<&str>, problems: &mut Problems) {
    let Placed { value, place } = written;
    if let Some(character) = value.chars().find(|character| text::is_invisible(*character)) {
        let code = u32::from(character);
        let message = format!(
            "`{field}` holds the invisible character U+{code:04X}, which a request must then hold too"
        );
        problems.warning(place, message);
    } else if value.starts_with(['“', '‘', '„']) && value.ends_with(['”', '’', '“']) {
        let message = format!("curly quotes are part of the text of this `{field}`: write \" or '");
        problems.warning(place, message);
    }
}

fn is_subnet(value: &str) -> bool {
    value.contains('/') && parse_network(value.as_bytes()).is_some()
}

/// Envoy's `masked_remote_address` does carry subnets.
fn carries_single_addresses(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let holds = |words: &[&str]| words.iter().any(|word| key.contains(word));
    (holds(&["addr", "forwarded", "xff"]) || key.ends_with("ip"))
        && !holds(&["mask", "cidr", "subnet", "prefix", "range"])
}
