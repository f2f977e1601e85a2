//! What a step expects, and what its calls really got.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use serde::Deserialize;
use serde_saphyr::{Location, Spanned};

use super::problem::Problem;
use super::span::Span;
use crate::algorithm::Micros;
use crate::limiter::{Decision, Status};
use crate::rules::durations::in_words;

type Expected<T> = Option<Spanned<T>>;

#[derive(Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Expect {
    ok: Expected<u64>,
    refused: Expected<u64>,
    shadow_refused: Expected<u64>,
    refused_by: Expected<String>,
    reason: Expected<String>,
    remaining: Expected<u64>,
    retry_after: Expected<Span>,
    delay: Expected<Span>,
    unmatched: Expected<bool>,
}

/// The answers to one step's calls.
#[derive(Default)]
pub(super) struct Answers {
    ok: u64,
    refused: u64,
    shadow_refused: u64,
    /// The name and the path of each limit that refused, in shadow mode or not.
    culprits: BTreeSet<(Arc<str>, Arc<str>)>,
    reasons: BTreeSet<&'static str>,
    /// After the last call, in the descriptor that has the least.
    remaining: Option<u64>,
    /// Of the last call.
    retry_after: Option<Micros>,
    /// The longest.
    delay: Micros,
    /// If no descriptor matches a rule: why not.
    pub unmatched: Option<String>,
}

impl Answers {
    pub(super) fn add(&mut self, decision: &Decision) {
        if decision.is_refused() {
            self.refused += 1;
        } else {
            self.ok += 1;
            self.delay = self.delay.max(decision.delay);
        }
        if let Some(culprit) = decision.culprit() {
            let name = &culprit.series.name;
            self.shadow_refused += u64::from(!decision.is_refused());
            self.culprits.insert((name.rule.clone(), name.path.clone()));
            self.reasons.extend(culprit.reason.map(|reason| reason.name()));
        }
        self.remaining =
            decision.statuses.iter().filter_map(Status::applied).map(|it| it.remaining).min();
        self.retry_after = decision.retry_after;
    }

    fn summary(&self) -> String {
        let mut text = format!("{} ok, {} refused", self.ok, self.refused);
        if self.shadow_refused > 0 {
            text += &format!(", {} refused in shadow mode", self.shadow_refused);
        }
        if !self.culprits.is_empty() {
            text += &format!(" by {}", self.culprit_names());
        }
        text
    }

    fn culprit_names(&self) -> String {
        listed(self.culprits.iter().map(|(name, _)| &**name))
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.collect();
    if names.is_empty() { "no refusal".into() } else { names.join(" and ") }
}

/// What differs, and where the first of it is expected.
#[derive(Default)]
struct Differences {
    first: Option<Location>,
    texts: Vec<String>,
}

impl Differences {
    fn check<T: Display>(
        &mut self,
        field: &str,
        expected: &Expected<T>,
        holds: impl FnOnce(&T) -> bool,
        actual: impl Display,
    ) {
        if let Some(expected) = expected.as_ref().filter(|expected| !holds(&expected.value)) {
            self.first.get_or_insert(expected.referenced);
            self.texts.push(format!("expected {field}: {}, got {actual}", expected.value));
        }
    }
}

impl Expect {
    /// Why no rules could make this fail, if that is so.
    pub(crate) fn why_idle(&self, only_refunds: bool) -> Option<&'static str> {
        if *self == Self::default() {
            Some("this step expects nothing: add `expect`, such as { ok: 1 }")
        } else if only_refunds && self.remaining.is_none() {
            Some("a refund is always OK, so this step cannot fail: expect `remaining`")
        } else {
            None
        }
    }

    pub(crate) fn has_remaining(&self) -> bool {
        self.remaining.is_some()
    }

    /// `step` is where the step is written.
    pub(super) fn failure(&self, answers: &Answers, step: Location) -> Option<Problem> {
        if let (Some(why), None) = (&answers.unmatched, &self.unmatched) {
            let advice =
                "nothing here could be refused; if that is meant, expect `unmatched: true`";
            return Some(Problem::new(step, format!("{why}\n{advice}")));
        }
        let mut differences = Differences::default();
        for (field, expected, actual) in [
            ("ok", &self.ok, answers.ok),
            ("refused", &self.refused, answers.refused),
            ("shadow_refused", &self.shadow_refused, answers.shadow_refused),
        ] {
            differences.check(field, expected, |&count| count == actual, answers.summary());
        }
        let Answers { culprits, reasons, remaining, retry_after, delay, unmatched, .. } = answers;
        let refused_all = |wanted: &String| {
            !culprits.is_empty()
                && culprits.iter().all(|(name, path)| [&**name, path].contains(&&**wanted))
        };
        differences.check("refused_by", &self.refused_by, refused_all, answers.culprit_names());
        let is_only_reason = |wanted: &String| reasons.iter().eq([wanted]);
        differences.check("reason", &self.reason, is_only_reason, listed(reasons.iter().copied()));
        let left = remaining.map_or("no limit".into(), |left| left.to_string());
        differences.check("remaining", &self.remaining, |&it| Some(it) == *remaining, left);
        let wait = retry_after.map_or("none".into(), in_words);
        let is_wait = |span: &Span| retry_after.is_some_and(|wait| span.describes(wait));
        differences.check("retry_after", &self.retry_after, is_wait, wait);
        differences.check("delay", &self.delay, |span| span.describes(*delay), in_words(*delay));
        let matching = unmatched.as_deref().unwrap_or("a rule that matches");
        differences.check("unmatched", &self.unmatched, |&it| it == unmatched.is_some(), matching);
        Some(Problem::new(differences.first?, differences.texts.join("\n")))
    }
}
