//! What must hold for any input. libFuzzer searches with these, and `cargo test` replays its seeds.

mod settings;
mod traffic;
mod xds;

use std::sync::Arc;

use prost::Message;
use tollbar::algorithm::{Micros, Now, SECOND};
use tollbar::descriptor::pairs::Pairs;
use tollbar::limiter::{Error, Limiter, Options, Request};
use tollbar::proto::rls::RateLimitRequest;
use tollbar::rules::{self, RuleSet, SourceFile};
use tollbar::runtime::clock::Clock;
use tollbar::server::http::json;
use tollbar::server::messages;
use tollbar::server::messages::response::{self, AnswerOptions};
use tollbar::store::memory::state_file;
use tollbar::store::{self, Store};
use tollbar::tools::offline::Offline;
use tollbar::tools::test::Suite;

pub type Check = fn(&[u8]);

pub const ALL: [(&str, Check); 12] = [
    ("rules", rule_file),
    ("rate", rate),
    ("descriptor", typed_descriptor),
    ("state", state_file),
    ("journal", settings::journal),
    ("import", settings::import),
    ("traffic", traffic::table),
    ("log", traffic::log),
    ("template", traffic::template),
    ("cases", test_cases),
    ("xds", xds::wire),
    ("decision", decision),
];

const START: Micros = 1_798_761_600 * SECOND;
const RULES: &str = include_str!("../seeds/rules/every-field.yaml");

fn load(text: &str) -> Result<RuleSet, rules::Diagnostics> {
    rules::load(&[SourceFile { name: "fuzz".into(), text: text.into() }], rules::Options::default())
}

fn limiter(rules: RuleSet) -> Limiter {
    let small = store::Options { max_keys: 100, replicas: None };
    let limiter =
        Limiter::new(Options::DEFAULT, Store::in_memory(small, Arc::new(Clock::manual(START))));
    limiter.install(rules);
    limiter
}

fn ask_every_rule(limiter: &Limiter) {
    for entries in [
        "token=a",
        "leaky=a",
        "fixed=a",
        "sliding=a",
        "wide=a",
        "subnet=::1",
        "path=/files/a",
        "a=b,c=d",
        "org=a,user=b",
        "stream=a",
        "login=a",
    ] {
        let descriptors = vec![entries.parse::<Pairs>().unwrap().0.into()];
        let request = Request { domain: "edge".into(), descriptors, ..Request::default() };
        let decision = limiter.decide_offline(&request).unwrap();
        response::write(&decision, &request, &AnswerOptions::default());
    }
}

/// A rule file, or a Kubernetes manifest that holds some.
fn rule_file(input: &[u8]) {
    match load(&String::from_utf8_lossy(input)) {
        Ok(rules) => {
            drop((rules.warnings().to_string(), rules.warnings().for_terminal(false).to_string()));
            ask_every_rule(&limiter(rules));
        }
        Err(errors) => assert!(
            !errors.to_string().is_empty() && !errors.for_terminal(true).to_string().is_empty()
        ),
    }
}

fn rate(input: &[u8]) {
    if let Ok((count, period)) = rules::parse_rate(&String::from_utf8_lossy(input)) {
        assert_eq!(rules::parse_rate(&format!("{count}/{period}")), Ok((count, period)));
    }
}

fn typed_descriptor(input: &[u8]) {
    if let Ok(pairs) = String::from_utf8_lossy(input).parse::<Pairs>() {
        assert_eq!(pairs.to_string().parse(), Ok(pairs));
    }
}

fn block(content: &[u8], checksum_mask: u32) -> Vec<u8> {
    let framed = [&(content.len() as u32).to_le_bytes(), content].concat();
    [&framed[..], &(crc32fast::hash(&framed) ^ checksum_mask).to_le_bytes()].concat()
}

/// Reads the input as a file, and as one block of records with a right checksum in each version.
fn state_file(input: &[u8]) {
    let (times, records) = input.split_at(input.len().min(16));
    let wrapped = |version: u32, checksum_mask: u32| {
        let block = |content| block(content, checksum_mask);
        let header = [&b"tollbar\n"[..], &version.to_le_bytes()].concat();
        [header, block(times), block(records), block(&[])].concat()
    };
    for file in [input, &wrapped(1, 0), &wrapped(2, u32::MAX)] {
        let limiter = limiter(load(RULES).unwrap());
        let _ = state_file::read(limiter.store().table(), Now::at(START), file);
        ask_every_rule(&limiter);
        let mut saved = Vec::new();
        state_file::write(limiter.store().table(), Now::at(START), &mut saved, || {}).unwrap();
    }
}

fn test_cases(input: &[u8]) {
    let (text, rules) = (String::from_utf8_lossy(input), load(RULES).unwrap());
    let Ok(suite) = Suite::parse("fuzz", &text, &rules) else { return };
    // A step that is sent millions of times is valid, and only slow.
    let mut words = text.split(|character: char| !character.is_ascii_alphanumeric());
    if !words
        .any(|word| word.parse().is_ok_and(|times: u64| (9_999..=100_000_000).contains(&times)))
    {
        suite.run(&mut Offline::new(rules).unwrap(), &mut Vec::new()).unwrap();
    }
}

/// Sends the input as a request several times over, as JSON if it is not protobuf.
fn decision(input: &[u8]) {
    let Some(message) =
        RateLimitRequest::decode(input).ok().or_else(|| json::read_request(input).ok())
    else {
        return;
    };
    let (limiter, request) =
        (limiter(load(RULES).unwrap()), messages::request::read(message, &http::HeaderMap::new()));
    for seconds in [0, 0, 0, 1, 400, 86_400] {
        limiter.clock().set(START + seconds * SECOND);
        let decision = match limiter.decide_offline(&request) {
            Ok(decision) => decision,
            Err(error) => {
                return assert!(matches!(
                    error,
                    Error::EmptyDomain | Error::NoDescriptors | Error::TooManyDescriptors
                ));
            }
        };
        let response = response::write(
            &decision,
            &request,
            &AnswerOptions { echo_request: true, limit_headers: None },
        );
        assert_eq!(response.statuses.len(), request.descriptors.len());
        assert_ne!(decision.retry_after, Some(0));
        assert!(!decision.is_refused() || decision.delay == 0 && decision.culprit().is_some());
        json::write_response(&response).unwrap();
    }
}
