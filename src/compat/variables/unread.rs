//! Warnings about variables that seem meant for this program, and that it does not read.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::environment::{Environment, variable_of};
use super::{MAPPINGS, PROGRAM, variables};

const OWN_PREFIX: &str = "TOLLBAR_";

/// A name that starts with one of these is taken to be meant for us or for upstream.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    OWN_PREFIX, "RATELIMIT_", "REDIS_", "MEMCACHE_", "GRPC_", "CONFIG_GRPC_", "XDS_CLIENT_",
    "RUNTIME_", "LIMIT_", "STATSD_", "USE_DOG_", "PROMETHEUS_", "TRACING_",
];

/// Other programs set or read the names that start with these.
#[rustfmt::skip]
const FOREIGN_PREFIXES: &[&str] = &[
    // The test and benchmark scripts.
    "TOLLBAR_TEST_TOOLS", "TOLLBAR_BINARY",
    // systemd, the OpenTelemetry library, and gRPC's own libraries.
    "RUNTIME_DIRECTORY", "OTEL_", "GRPC_GO_", "GRPC_XDS_", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// Upstream reads these, but shells and hosting platforms set them for any program.
const COMMON_NAMES: [&str; 2] = ["HOST", "PORT"];

/// Names that other programs use, and the variable with that meaning here.
const SYNONYMS: [(&str, &str); 6] = [
    ("REDIS_HOST", "REDIS_URL"),
    ("REDIS_PORT", "REDIS_URL"),
    ("REDIS_ADDR", "REDIS_URL"),
    ("REDIS_PASSWORD", "REDIS_AUTH"),
    ("TOLLBAR_CONFIG", "TOLLBAR_RULES"),
    ("TOLLBAR_PORT", "TOLLBAR_GRPC"),
];

/// A slip of the keyboard changes at most this many letters.
const MAX_TYPO: usize = 2;
/// Names shorter than this are a slip away from too many unrelated ones.
const MIN_LENGTH_FOR_TYPO: usize = 8;

/// The name that the program runs under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Tollbar,
    Ratelimit,
}

/// They never quote a value, which may be a password.
pub(super) fn warnings(
    environment: &Environment,
    serve: &clap::Command,
    reader: Reader,
) -> Vec<String> {
    let flags = serve.get_arguments().filter_map(clap::Arg::get_long);
    let (own, upstream): (BTreeSet<_>, _) = (flags.map(variable_of).collect(), variables());
    // Under our own name, the variable to suggest is the one that stands for upstream's.
    let usable = |name: &str| match reader {
        Reader::Tollbar if upstream.contains(name) => {
            let mapping = MAPPINGS.iter().find(|mapping| mapping.names().any(|it| it == name));
            mapping.map(|mapping| variable_of(mapping.flag))
        }
        _ => Some(name.to_owned()),
    };
    let known = || own.iter().map(String::as_str).chain(upstream.iter().copied());

    let mut warnings = Vec::new();
    for name in environment.names() {
        if own.contains(name) || is_foreign(name, environment) {
            continue;
        }
        if upstream.contains(name) {
            if reader == Reader::Tollbar {
                let advice = usable(name).map(|own| format!("; use {own}")).unwrap_or_default();
                warnings.push(format!("{name} is read only under the name `{PROGRAM}`{advice}"));
            }
            continue;
        }
        let capitals = name.to_uppercase().replace(['-', '.'], "_");
        let is_meant_for_us = PREFIXES.iter().any(|prefix| capitals.starts_with(prefix))
            || known().any(|known| typo_size(&capitals, known).is_some());
        if !is_meant_for_us {
            continue;
        }
        let synonym = SYNONYMS.iter().find(|(other, _)| *other == capitals);
        let meant = synonym.map_or(capitals.as_str(), |(_, known)| known);
        let candidates = known().filter_map(|known| Some((distance(meant, known), usable(known)?)));
        if let Some((_, nearest)) = candidates.min() {
            let name = name.escape_debug();
            warnings.push(format!("{name} is unknown and has no effect; the nearest is {nearest}"));
        }
    }
    warnings
}

fn is_foreign(name: &str, environment: &Environment) -> bool {
    COMMON_NAMES.contains(&name)
        || FOREIGN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || is_service_link(name, environment)
}

/// For a Service called `redis`, Kubernetes sets `REDIS_SERVICE_HOST`, `REDIS_SERVICE_PORT*` and
/// `REDIS_PORT*` in every pod of its namespace.
fn is_service_link(name: &str, environment: &Environment) -> bool {
    let markers = ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT"];
    let mut ends = markers.into_iter().flat_map(|marker| name.match_indices(marker));
    ends.any(|(end, _)| environment.has(&format!("{}_SERVICE_HOST", &name[..end])))
}

fn typo_size(name: &str, known: &str) -> Option<usize> {
    let could_be =
        known.len() >= MIN_LENGTH_FOR_TYPO && name.len().abs_diff(known.len()) <= MAX_TYPO;
    could_be.then(|| strsim::osa_distance(name, known)).filter(|&size| size <= MAX_TYPO)
}

/// Orders by typo first, then by shared words: `TOLLBAR_STORE_URL` is fewer letters away from
/// `TOLLBAR_STORE_CA`, but means `TOLLBAR_STORE`.
fn distance(name: &str, known: &str) -> impl Ord + use<> {
    let [words, known_words] = [name, known].map(|name| name.split('_').collect::<BTreeSet<_>>());
    let shared = words.intersection(&known_words).count();
    let typo = typo_size(name, known).unwrap_or(usize::MAX);
    (typo, Reverse(shared), known_words.len(), strsim::osa_distance(name, known))
}
