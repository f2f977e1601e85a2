//! The Prometheus text of the rules' counters. A registry could take no break in rendering them.

use foldhash::{HashMap, HashMapExt};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};
use smallvec::SmallVec;

use super::metrics::{RULE_COUNTERS, Readings};
use super::page::Page;
use super::registry::key;
use super::series::{Reason, Ruling, Series};

struct Lines {
    name: &'static str,
    help: &'static str,
    page: Option<Page>,
}

impl Lines {
    fn add(&mut self, labels: &LabelSet, last_label: Option<(&'static str, &str)>, count: u64) {
        let Self { name, help, .. } = *self;
        let page = self.page.get_or_insert_with(|| {
            let mut page = Page::default();
            write_help_line(page.end(), name, None, None, help);
            write_type_line(page.end(), name, None, None, "counter");
            page
        });
        write_metric_line(page.end(), name, None, labels, last_label, count, None);
    }
}

fn labels(pairs: &[(&'static str, &str)]) -> LabelSet {
    LabelSet::from_key_and_global(&key("", pairs), &Default::default())
}

pub fn render(readings: &Readings, page: &mut Page) {
    // Rules with the same name add up in one series.
    let mut by_name = HashMap::<_, SmallVec<[&Series; 1]>>::with_capacity(readings.series.len());
    for series in readings.shown_series() {
        by_name.entry((&*series.name.domain, &*series.name.rule)).or_default().push(series);
    }
    let mut families = RULE_COUNTERS.map(|(name, help)| Lines { name, help, page: None });
    let [decisions, refusals, hits, near_limit, unmatched] = &mut families;
    let shows_idle = readings.shows_idle();
    for ((domain, rule), namesakes) in by_name {
        let labels = labels(&[("domain", domain), ("rule", rule)]);
        let total = |count: &dyn Fn(&Series) -> u64| {
            namesakes.iter().map(|series| count(series)).fold(0, u64::wrapping_add)
        };
        for ruling in Ruling::ALL {
            let count = total(&|series| series.decisions(ruling));
            if count > 0 || shows_idle && ruling != Ruling::Lifted {
                decisions.add(&labels, Some(("result", ruling.name())), count);
            }
        }
        for reason in Reason::ALL {
            let count = total(&|series| series.refusals(reason).get());
            if count > 0 {
                refusals.add(&labels, Some(("reason", reason.name())), count);
            }
        }
        hits.add(&labels, None, total(&Series::total_hits));
        let count = total(&|series| series.near_limit.get());
        if count > 0 || shows_idle {
            near_limit.add(&labels, None, count);
        }
    }
    for (domain, count) in &readings.unmatched {
        unmatched.add(&labels(&[("domain", domain)]), None, *count);
    }
    families.into_iter().filter_map(|lines| lines.page).for_each(|lines| page.append(lines));
}
