//! What only a server can add to an explanation: settings, buckets, the last refusal and a standing.

use super::client::Client;
use super::exchange::outage_warning;
use super::explanation::Explanation;
use super::lifts::LiftSummary;
use super::rule_summary::LimitSummary;
use super::setting_summary::SettingSummary;
use super::standing::{LastRefusal, Standing};
use crate::algorithm::{Micros, SECOND};
use crate::limiter::clients::{Setting, SettingKind};
use crate::limiter::{BucketUsage, Limiter};
use crate::rules::{Rule, RuleSet};

/// A bucket that has room between two refusals must not pass for a healthy one.
const JUST_NOW: Micros = 10 * SECOND;

impl Explanation {
    /// `rules` are those that the explanation was made from.
    pub(super) async fn add_state(&mut self, limiter: &Limiter, rules: &RuleSet, client: &Client) {
        let (domain, now) = (client.domain.as_bytes(), limiter.clock().now());
        let settings = limiter.settings_for(domain, &client.descriptor).unwrap_or_default();
        let find = |kind| settings.iter().find(|setting| setting.kind() == Some(kind));
        self.settings = settings.iter().map(|it| SettingSummary::new(it, now)).collect();
        self.lift = find(SettingKind::Lift).map(|lift| LiftSummary::new(lift, now.steady));
        self.last_refusal =
            client.refused.as_ref().map(|it| LastRefusal::new(it, client.is_shadowed, now.steady));
        self.notes.extend(outage_warning(limiter));

        let rule = rules.rule_for(domain, &client.descriptor.entries);
        let mut buckets = self.read_buckets(limiter, client).await;
        let sent = take_sent_limit(&mut buckets, client, find(SettingKind::Limit));
        if let Some(usage) = &sent {
            self.sent_limit = Some(LimitSummary::of_override(usage));
            self.summary = format!("Limited by Envoy's own limit. Without it: {}", self.summary);
        }
        self.show_buckets(rule, &buckets);

        let is_shadowed = |usage: &BucketUsage| {
            let configured = rule.and_then(|rule| Some((rule, rule.limits().get(usage.position)?)));
            configured.is_some_and(|(rule, limit)| rule.shadow || limit.shadow)
        };
        let is_spent = |usage: &BucketUsage| usage.wait != Some(0);
        let mut enforced = buckets.iter().filter(|it| !is_shadowed(it)).chain(&sent);
        let is_refused = !limiter.options().shadow && enforced.any(is_spent);
        let all = || buckets.iter().chain(&sent);
        let is_fresh = all().all(|usage| usage.in_use == 0 && usage.offences == 0);
        let is_blocked = find(SettingKind::Block).is_some() || all().any(BucketUsage::is_blocking);
        self.standing = match () {
            () if is_blocked => Some(Standing::Blocked),
            () if self.lift.is_some() => Some(Standing::Lifted),
            () if all().next().is_none() => None,
            () if is_refused => Some(Standing::Refused),
            () if was_just_refused(client, is_fresh, now.steady) => Some(Standing::JustRefused),
            () if all().any(is_spent) => Some(Standing::Shadow),
            () if is_fresh => Some(Standing::Fresh),
            () => Some(Standing::Allowed),
        };
        self.headline = self.standing.map(|standing| standing.headline().into());
        if limiter.options().shadow {
            self.notes.push("The server runs with --shadow, so it refuses nothing.".into());
        }
    }

    async fn read_buckets(&mut self, limiter: &Limiter, client: &Client) -> Vec<BucketUsage> {
        let (domain, descriptor) = (client.domain.as_bytes(), &client.descriptor);
        let buckets = match limiter.inspect(domain, descriptor).await {
            Ok(buckets) => buckets,
            Err(error) => {
                self.notes.push(format!(
                    "These are this replica's own counts, as {error}. A limit without any follows its on_store_failure."
                ));
                limiter.inspect_alone(domain, descriptor).await.unwrap_or_default()
            }
        };
        if let Some(replicas @ 2..) = buckets.first().map(|usage| usage.limit.replicas) {
            self.notes.push(format!("This replica enforces 1/{replicas} of each limit."));
        }
        buckets
    }

    fn show_buckets(&mut self, rule: Option<&Rule>, buckets: &[BucketUsage]) {
        let (Some(rule), Some(summary)) = (rule, &mut self.rule) else { return };
        for (at, (shown, configured)) in summary.limits.iter_mut().zip(rule.limits()).enumerate() {
            if let Some(usage) = buckets.iter().find(|usage| usage.position == at) {
                *shown = LimitSummary::for_client(configured, usage);
            }
        }
    }
}

fn was_just_refused(client: &Client, is_fresh: bool, now: Micros) -> bool {
    client.refused.as_ref().is_some_and(|refused| {
        // Fresh buckets have been reset since, unless the cost was too high even for them.
        let was_reset = is_fresh && refused.item.refusal.cost <= 1;
        !client.is_shadowed && !was_reset && now < refused.last + JUST_NOW
    })
}

/// Takes out the bucket that Envoy's limit governs, unless a limit that was set beats that.
fn take_sent_limit(
    buckets: &mut Vec<BucketUsage>,
    client: &Client,
    set_limit: Option<&Setting>,
) -> Option<BucketUsage> {
    let sent = client.descriptor.limit?;
    let is_governed = |usage: &BucketUsage| {
        sent.applies_to(&usage.limit)
            && (set_limit.is_none() || usage.limit.count == u64::from(sent.count))
    };
    buckets.iter().position(is_governed).map(|at| buckets.remove(at))
}
