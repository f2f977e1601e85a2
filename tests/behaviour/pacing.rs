//! How leaky buckets delay calls.

use tollbar::algorithm::MILLISECOND;

use super::world::Store;
use crate::support::Answer;
use crate::support::grpc::{costing, refunding};

super::on_every_store!(
    a_full_queue_refuses_until_a_slot_frees,
    a_slot_past_the_deadline_is_refused_and_not_taken,
    held_calls_are_capped_and_greedy_buckets_leave_room_for_others,
    proxy_pacing_answers_at_once_with_a_header,
    a_cost_takes_as_many_slots_and_a_refund_frees_none,
    each_bucket_books_its_own_slot,
    one_clients_slow_bucket_does_not_close_a_shared_one,
    shadows_and_looks_never_delay,
);

const FIVE_A_SECOND: &str = "[{key: vendor, rate_limit: {rate: 5/s, queue: 3}}]";

fn a_full_queue_refuses_until_a_slot_frees(store: Store) {
    let world = store.world(FIVE_A_SECOND);
    assert_eq!([(); 4].map(|()| world.ask("vendor=a").hold_ms()), [0, 200, 400, 600]);
    let refusal = world.ask("vendor=a");
    assert_eq!((refusal.blame(), refusal.retry()), ("vendor: queue_full".into(), Some((1, 200))));
    assert_eq!(world.at(0.2).ask("vendor=a").hold_ms(), 600);
}

fn a_slot_past_the_deadline_is_refused_and_not_taken(store: Store) {
    let mut world = store.world("[{key: vendor, rate_limit: {rate: 1/s, queue: 9}}]");
    world.timeout = Some(2_000 * MILLISECOND);
    assert_eq!([(); 2].map(|()| world.ask("vendor=a").hold_ms()), [0, 1_000]);
    let refusal = world.ask("vendor=a");
    assert_eq!((refusal.blame(), refusal.retry()), ("vendor: deadline".into(), Some((1, 100))));
    world.timeout = None;
    assert_eq!(world.ask("vendor=a").hold_ms(), 2_000);
}

fn held_calls_are_capped_and_greedy_buckets_leave_room_for_others(store: Store) {
    let rules = "[{key: vendor, rate_limit: {rate: 5/s, queue: 100}}]";
    let world = store.world_with(rules, |options| options.max_held = 16);
    let greedy = ["vendor=a", "vendor=b", "vendor=c"].into_iter().cycle().take(60);
    let mut held: Vec<_> = greedy.map(|vendor| world.ask(vendor)).collect();
    assert_eq!(held.last().unwrap().blame(), "vendor: max_held");
    assert_eq!(world.metrics().sum("tollbar_held_calls", &[]), 12.0, "a quarter each");
    for polite in ["vendor=d", "vendor=e", "vendor=f", "vendor=g"] {
        held.extend([(); 2].map(|()| world.ask(polite)));
        assert_eq!(held.last().unwrap().hold_ms(), 200);
    }
    assert_eq!(world.metrics().sum("tollbar_held_calls", &[]), 16.0);
    assert_eq!(world.tally(2, "vendor=h"), "+-", "a call that need not wait still passes");
    held.clear();
    assert_eq!(world.ask("vendor=a").hold_ms(), 1_000);
    assert_eq!(world.metrics().sum("tollbar_held_calls", &[]), 0.0);
}

fn proxy_pacing_answers_at_once_with_a_header(store: Store) {
    let rules = "[{key: vendor, rate_limit: {rate: 3/10s, queue: 5, pacing: proxy}}]";
    let mut world = store.world_with(rules, |options| options.max_held = 0);
    world.timeout = Some(2_000 * MILLISECOND);
    let replies = [(); 3].map(|()| world.ask("vendor=a"));
    assert!(replies.iter().all(|reply| reply.is_ok() && reply.hold_ms() == 0));
    let delays = replies
        .each_ref()
        .map(|reply| reply.response.request_header("x-envoy-fault-delay-request"));
    assert_eq!(delays, [None, Some("3334"), Some("6667")]);
}

fn a_cost_takes_as_many_slots_and_a_refund_frees_none(store: Store) {
    let world = store.world(FIVE_A_SECOND);
    assert_eq!(world.send([costing("vendor=a", 3)]).hold_ms(), 0);
    assert!(world.send([refunding("vendor=a", 3)]).is_ok());
    assert_eq!(
        world.send([costing("vendor=a", 5)]).hold_ms(),
        600,
        "the queue counts only the slots ahead"
    );
    assert_eq!(world.ask("vendor=a").retry(), Some((1, 1_000)));
}

fn each_bucket_books_its_own_slot(store: Store) {
    let world = store.world("[{key: slow, rate_limit: {rate: 1/s, queue: 5, pacing: proxy}}, {key: fast, rate_limit: {rate: 10/s, queue: 50}}]");
    world.ask("slow=a fast=a");
    let both = world.ask("slow=a fast=a");
    assert_eq!(
        (both.hold_ms(), both.response.request_header("x-envoy-fault-delay-request")),
        (100, Some("900"))
    );
    assert_eq!(world.ask("fast=a").hold_ms(), 200);
}

fn one_clients_slow_bucket_does_not_close_a_shared_one(store: Store) {
    let world = store.world(
        "[{key: user, rate_limit: {rate: 6/min, queue: 5, pacing: proxy}},
          {key: backend, rate_limit: {rate: 100/s, queue: 100, pacing: proxy}}]",
    );
    assert_eq!(world.tally(9, "user=greedy backend=b"), "++++++---");
    for other in 0..95 {
        let reply = world.ask(&format!("user={other} backend=b"));
        assert_eq!((reply.is_ok(), reply.decision.delay), (true, (6 + other) * 10 * MILLISECOND));
    }
}

fn shadows_and_looks_never_delay(store: Store) {
    let shadowed = FIVE_A_SECOND.replace("key: vendor", "key: vendor, shadow_mode: true");
    for world in
        [store.world(&shadowed), store.world_with(FIVE_A_SECOND, |options| options.shadow = true)]
    {
        let replies = [(); 5].map(|()| world.ask("vendor=a"));
        assert!(replies.iter().all(|reply| reply.is_ok() && reply.decision.delay == 0));
        assert_eq!(replies[4].blame(), "vendor: queue_full");
    }
    let world = store.world(FIVE_A_SECOND);
    world.ask("vendor=a");
    assert_eq!(world.send([costing("vendor=a", 0)]).decision.delay, 0);
}
