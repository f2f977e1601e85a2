//! What an answer says.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use prost::Message;
use tollbar::descriptor::Entry;
use tollbar::limiter::{Error, Request};
use tollbar::proto::descriptor::rate_limit_descriptor::RateLimitOverride;
use tollbar::proto::rls;
use tollbar::server::messages::response::{self, AnswerOptions};

use super::world::{DOMAIN, Store};
use crate::support::grpc::request_of;
use crate::support::{descriptor, request};

super::on_every_store!(
    each_descriptor_has_a_status_in_order,
    a_list_shows_the_longest_refusal_or_the_least_room,
    every_refusing_status_gives_the_whole_requests_wait,
    periods_are_given_in_the_protocols_units,
    any_bytes_are_limited_and_distinct_descriptors_never_share,
    a_shadow_limit_of_a_list_never_refuses_and_stays_out_of_headers,
    a_value_too_costly_to_match_is_refused_for_that_reason,
    only_a_malformed_request_is_an_error,
    metrics_count_decisions_hits_and_reasons,
);

fn each_descriptor_has_a_status_in_order(store: Store) {
    let world = store.world("[{key: user, rate_limit: {name: users, rate: 7/min}}, {key: vip, rate_limit: {unlimited: true}}, {key: exempt}]");
    let reply = world.ask("user=a other=a vip=a exempt=a user=a,deeper=b");
    assert_eq!(reply.remaining(), [6, 0, u32::MAX, 0, 0]);
    assert_eq!(reply.reset(), 9, "8.57 s until the bucket is fresh");
    let limits: Vec<_> =
        reply.response.statuses.iter().filter_map(|status| status.current_limit.as_ref()).collect();
    let [limit] = limits[..] else { panic!("{limits:?}") };
    assert_eq!(
        (limit.requests_per_unit, limit.unit(), limit.name.as_str()),
        (7, Unit::Minute, "users")
    );
    assert!(
        reply.is_ok()
            && reply.response.response_headers_to_add.is_empty()
            && reply.response.dynamic_metadata.is_none()
    );
}

fn a_list_shows_the_longest_refusal_or_the_least_room(store: Store) {
    let world = store
        .world("[{key: user, rate_limit: [{name: spike, rate: 2/s}, {name: plan, rate: 4/hour}]}]");
    let shown = |time| {
        let status = world.at(time).ask("user=a").response.statuses.remove(0);
        format!("{} {}", status.current_limit.unwrap().name, status.limit_remaining)
    };
    assert_eq!(
        [0.0, 1.0, 2.0, 2.0, 2.0].map(shown),
        ["spike 1", "spike 1", "spike 1", "spike 0", "plan 0"]
    );
}

fn every_refusing_status_gives_the_whole_requests_wait(store: Store) {
    let world = store
        .world("[{key: short, rate_limit: {rate: 1/s}}, {key: long, rate_limit: {rate: 1/min}}]");
    world.ask("short=a long=a");
    let refusal = world.ask("short=a long=a");
    assert_eq!(
        (refusal.reset(), refusal.retry(), refusal.blame()),
        (60, Some((60, 60_000)), "long: limit".into())
    );
}

fn periods_are_given_in_the_protocols_units(store: Store) {
    let limit_of = |rate: &str, own| {
        let world = store.world(&format!("[{{key: user, rate_limit: {{rate: {rate}}}}}]"));
        let mut message =
            rls::RateLimitRequest::decode(&*request(DOMAIN, &["user=a"]).encode_to_vec()).unwrap();
        message.descriptors[0].limit = own;
        let decision = world.send_encoded(&message.encode_to_vec()).unwrap().decision;
        let limit = response::write(&decision, &Request::default(), &AnswerOptions::default())
            .statuses
            .remove(0)
            .current_limit
            .unwrap();
        format!("{} {:?} {:?}", limit.requests_per_unit, limit.unit(), limit.unit_multiplier)
    };
    assert_eq!(limit_of("9/10s", None), "9 Second Some(10)");
    assert_eq!(limit_of("9/120s", None), "9 Minute Some(2)");
    assert_eq!(limit_of("9/week", None), "9 Week None");
    assert_eq!(limit_of("9/500ms", None), "18 Second None");
    let own = |multiple| {
        Some(RateLimitOverride { requests_per_unit: 3, unit: 1, unit_multiplier: Some(multiple) })
    };
    assert_eq!(limit_of("9/week", own(30)), "3 Second Some(30)");
    assert_eq!(limit_of("9/week", own(u32::MAX)), "3 Year Some(10)");
}

fn any_bytes_are_limited_and_distinct_descriptors_never_share(store: Store) {
    let world = store.world("[{key: a, rate_limit: {rate: 1/hour}, descriptors: [{key: b, rate_limit: {rate: 1/hour}}]}]");
    let long = |last: u8| [vec![b'x'; 60_000], vec![last]].concat();
    let values = [
        b"".to_vec(),
        vec![0xff],
        vec![0xfe],
        b"\\xff".to_vec(),
        vec![0],
        b"x_b_y".to_vec(),
        b"x\0b\0y".to_vec(),
        long(1),
        long(2),
    ];
    let mut descriptors: Vec<_> = values.iter().map(|value| vec![Entry::new("a", value)]).collect();
    descriptors.extend(
        [("x", "y"), ("xb", "y"), ("x", "by"), ("", "")]
            .map(|(a, b)| vec![Entry::new("a", a), Entry::new("b", b)]),
    );
    for expected in [true, false] {
        for entries in &descriptors {
            let request = Request {
                domain: DOMAIN.into(),
                descriptors: vec![entries.clone().into()],
                ..Request::default()
            };
            assert_eq!(world.decide(&request).unwrap().is_ok(), expected, "{entries:?}");
        }
    }
}

fn only_a_malformed_request_is_an_error(store: Store) {
    let world = store.world("[{key: user, rate_limit: {rate: 1/hour}}]");
    let users = |count: usize| {
        request_of(DOMAIN, (0..count).map(|user| descriptor(&format!("user={user}"))))
    };
    let error = |request| world.send_request(&request).err();
    assert_eq!(error(request("", &["user=a"])), Some(Error::EmptyDomain));
    assert_eq!(
        [0, 1_024, 1_025].map(|count| error(users(count))),
        [Some(Error::NoDescriptors), None, Some(Error::TooManyDescriptors)]
    );
    assert!(world.send([Default::default()]).is_ok(), "a descriptor with no entries");
    assert_eq!(
        world.send_request(&request("unknown", &["user=0", "a=b"])).unwrap().remaining(),
        [0, 0]
    );
    assert_eq!(world.metrics().sum("tollbar_unknown_domain_total", &[]), 1.0);
    assert_eq!(world.metrics().sum("tollbar_errors_total", &[("kind", "invalid_request")]), 3.0);
}

fn metrics_count_decisions_hits_and_reasons(store: Store) {
    let world = store.world("[{key: user, rate_limit: [{rate: 10/hour}, {rate: 99/day}]}, {key: api_key, value: hunter2, rate_limit: {rate: 1/s}}]");
    assert_eq!(world.tally(12, "user=a other=a"), "++++++++++--");
    let metrics = world.metrics();
    let of_user = |name, more: &[_]| {
        metrics.sum(name, &[&[("domain", DOMAIN), ("rule", "user")], more].concat())
    };
    assert_eq!(
        ["ok", "over_limit"]
            .map(|result| of_user("tollbar_decisions_total", &[("result", result)])),
        [10.0, 2.0]
    );
    assert_eq!(of_user("tollbar_refusals_total", &[("reason", "limit")]), 2.0);
    assert_eq!(
        [of_user("tollbar_hits_total", &[]), of_user("tollbar_near_limit_total", &[])],
        [12.0, 2.0]
    );
    assert_eq!(metrics.sum("tollbar_unmatched_total", &[]), 12.0);
    assert!(!metrics.text.contains("hunter2") && metrics.text.contains("api_key_#"));
}

fn a_shadow_limit_of_a_list_never_refuses_and_stays_out_of_headers(store: Store) {
    let world = store.world(
        "[{key: user, quota_mode: true, rate_limit: [{name: plan, rate: 3/hour}, {name: trial, rate: 1/day, shadow_mode: true}, {rate: 9/s}]},
          {key: ours, shadow_mode: true, rate_limit: {rate: 1/day}},
          {key: theirs, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}]",
    );
    let shown = |entries| {
        let reply = world.ask(entries);
        let limit = reply.response.statuses[0].current_limit.as_ref();
        (reply.is_ok(), limit.map(|limit| limit.requests_per_unit), reply.blame())
    };
    assert_eq!(shown("user=a"), (true, Some(3), String::new()));
    assert_eq!(
        [shown("user=a"), shown("user=a")],
        [(); 2].map(|()| (true, Some(3), "trial: limit".into()))
    );
    assert_eq!(shown("user=a"), (false, Some(3), "plan: limit".into()));
    assert_eq!(world.ask("user=a").retry(), Some((1_200, 1_200_000)));
    assert_eq!(
        world.metrics().sum("tollbar_decisions_total", &[("rule", "trial"), ("result", "shadow")]),
        4.0
    );
    assert_eq!([shown("ours=a").1, shown("theirs=a").1], [None, Some(1)]);
}

fn a_value_too_costly_to_match_is_refused_for_that_reason(store: Store) {
    let words: Vec<_> = (0..300).map(|number| format!("w{number}x")).collect();
    let rule = |word| {
        format!(
            "{{key: agent, regex: '(?i){word}.*bot[0-9]', rate_limit: {{name: bots, rate: 5/s}}}}"
        )
    };
    let rules: Vec<_> = words.iter().map(rule).collect();
    let world =
        store.world(&format!("[{}, {{key: org, rate_limit: {{rate: 5/day}}}}]", rules.join(", ")));
    let refusal = world.ask(&format!("org=a agent={}", (words.concat() + "bot").repeat(40)));
    assert_eq!(
        (refusal.is_ok(), refusal.blame(), refusal.retry()),
        (false, "bots: too_costly".into(), None)
    );
    assert_eq!(world.ask("org=a agent=Mozilla/5.0").remaining(), [4, 0], "it charged nothing");
}
