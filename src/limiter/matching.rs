//! Finds the rule that speaks for a descriptor.

use std::ops::Range;
use std::sync::Arc;

use super::Descriptor;
use super::active::Active;
use crate::descriptor::DescriptorId;
use crate::rules::{Domain, Rule, Spelling};
use crate::telemetry::series::{Ruling, Series};

pub struct Match<'a> {
    /// `None` also where an override stands in for the whole rule.
    pub rule: Option<&'a Rule>,
    /// For a descriptor with limits.
    pub id: DescriptorId,
    /// Its part of the plan's lines.
    pub lines: Range<usize>,
    pub cost: u64,
    /// What a limit without room means here.
    pub if_over: Ruling,
    /// Counts a limit that the request brings.
    pub override_series: &'a Arc<Series>,
}

impl<'a> Match<'a> {
    #[inline]
    pub fn find(
        active: &'a Active,
        domain: &Domain,
        descriptor: &Descriptor,
        request_cost: u32,
    ) -> Self {
        let found = active.rules.find(domain, &descriptor.entries);
        let is_spelt_with_rate =
            |rule: &&Rule| rule.limits().iter().any(|limit| limit.spelling == Spelling::Rate);
        let rule =
            if descriptor.limit.is_some() { found.filter(is_spelt_with_rate) } else { found };
        let replaced = found.filter(|_| rule.is_none());
        let is_shadow = rule.is_some_and(|rule| rule.shadow);
        Self {
            rule,
            id: DescriptorId([0; 16]),
            lines: 0..0,
            cost: descriptor.cost.unwrap_or(request_cost.max(1).into()),
            if_over: if is_shadow { Ruling::Shadow } else { Ruling::OverLimit },
            override_series: (replaced.and_then(|replaced| active.series(replaced).first()))
                .unwrap_or(&active.domain(domain.index).overrides),
        }
    }
}
