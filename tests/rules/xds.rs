//! The xDS client against a control plane.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::service::discovery::v3::DiscoveryResponse;
use envoy_types::pb::google::protobuf::{Any, ListValue, Struct, Value, value::Kind};
use prost::Name;
use tollbar::algorithm::Algorithm;
use tollbar::rules::{Options, Policy};
use tollbar::source::xds::{self, Client, Config};

use super::ads::RateLimitUnit::{self, Hour};
use super::ads::{Ads, RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace};
use super::ads::{config, limited};
use super::{Outcomes, find, matched};
use crate::support::certificates::Authority;

fn settings(ads: &Ads) -> Config {
    Config {
        server: ads.address.to_string(),
        node_id: "replica-1".into(),
        node_metadata: None,
        headers: Vec::new(),
        tls: None,
        server_name: None,
        backoff_initial: Duration::from_millis(20),
        backoff_max: Duration::from_millis(160),
    }
}

fn subscribe(settings: Config) -> (Client, Outcomes) {
    let (sink, outcomes) = Outcomes::new();
    let options = Options { default_algorithm: Algorithm::SlidingWindow };
    (xds::start(settings, options, sink).unwrap(), outcomes)
}

fn connected() -> (Ads, Client, Outcomes) {
    let ads = Ads::start(None);
    let (client, outcomes) = subscribe(settings(&ads));
    (ads, client, outcomes)
}

fn one_rule(key: &str) -> [RateLimitConfig; 1] {
    [config("d", vec![limited(key, "", 1, Hour)])]
}

fn text_struct(name: &str, text: &str) -> Struct {
    Struct { fields: [(name.into(), Value { kind: Some(Kind::StringValue(text.into())) })].into() }
}

#[test]
fn the_subscription_names_the_node_and_carries_the_headers() {
    for metadata in [r#"{"zone": "a=1"}"#, "zone=a=1,stray"] {
        let ads = Ads::start(None);
        let _client = subscribe(Config {
            node_metadata: Some(metadata.into()),
            headers: vec![("Authorization".into(), "Bearer abc".into())],
            ..settings(&ads)
        });
        let first = ads.next_request();
        assert_eq!(first.headers.get("authorization").unwrap(), "Bearer abc");
        assert_eq!(first.request.type_url, RateLimitConfig::type_url());
        let node = first.request.node.unwrap();
        assert_eq!((&*node.id, &*node.user_agent_name), ("replica-1", "tollbar"));
        assert_eq!(node.metadata, Some(text_struct("zone", "a=1")));
    }
}

#[test]
fn every_field_of_a_snapshot_arrives_and_is_acknowledged() {
    let (ads, client, outcomes) = connected();
    let units = (1..=7).map(|number| RateLimitUnit::try_from(number).unwrap());
    let mut rules: Vec<_> = units.map(|unit| limited("per", unit.as_str_name(), 9, unit)).collect();
    rules[0].rate_limit.as_mut().unwrap().name = "base".into();
    rules[0].shadow_mode = true;
    rules[1].quota_mode = true;
    rules[2].descriptors = vec![RateLimitDescriptor {
        key: "vip".into(),
        rate_limit: Some(RateLimitPolicy {
            unlimited: true,
            replaces: vec![RateLimitReplace { name: "base".into() }],
            ..Default::default()
        }),
        detailed_metric: true,
        metadata: Some(text_struct("tier", "gold")),
        ..Default::default()
    }];
    ads.publish("1", &[config("d", rules)]);

    let rules = outcomes.next().unwrap();
    assert!(rules.warnings().is_empty(), "{}", rules.warnings());
    for unit in ["second", "minute", "hour", "day", "week", "month", "year"] {
        let rule = find(&rules, &format!("per={}", unit.to_uppercase())).unwrap();
        assert_eq!(rule.limits()[0].description(), format!("9 in any {unit} (sliding window)"));
        assert_eq!((rule.shadow, rule.quota), (unit == "second", unit == "minute"));
    }
    let vip = find(&rules, "per=HOUR,vip=ann").unwrap();
    assert!(matches!(vip.policy, Policy::Unlimited { .. }));
    assert_eq!(vip.replaces, [std::sync::Arc::<str>::from("base")]);
    assert_eq!(vip.metadata.as_ref().unwrap()["tier"], "gold");
    assert_eq!(vip.origin.to_string(), "xDS resource d");
    let path = rules.detailed_path(vip, &super::entries("per=HOUR,vip=ann"));
    assert_eq!(path.unwrap(), "per_HOUR.vip_ann");

    let ack = ads.next_answer();
    assert_eq!((&*ack.version_info, &*ack.response_nonce), ("1", "nonce-1"));
    assert_eq!(ack.error_detail, None);
    drop(client);
    outcomes.assert_source_is_gone();
}

#[test]
fn a_faulty_snapshot_is_refused_once_with_every_error_and_no_secret() {
    let (ads, _client, outcomes) = connected();
    ads.publish("1", &one_rule("good"));
    assert_eq!(outcomes.next_paths(), ["good"]);
    ads.next_answer();

    let twice = limited("api_key", "hunter2", 1, Hour);
    let faulty =
        [config("d", vec![twice.clone(), twice, limited("u", "", 1, RateLimitUnit::Unknown)])];
    ads.publish("2", &faulty);
    let (report, nack) = (outcomes.next().unwrap_err(), ads.next_answer());
    assert!(
        report.contains("xDS resource d, rule api_key_#") && report.contains("twice"),
        "{report}"
    );
    assert!(report.contains("rule u: the unit") && !report.contains("hunter2"), "{report}");
    assert_eq!((&*nack.version_info, &*nack.response_nonce), ("1", "nonce-2"));
    assert_eq!(nack.error_detail.unwrap().message, report);

    ads.publish("3", &faulty);
    assert_eq!(ads.next_answer().error_detail.unwrap().message, report);
    ads.publish("4", &one_rule("mended"));
    assert_eq!(outcomes.next_paths(), ["mended"]);
    assert_eq!(ads.next_answer().error_detail, None);
}

#[test]
fn resources_that_are_not_rules_are_refused() {
    let (ads, _client, outcomes) = connected();
    let resource = |type_url, value: &[u8]| Any { type_url, value: value.into() };
    ads.publish_response(DiscoveryResponse {
        version_info: "1".into(),
        type_url: RateLimitConfig::type_url(),
        resources: vec![
            resource("Cluster".into(), b""),
            resource(RateLimitConfig::type_url(), b"\xff"),
        ],
        ..Default::default()
    });
    let report = outcomes.next().unwrap_err();
    assert!(report.contains("#1: its type is `Cluster`"), "{report}");
    assert!(report.contains("#2: failed to decode"), "{report}");
}

#[test]
fn an_empty_snapshot_removes_the_rules() {
    let (ads, _client, outcomes) = connected();
    ads.publish("1", &one_rule("a"));
    assert_eq!(outcomes.next_paths(), ["a"]);
    ads.publish("2", &[]);
    assert!(outcomes.next().unwrap().domains().is_empty());
}

#[test]
fn a_restarted_control_plane_may_reuse_a_version() {
    let (ads, _client, outcomes) = connected();
    ads.publish("1", &one_rule("before"));
    assert_eq!(outcomes.next_paths(), ["before"]);
    ads.next_answer();
    ads.restart();
    ads.next_request();
    ads.publish("1", &one_rule("after"));
    // Nothing came between: the old rules stayed while the control plane had none.
    assert_eq!(outcomes.next_paths(), ["after"]);
}

#[test]
fn a_snapshot_over_4_mib_loads_and_one_over_64_mib_is_refused() {
    let (ads, _client, outcomes) = connected();
    let rules = (0..5_000).map(|number| limited("user", &format!("{number:01000}"), 1, Hour));
    ads.publish("1", &[config("d", rules.collect())]);
    assert_ne!(matched(&outcomes.next().unwrap(), &format!("user={:01000}", 4_999)), "-");
    ads.publish("2", &one_rule(&"k".repeat(64 << 20)));
    assert!(outcomes.next().unwrap_err().contains("at most 64 MiB"));
}

/// Protobuf's encoding of `content` nested in fields with these numbers, the outermost first.
fn nested(numbers: &[u32], content: Vec<u8>) -> Vec<u8> {
    numbers.iter().rfold(content, |content, number| {
        let mut field = Vec::new();
        prost::encoding::bytes::encode(*number, &content, &mut field);
        field
    })
}

#[test]
fn floods_of_empty_messages_are_counted_and_refused_before_they_are_decoded() {
    let flood = |within: &[u32], item: &[u32], count| {
        let value = nested(within, nested(item, Vec::new()).repeat(count));
        vec![Any { type_url: RateLimitConfig::type_url(), value }]
    };
    let (ads, _client, outcomes) = connected();
    for (version, (resources, cause)) in (1..).zip([
        (flood(&[], &[3], 1_000_001), "at most 1000000 rules"),
        (flood(&[3, 4], &[4], 999_999), "at most 1000000 rules"),
        ([flood(&[], &[3], 500_000), flood(&[], &[3], 500_001)].concat(), "at most 1000000 rules"),
        (flood(&[3, 3], &[5], 4_000_001), "at most 4000000 items of `replaces`"),
        (flood(&[3, 8, 1, 2, 6], &[1, 5], 1_000_000), "all `metadata` may hold"),
        (vec![Any::default(); 1_000_002], "at most 1000000 resources"),
    ]) {
        ads.publish_response(DiscoveryResponse {
            version_info: format!("{version}"),
            type_url: RateLimitConfig::type_url(),
            resources,
            ..Default::default()
        });
        let report = outcomes.next().unwrap_err();
        assert!(report.starts_with("error: xDS snapshot: ") && report.contains(cause), "{report}");
        assert_eq!(ads.next_answer().error_detail.unwrap().message, report);
    }
}

#[test]
fn metadata_of_every_kind_becomes_json_unless_a_number_is_not_finite() {
    let snapshot = |number| {
        let kinds = [
            None,
            Some(Kind::BoolValue(true)),
            Some(Kind::NumberValue(number)),
            Some(Kind::StructValue(text_struct("tier", "gold"))),
        ];
        let list = Kind::ListValue(ListValue { values: kinds.map(|kind| Value { kind }).into() });
        let metadata = Some(Struct { fields: [("all".into(), Value { kind: Some(list) })].into() });
        [config("d", vec![RateLimitDescriptor { metadata, ..limited("k", "", 1, Hour) }])]
    };
    let (ads, _client, outcomes) = connected();
    ads.publish("1", &snapshot(2.0));
    let metadata = outcomes.next().unwrap().rules()[0].metadata.clone().unwrap();
    assert_eq!(metadata["all"], serde_json::json!([null, true, 2.0, { "tier": "gold" }]));
    ads.publish("2", &snapshot(f64::NAN));
    assert!(outcomes.next().unwrap_err().contains("invalid `metadata`"));
}

#[test]
fn the_client_backs_off_from_a_server_that_closes_every_stream() {
    let ads = Ads::start(None);
    ads.close_every_stream();
    let started = Instant::now();
    let (_client, outcomes) = subscribe(settings(&ads));
    for _ in 0..6 {
        ads.next_request();
    }
    // Five waits at their shortest. A slow machine only adds to it.
    assert!(started.elapsed() >= Duration::from_millis(10 + 20 + 40 + 80 + 80));
    ads.restart();
    ads.publish("1", &one_rule("back"));
    assert_eq!(outcomes.next_paths(), ["back"]);
}

#[test]
fn mutual_tls_takes_fresh_certificates_on_each_connection() {
    let authority = Authority::named("ours");
    let (server, client) = (authority.issue("control"), authority.issue("client"));
    let stranger = Authority::named("theirs").issue("client");
    let ads = Ads::start(Some(server.mutual_server()));
    ads.publish("1", &one_rule("secured"));

    // Unreadable files, then a server that is not trusted, then a client that is not, then success.
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    let connector = move || {
        let (trusted, own) = match counter.fetch_add(1, Ordering::Relaxed) {
            0 => anyhow::bail!("no such file"),
            1 => (&stranger, &client),
            2 => (&server, &stranger),
            _ => (&server, &client),
        };
        // Without ALPN, which the xDS client must add itself.
        let tls = tollbar::net::tls::client_config(Some(&trusted.ca()), Some(&own.identity()))?;
        Ok(Arc::new(tls).into())
    };
    let (_client, outcomes) = subscribe(Config {
        tls: Some(Arc::new(connector)),
        server_name: Some("control".into()),
        ..settings(&ads)
    });
    assert_eq!(outcomes.next_paths(), ["secured"]);
    assert_eq!(attempts.load(Ordering::Relaxed), 4);
}

#[test]
fn faulty_settings_fail_at_once_without_quoting_a_header() {
    let good = settings(&Ads::start(None));
    let header = vec![("authorization".into(), "hunter2\n".into())];
    for (faulty, cause) in [
        (Config { server: "no-port".into(), ..good.clone() }, "host:port"),
        (Config { node_metadata: Some("{zone".into()), ..good.clone() }, "node metadata"),
        (Config { headers: header, ..good }, "header 1 has an invalid value"),
    ] {
        let error = xds::start(faulty, Options::default(), Outcomes::new().0).err().unwrap();
        let error = format!("{error:#}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
