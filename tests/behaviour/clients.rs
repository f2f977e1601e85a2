//! Limits counted `per` some entries, and what operators set for one client.

use std::time::Duration;

use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use tollbar::descriptor::pairs::Pairs;
use tollbar::limiter::clients::{Change, ClientError, Difference, Setting, Wanted};

use super::world::{DOMAIN, Store, World};
use crate::support::grpc::{overriding, runtime};

super::on_every_store!(
    an_orgs_keys_share_its_quota_on_every_plan,
    a_refusal_carries_its_limits_message,
    a_set_limit_keeps_usage_and_ends_when_due,
    a_set_limit_scales_the_burst,
    a_grant_counts_once_and_ends_with_its_window,
    a_block_refuses_even_where_no_rule_limits,
    a_block_beats_a_lift_which_beats_a_set_limit_which_beats_an_override,
    mistakes_name_the_nearest,
);

pub const PLANS: &str = "
  - {key: plan, value: free, descriptors: [{key: org, descriptors: [{key: api, rate_limit: [
      {name: spike, rate: 100/s},
      {name: monthly, rate: 2/month, algorithm: fixed_window, per: [org], message: Upgrade now.}]}]}]}
  - {key: plan, value: pro, descriptors: [{key: org, descriptors: [{key: api, rate_limit: [
      {name: spike, rate: 100/s},
      {name: monthly, rate: 5/month, algorithm: fixed_window, per: [org]}]}]}]}
  - {key: user, rate_limit: {rate: 1/day, burst: 2}}
  - {key: tier, rate_limit: {rate: 1/day}}";
const DAY: f64 = 86_400.0;

pub fn rate(limit: Option<&str>, rate: &str) -> Wanted {
    let (limit, rate) = (limit.map(Into::into), rate.into());
    Wanted::Limit { limit, rate, burst: None, timezone: None, starts_on: None }
}

pub fn grant(units: u64, id: &str) -> Wanted {
    Wanted::Grant { limit: None, units, id: id.into() }
}

pub fn change(entries: &str, wanted: Wanted, lasts: Option<Duration>) -> Change {
    let (domain, Pairs(entries)) = (DOMAIN.into(), entries.parse().unwrap());
    Change {
        domain,
        entries,
        client: None,
        wanted,
        lasts,
        reason: "a test".into(),
        is_imported: false,
    }
}

impl World {
    pub fn resolve(
        &self,
        entries: &str,
        wanted: Wanted,
        days: Option<u64>,
    ) -> Result<Setting, ClientError> {
        let change = change(entries, wanted, days.map(|days| Duration::from_secs(days * 86_400)));
        let rules = &self.limiter.active().unwrap().rules;
        runtime().block_on(self.limiter.clients().resolve(rules, &change))
    }

    pub fn put(&self, setting: &Setting) -> Result<Difference, ClientError> {
        runtime().block_on(self.limiter.clients().set(vec![setting.clone()])).map(|all| all[0])
    }

    #[track_caller]
    pub fn set(&self, entries: &str, wanted: Wanted, days: Option<u64>) -> Setting {
        let setting = self.resolve(entries, wanted, days).unwrap();
        self.put(&setting).unwrap();
        setting
    }

    #[track_caller]
    pub fn remove(&self, setting: &Setting) {
        let removed = runtime().block_on(self.limiter.clients().remove(&[setting.id]));
        assert_eq!(removed.unwrap().len(), 1);
    }
}

fn an_orgs_keys_share_its_quota_on_every_plan(store: Store) {
    let world = store.world(PLANS);
    assert_eq!(world.tally(1, "plan=free,org=acme,api=a"), "+");
    assert_eq!(world.tally(2, "plan=free,org=acme,api=b"), "+-");
    assert_eq!(world.tally(4, "plan=pro,org=acme,api=c"), "+++-");
    assert_eq!(world.tally(3, "plan=free,org=other,api=a"), "++-");
}

fn a_refusal_carries_its_limits_message(store: Store) {
    let world = store.world(PLANS);
    let bodies = [0; 3].map(|_| world.ask("plan=free,org=acme,api=a").response.raw_body);
    assert_eq!(bodies, [&b""[..], b"", b"Upgrade now."]);
    assert_eq!(world.tally(1, "tier=1"), "+");
    assert_eq!(world.ask("tier=1").response.raw_body, b"");
}

fn a_set_limit_keeps_usage_and_ends_when_due(store: Store) {
    let (world, call) = (store.world(PLANS), "plan=free,org=acme,api=a");
    assert_eq!(world.tally(3, call), "++-");
    world.set("org=acme", rate(Some("monthly"), "4/month"), Some(7));
    assert_eq!(world.tally(1, call), "+");
    assert_eq!(world.tally(3, "plan=free,org=other,api=a"), "++-");
    assert_eq!(world.at(7.0 * DAY).tally(1, call), "-");
    // The whole descriptor names the same client.
    world.set(call, rate(Some("monthly"), "5/month"), Some(7));
    assert_eq!(world.tally(3, "plan=free,org=acme,api=b"), "++-");
}

fn a_set_limit_scales_the_burst(store: Store) {
    let world = store.world(PLANS);
    world.set("user=a", rate(None, "3/day"), Some(1));
    assert_eq!(world.tally(7, "user=a"), "++++++-");
}

fn a_grant_counts_once_and_ends_with_its_window(store: Store) {
    let (world, call) = (store.world(PLANS), "plan=free,org=acme,api=a");
    assert_eq!(world.tally(3, call), "++-");
    let first = world.set("org=acme", grant(2, "invoice-1"), None);
    assert_eq!(world.put(&first).unwrap(), Difference::Unchanged);
    world.set("org=acme", grant(1, "invoice-2"), None);
    assert_eq!(world.tally(4, call), "+++-");
    assert_eq!(world.at(31.0 * DAY).tally(3, call), "++-");
}

fn a_block_refuses_even_where_no_rule_limits(store: Store) {
    let world = store.world(PLANS);
    world.set("address=a", Wanted::Block, Some(1));
    let refused = world.at(400.0).ask("tier=1 address=a");
    assert_eq!(refused.retry(), Some((86_000, 86_000_000)));
    assert_eq!(refused.blame(), "(block): blocked");
    let statuses = &refused.response.statuses;
    assert_eq!((statuses[0].code, statuses[1].code, &statuses[1].current_limit), (1, 2, &None));
    assert_eq!(world.metrics().sum("tollbar_client_settings", &[("kind", "block")]), 1.0);
    // The refused request cost its other descriptor nothing.
    assert_eq!(world.at(DAY - 1.0).tally(2, "tier=1"), "+-");
    assert_eq!(world.at(DAY).tally(1, "address=a"), "+");

    world.set("org=acme", Wanted::Block, Some(1));
    assert_eq!(world.tally(1, "plan=pro,org=acme,api=any"), "-");
}

fn a_block_beats_a_lift_which_beats_a_set_limit_which_beats_an_override(store: Store) {
    let world = store.world(PLANS);
    let passes = || world.send([overriding("tier=a", 10, RateLimitUnit::Day)]).is_ok();
    let limit = world.set("tier=a", rate(None, "2/day"), Some(1));
    assert_eq!([0; 3].map(|_| passes()), [true, true, false]);
    let lift = world.set("tier=a", Wanted::Lift, Some(1));
    assert!(passes());
    let block = world.set("tier=a", Wanted::Block, Some(1));
    assert!(!passes());
    world.remove(&block);
    assert!(passes());
    world.remove(&lift);
    assert!(!passes());
    world.remove(&limit);
    assert!(passes());
}

fn mistakes_name_the_nearest(store: Store) {
    let world = store.world(PLANS);
    let whole = "plan=pro,org=acme,api=a";
    for (entries, wanted, nearest) in [
        (whole, rate(Some("montly"), "9/month"), "monthly"),
        (whole, rate(Some("monthly"), "9/day"), "9/month"),
        ("user=a", grant(1, "id"), "fixed window"),
    ] {
        let error = world.resolve(entries, wanted, Some(1)).unwrap_err().to_string();
        assert!(error.contains(nearest), "{error}");
    }
}
