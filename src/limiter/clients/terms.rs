//! What all of one client's settings come to, for one decision.

use smallvec::SmallVec;

use super::setting::{Effect, LimitKey, Setting};
use crate::algorithm::{Limit, MAX_COUNT, Micros};
use crate::rules::RuleLimit;

#[derive(Default)]
pub(crate) struct ClientTerms {
    pub is_lifted: bool,
    /// On the steady clock.
    pub blocked_until: Option<Micros>,
    /// Set limits and grants.
    of_limits: SmallVec<[Effect; 1]>,
}

impl ClientTerms {
    #[inline]
    pub(super) fn add(&mut self, setting: &Setting) {
        match setting.effect {
            Some(Effect::Lift) => self.is_lifted = true,
            Some(Effect::Block) => self.blocked_until = Some(setting.until),
            effect => self.of_limits.extend(effect),
        }
    }

    pub(crate) fn sets(&self, configured: &RuleLimit) -> bool {
        let key = LimitKey::of(configured);
        self.of_limits.iter().any(|effect| matches!(effect, Effect::Limit { of, .. } if *of == key))
    }

    /// Changes `limit`, which is `configured` with any override from the request.
    #[inline]
    pub(crate) fn adjust(&self, configured: &RuleLimit, limit: &mut Limit) {
        if self.of_limits.is_empty() {
            return;
        }
        let (key, mut granted) = (LimitKey::of(configured), 0_u64);
        for &effect in &self.of_limits {
            match effect {
                Effect::Limit { of, count, burst, calendar } if of == key => {
                    let burst = burst.filter(|_| !limit.algorithm.is_window()).map(u64::from);
                    limit.size = burst.or_else(|| scaled_size(&configured.limit, count));
                    limit.calendar = calendar.unwrap_or(limit.calendar);
                    limit.count = count;
                }
                Effect::Grant { to, units } if to == key => granted = granted.saturating_add(units),
                _ => {}
            }
        }
        limit.count = limit.count.saturating_add(granted).min(MAX_COUNT);
    }
}

/// The burst or queue that is to `count` as the rule's is to its own count.
fn scaled_size(rule: &Limit, count: u64) -> Option<u64> {
    let size = rule.size?;
    let scaled = (u128::from(size) * u128::from(count)).checked_div(rule.count.into())?;
    Some((scaled.min(MAX_COUNT.into()) as u64).max(size.min(1)))
}
