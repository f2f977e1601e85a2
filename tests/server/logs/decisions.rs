//! What the lines about decisions say, on a virtual clock.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tollbar::algorithm::{MILLISECOND, Micros, SECOND};
use tollbar::descriptor::pairs::Pairs;
use tollbar::descriptor::text::mask;
use tollbar::limiter::clients::Wanted;
use tollbar::limiter::log::{Event, Events};
use tollbar::limiter::{Descriptor, Limiter, Options, Request};
use tollbar::rules::{self, SourceFile};
use tollbar::runtime::clock::Clock;
use tollbar::store::{self, Store};
use tracing::subscriber::DefaultGuard;

use super::column;
use crate::behaviour::clients::change;
use crate::behaviour::world::START;
use crate::support::grpc::runtime;

const DAY: Micros = 86_400 * SECOND;
const RULES: &str = "
domain: edge
descriptors:
  - {key: user, rate_limit: {name: per-user, rate: 1/minute}}
  - {key: badge, secret: true, rate_limit: {rate: 0/minute}}
  - {key: trial, shadow_mode: true, rate_limit: {rate: 1/minute}}
  - {key: both, rate_limit: [{name: old, rate: 2/minute}, {name: new, rate: 1/hour, shadow_mode: true}]}
  - {key: bucket, rate_limit: {rate: 10/10s}}
  - {key: org, rate_limit: {name: daily, rate: 10/day, algorithm: fixed_window}}
  - {key: free}
  - {key: open, rate_limit: {unlimited: true}}
";

struct Logged {
    limiter: Limiter,
    file: NamedTempFile,
    _subscriber: DefaultGuard,
}

impl Logged {
    fn of(events: &[Event]) -> Self {
        Self::with(events, Options::DEFAULT)
    }

    fn with(events: &[Event], options: Options) -> Self {
        let file = NamedTempFile::new().unwrap();
        let lines = tracing_subscriber::fmt().json().flatten_event(true).without_time();
        let lines = lines.with_level(false).with_target(false).with_writer(file.reopen().unwrap());
        let store = Store::in_memory(store::Options::DEFAULT, Arc::new(Clock::manual(START)));
        let limiter = Limiter::new(Options { log_decisions: Events::of(events), ..options }, store);
        let source = SourceFile { name: "rules".into(), text: RULES.into() };
        limiter.install(rules::load(&[source], rules::Options::default()).unwrap());
        Self { limiter, file, _subscriber: tracing::subscriber::set_default(lines.finish()) }
    }

    fn send(&self, domain: &str, descriptors: Vec<Descriptor>) {
        let request =
            Request { domain: domain.to_owned().into(), descriptors, ..Request::default() };
        self.limiter.decide_offline(&request).unwrap();
    }

    fn ask(&self, times: usize, descriptors: &[&str]) -> &Self {
        (0..times).for_each(|_| self.send("edge", descriptors.iter().map(descriptor).collect()));
        self
    }

    fn charge(&self, entries: &str, cost: u64, refund: bool) {
        self.send("edge", vec![Descriptor { cost: Some(cost), refund, ..descriptor(entries) }]);
    }

    fn at(&self, time: Micros) -> &Self {
        self.limiter.clock().set(START + time);
        self
    }

    fn set(&self, entries: &str, wanted: Wanted) {
        let change = change(entries, wanted, Some(std::time::Duration::from_secs(90)));
        let (clients, active) = (self.limiter.clients(), self.limiter.active().unwrap());
        let setting = runtime().block_on(clients.resolve(&active.rules, &change)).unwrap();
        runtime().block_on(clients.set(vec![setting])).unwrap();
    }

    fn lines(&self) -> Vec<Value> {
        self.limiter.sum_up_log();
        let text = std::fs::read_to_string(&self.file).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line["message"] == "decision").collect()
    }

    /// These fields of each line, with a space between them.
    fn brief(&self, fields: &[&str]) -> Vec<String> {
        let words = |line: &Value| -> Vec<_> {
            fields.iter().map(|&field| line[field].to_string().replace('"', "")).collect()
        };
        self.lines().iter().map(|line| words(line).join(" ")).collect()
    }
}

fn descriptor(entries: impl AsRef<str>) -> Descriptor {
    entries.as_ref().parse::<Pairs>().unwrap().0.into()
}

#[test]
fn a_refusal_names_the_descriptor_to_blame_with_its_rule_reason_and_wait() {
    let log = Logged::of(&[Event::Refused]);
    log.ask(1, &["org=a", "user=ann"]).at(15 * SECOND).ask(1, &["org=a", "user=ann"]);
    let expected = json!({
        "message": "decision", "event": "refused", "domain": "edge", "descriptor": "user=ann",
        "rule": "per-user", "reason": "limit", "limit": "1/minute", "cost": 1, "wait_ms": 45_000,
        "count": 1,
    });
    assert_eq!(log.lines(), [expected]);
}

#[test]
fn blocks_have_their_own_event_and_a_lift_or_a_report_is_no_refusal() {
    let log = Logged::of(&[Event::Refused, Event::Shadow, Event::Blocked]);
    log.set("user=bad", Wanted::Block);
    log.set("user=good", Wanted::Lift);
    log.ask(1, &["user=bad"]).ask(3, &["user=good"]);
    log.charge("org=a", 0, false);
    log.charge("org=a", 50, false);
    let fields = ["event", "descriptor", "reason", "wait_ms", "limit"];
    assert_eq!(log.brief(&fields), ["blocked user=bad blocked 90000 null"]);
}

#[test]
fn shadow_lines_come_from_rules_limits_and_the_flag() {
    let (events, fields) = ([Event::Refused, Event::Shadow], ["event", "rule"]);
    let log = Logged::of(&events);
    log.ask(2, &["trial=a"]).ask(3, &["both=a"]);
    assert_eq!(log.brief(&fields), ["shadow trial", "shadow new", "refused old", "shadow new"]);
    let log = Logged::with(&events, Options { shadow: true, ..Options::DEFAULT });
    assert_eq!(log.ask(2, &["user=a"]).brief(&fields), ["shadow per-user"]);
}

#[test]
fn a_spent_quota_is_no_refusal_while_another_has_room() {
    let log = Logged::with(&[Event::Refused], Options { quota: true, ..Options::DEFAULT });
    assert!(log.ask(10, &["user=a", "org=a"]).lines().is_empty());
    assert_eq!(log.ask(1, &["user=a", "org=a"]).brief(&["rule"]), ["per-user", "daily"]);
}

#[test]
fn an_unmatched_line_says_what_is_missing() {
    let log = Logged::of(&[Event::Unmatched]);
    log.ask(1, &["USER=zed", "free=a", "open=a", "user=a"])
        .send("egde", vec![descriptor("badge=7")]);
    let typo = format!("egde badge={} unknown_domain null", mask(b"7"));
    assert_eq!(
        log.brief(&["domain", "descriptor", "reason", "rule"]),
        ["edge USER=zed no_rule null", "edge free=a no_limit free", &typo]
    );
}

#[test]
fn a_descriptor_is_masked_escaped_and_cut() {
    let log = Logged::of(&[Event::Refused, Event::Unmatched]);
    let long = format!("ab={}", "é".repeat(50_000));
    log.ask(1, &["badge=7", "api_key=8", r"a=\x0a\xff\x1b\,", &long]);
    let [badge, key] = [b"7", b"8"].map(|secret| mask(secret));
    let expected = json!([
        format!("badge={badge}"),
        format!("api_key={key}"),
        r"a=\x0a\xff\x1b\,",
        format!("ab={}…", "é".repeat(510)),
    ]);
    assert_eq!(column(&log.lines(), "descriptor"), expected);
}

#[test]
fn one_clients_flood_is_summed_up_and_hides_nobody_else() {
    let log = Logged::of(&[Event::Refused]);
    log.ask(101, &["user=ann"]).ask(2, &["user=bob"]);
    let mut expected = vec!["user=ann 1 60000"; 5];
    expected.extend(["user=bob 1 60000", "user=ann 95 null"]);
    assert_eq!(log.brief(&["descriptor", "count", "wait_ms"]), expected);
    assert_eq!(log.ask(1, &["user=ann"]).lines().len(), expected.len() + 1);
}

#[test]
fn a_flood_of_clients_is_summed_up_by_rule_but_each_gets_its_near_line() {
    let log = Logged::of(&Event::ALL);
    for client in 0..1_500 {
        log.ask(2, &[&format!("user={client}")])
            .send(&format!("d{client}"), vec![descriptor("a=b")]);
    }
    let lines = log.brief(&["event", "domain", "descriptor", "rule", "count"]);
    let count = |event| lines.iter().filter(|line| line.starts_with(event)).count();
    assert_eq!(["near", "refused", "unmatched"].map(count), [1_500, 1_001, 1_001]);
    assert_eq!(lines[3_500..], ["refused edge null per-user 500", "unmatched null null null 500"]);
}

#[test]
fn near_comes_once_in_each_window_whatever_is_refunded() {
    let log = Logged::of(&[Event::Near]);
    assert!(log.ask(8, &["org=a"]).ask(5, &["trial=a"]).lines().is_empty());
    log.ask(5, &["org=a"]).charge("org=a", 5, true);
    log.ask(5, &["org=a"]).at(DAY).charge("org=a", 10, false);
    let fields = ["descriptor", "rule", "limit", "remaining"];
    assert_eq!(log.brief(&fields), ["org=a daily 10/day 1", "org=a daily 10/day 0"]);
}

#[test]
fn a_report_that_overdraws_or_a_bucket_named_twice_crosses_too() {
    let log = Logged::of(&[Event::Near]);
    log.charge("org=a", 0, false);
    log.charge("org=a", 50, false);
    log.ask(8, &["org=b"]).ask(1, &["org=b", "org=b"]);
    assert_eq!(log.brief(&["descriptor"]), ["org=a", "org=b"]);
}

#[test]
fn a_token_bucket_that_hovers_at_the_ratio_is_near_once() {
    let log = Logged::of(&[Event::Near]);
    log.ask(9, &["bucket=a"]);
    for second in 1..=100 {
        assert_eq!(log.at(second * SECOND + MILLISECOND).ask(1, &["bucket=a"]).lines().len(), 1);
    }
    assert_eq!(log.at(110 * SECOND).ask(9, &["bucket=a"]).lines().len(), 2);
}
