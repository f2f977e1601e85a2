//! What a control plane sends.

use prost::Message;
use tollbar::proto::envoy::service::discovery::v3::DiscoveryResponse;
use tollbar::proto::ratelimit::config::ratelimit::v3::{RateLimitConfig, Rule};
use tollbar::rules::{Census, Options};
use tollbar::source::xds;

use super::{ask_every_rule, limiter};

/// Reads the input as one resource, and as a response.
pub fn wire(input: &[u8]) {
    let mut census = Census::default();
    xds::count_resource(input, &mut census);
    if let Ok(config) = RateLimitConfig::decode(input) {
        let (rules, replaced) = sizes(&config.descriptors);
        assert!(census.rules >= rules && census.replaced >= replaced, "the walk counts too few");
    }
    let Ok(response) = xds::decode_response(input.to_vec().into()) else { return };
    assert_eq!(DiscoveryResponse::decode(input).as_ref(), Ok(&response));
    match xds::compile(&response.resources, Options::default()) {
        Ok(rules) => ask_every_rule(&limiter(rules)),
        Err(errors) => assert!(!errors.to_string().is_empty()),
    }
}

/// The number of rules at any depth, and of their items of `replaces`.
fn sizes(rules: &[Rule]) -> (usize, usize) {
    rules.iter().fold((0, 0), |(count, replaced), rule| {
        let below = sizes(&rule.descriptors);
        let own = rule.rate_limit.as_ref().map_or(0, |limit| limit.replaces.len());
        (count + 1 + below.0, replaced + own + below.1)
    })
}
