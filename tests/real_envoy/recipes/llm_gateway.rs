//! `docs/recipes/llm-gateway.md`

use std::thread;
use std::time::{Duration, Instant};

use super::*;
use crate::support::backend::EVENT_STREAM;
use crate::support::{Load, OpenRequest};

pub(super) const RECIPE: Recipe = Recipe {
    name: "llm-gateway",
    domain: "llm",
    more_clusters: &["small_model"],
    has_auth_service: true,
    application: model,
};

pub(super) const USER_STREAMS: usize = 4;
pub(super) const ANN: (&str, &str) = ("authorization", "tenant=acme user=ann");
pub(super) const STREAMED: (&str, &str) = ("accept", EVENT_STREAM);
const FLAT_COST: usize = 4_000;

/// Answers as OpenAI's API does, with the usage that the header `tokens` asks for.
fn model(request: &Request<Bytes>) -> Response<String> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
    let usage = match header("tokens").unwrap_or("1") {
        "fail" => return Response::builder().status(503).body(String::new()).unwrap(),
        "untold" => json!({}),
        count => json!({ "usage": { "total_tokens": count.parse::<u64>().unwrap() } }),
    };
    let (kind, body) = match header("accept") {
        Some(EVENT_STREAM) => {
            (EVENT_STREAM, format!("data: {{\"usage\":null}}\n\ndata: {usage}\n\ndata: [DONE]\n\n"))
        }
        _ => ("application/json; charset=utf-8", usage.to_string()),
    };
    Response::builder().header("content-type", kind).body(body).unwrap()
}

/// Starts `tries` streams at once on a paused backend, and returns those that were admitted.
pub(super) fn open_streams(
    gateway: &Deployment,
    user: (&str, &str),
    tries: usize,
) -> Vec<OpenRequest> {
    let send = |_| OpenRequest::send(gateway.envoy.address(), "/chat", &[user, STREAMED], "{}");
    let mut streams: Vec<_> = (0..tries).map(send).collect();
    streams.retain_mut(|stream| match stream.status() {
        200 => true,
        429 => false,
        other => panic!("status {other}"),
    });
    streams
}

#[test]
#[ignore = "needs envoy and valkey"]
fn the_tokens_in_answers_and_streams_spend_the_tenants_budget() {
    let gateway = RECIPE.start();
    gateway.backend.pause();
    let abandoned = OpenRequest::send(gateway.envoy.address(), "/chat", &[ANN], "{}");
    eventually("it arrives", || gateway.backend.arrivals().len() == 1);
    drop(abandoned);
    gateway.wait_for_usage("tenant=acme,user=ann", "user-streams", "used", 0);
    gateway.backend.resume();

    let whole = ("accept", "application/json");
    let mut spent = 0;
    for (kind, tokens, status, cost) in [
        (whole, "fail", 503, 0),
        (whole, "70000", 200, 70_000),
        (STREAMED, "untold", 200, FLAT_COST),
        (STREAMED, "120000", 200, 120_000),
        (STREAMED, "9000", 200, 9_000),
    ] {
        assert_eq!(gateway.envoy.get("/chat", &[ANN, kind, ("tokens", tokens)]).status, status);
        spent += cost;
        gateway.wait_for_usage("tenant=acme", "tokens", "used", spent);
    }

    let chat = |claims| gateway.envoy.get("/chat", &[("authorization", claims)]);
    assert!(retry_after(&chat("tenant=acme user=bob")) > 20 * 3_600);
    assert_eq!(chat("tenant=globex user=ann").status, 200);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn a_user_gets_four_streams_and_a_tenant_eight() {
    let gateway = RECIPE.start();
    let admitted = |claims| open_streams(&gateway, ("authorization", claims), 10);
    gateway.backend.pause();

    let (mut ann, bob) = (admitted(ANN.1), admitted("tenant=acme user=bob"));
    let (cyd, other) = (admitted("tenant=acme user=cyd"), admitted("tenant=globex user=ann"));
    assert_eq!([&ann, &bob, &cyd, &other].map(Vec::len), [4, 4, 0, 4]);
    assert_eq!(retry_after(&gateway.envoy.get("/chat", &[ANN])), 1);
    assert_eq!(gateway.refusals(&[("reason", "concurrent")]), gateway.refusals(&[]));

    // A stream that its client cuts short frees its place, and is not free of charge.
    ann.pop();
    gateway.wait_for_usage("tenant=acme,user=ann", "user-streams", "used", 3);
    gateway.wait_for_usage("tenant=acme", "tokens", "used", FLAT_COST);
    ann.extend(admitted(ANN.1));
    assert_eq!(ann.len(), USER_STREAMS);

    gateway.backend.resume();
    gateway.wait_for_usage("tenant=acme,user=ann", "tenant-streams", "used", 0);
    assert_eq!(gateway.backend.peak(), 12);
}

/// Waits for its answer, and backs off a little after a refusal.
fn patient(mut request: OpenRequest) {
    if request.status() != 200 {
        thread::sleep(Duration::from_millis(200));
    }
}

/// Leaves while it waits in the queue.
fn impatient(_request: OpenRequest) {
    thread::sleep(Duration::from_millis(200));
}

/// Whether a tenant gets all of 18 calls to the small model, one a second, while two others flood it.
fn serves_a_light_tenant(gateway: &Deployment, heavy_caller: fn(OpenRequest)) -> bool {
    const HEAVY_CALLERS: usize = 60;
    let envoy = gateway.envoy.address();
    let flood = Load::start(HEAVY_CALLERS, move |number| {
        // Ever new users, so that only the tenant's limit holds them.
        let claims = format!("tenant=heavy{} user={number}", number % 2);
        heavy_caller(OpenRequest::send(envoy, "/small/chat", &[("authorization", &claims)], "{}"));
    });
    eventually("the flood is refused", || gateway.refusals(&[]) > 0);

    let start = Instant::now();
    let is_served = (0..18).all(|second| {
        thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
        gateway.envoy.get("/small/chat", &[("authorization", "tenant=light user=ann")]).status
            == 200
    });
    flood.finish();
    is_served
}

#[test]
#[ignore = "needs envoy and valkey"]
fn two_heavy_tenants_leave_a_light_one_all_of_its_calls() {
    let start = Instant::now();
    let gateway = RECIPE.start();
    assert!(serves_a_light_tenant(&gateway, patient));
    assert_eq!(gateway.refusals(&[("rule", "small-model")]), 0);
    assert!(gateway.refusals(&[("rule", "tenant-streams")]) > 0);

    let served = gateway.backend.arrivals().len();
    assert!(served as f64 <= 1.0 + 20.0 * start.elapsed().as_secs_f64(), "{served} is not paced");
}

#[test]
#[ignore = "needs envoy and valkey"]
fn without_the_tenants_limit_they_crowd_it_out() {
    let gateway = RECIPE.start_with("concurrent: 8", "concurrent: 1000");
    assert!(!serves_a_light_tenant(&gateway, patient));
    assert!(gateway.refusals(&[("rule", "small-model")]) > 0);
    assert_eq!(gateway.refusals(&[("rule", "tenant-streams")]), 0);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn the_rate_that_the_manual_suggests_holds_tenants_that_leave_the_queue() {
    const RATE: &str = "{ rate: 4/s, burst: 8, per: [tenant] }";
    assert!(repo_file("docs/recipes/llm-gateway.md").contains(RATE));
    let listed = "- { name: tenant-streams";
    let gateway = RECIPE.start_with(listed, &format!("- {RATE}\n          {listed}"));
    assert!(serves_a_light_tenant(&gateway, impatient));
}
