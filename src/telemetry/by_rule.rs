//! The metrics whose series come and go with the rules.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::series::{Reason, Ruling, Series};
use super::{Exposition, labels};

/// With more series than this, those that have counted nothing are left out.
const MAX_IDLE_SERIES: usize = 1_000;

/// The series that an exporter shows.
pub(crate) fn shown(all: &[Arc<Series>]) -> impl Iterator<Item = &Series> {
    all.iter().map(Arc::as_ref).filter(|series| all.len() <= MAX_IDLE_SERIES || !series.is_unused())
}

pub(crate) fn write(all: &[Arc<Series>], page: &mut Exposition) {
    // Rules with the same name add up in one series.
    let mut by_name = HashMap::<_, SmallVec<[&Series; 1]>>::default();
    for series in shown(all) {
        by_name.entry((&*series.name.domain, &*series.name.rule)).or_default().push(series);
    }
    // A metric's samples must stand together, so each after the first gets a page of its own.
    let mut pages: [Exposition; 5] = Default::default();
    let [second, third, fourth, fifth, sixth] = &mut pages;
    let mut decisions = page.counter("tollbar_decisions_total", "Descriptors decided by a rule.");
    let mut refusals = second.counter("tollbar_refusals_total", "Refusals, shadow ones included.");
    let mut hits = third.counter("tollbar_hits_total", "Summed costs asked of a rule.");
    let mut near_limit =
        fourth.counter("tollbar_near_limit_total", "Admitted hits above the near-limit ratio.");
    let mut lapsed_leases =
        fifth.counter("tollbar_lapsed_leases_total", "Places that ran out without a release.");
    let mut blocks = sixth.counter("tollbar_blocks_total", "Blocks that a limit started.");
    let shows_idle = all.len() <= MAX_IDLE_SERIES;
    for ((domain, rule), namesakes) in by_name {
        let labels = labels([("domain", domain), ("rule", rule)]);
        let total = |count: &dyn Fn(&Series) -> u64| {
            namesakes.iter().map(|series| count(series)).fold(0, u64::wrapping_add)
        };
        for ruling in Ruling::ALL {
            let count = total(&|series| series.decisions(ruling));
            if count > 0 || shows_idle && !matches!(ruling, Ruling::Lifted | Ruling::Report) {
                decisions.sample(&labels, Some(("result", ruling.name())), count);
            }
        }
        for reason in Reason::ALL {
            let count = total(&|series| series.refusals(reason).get());
            if count > 0 {
                refusals.sample(&labels, Some(("reason", reason.name())), count);
            }
        }
        hits.sample(&labels, None, total(&Series::total_hits));
        let count = total(&|series| series.near_limit.get());
        if count > 0 || shows_idle {
            near_limit.sample(&labels, None, count);
        }
        if let count @ 1.. = total(&|series| series.lapsed_leases.get()) {
            lapsed_leases.sample(&labels, None, count);
        }
        if let count @ 1.. = total(&|series| series.blocks.get()) {
            blocks.sample(&labels, None, count);
        }
    }
    page.0.extend(pages.map(|more| more.0));
}
