//! What can be done only once every rule is known.

use foldhash::HashMap;

use super::Compiler;
use crate::algorithm::{Algorithm, Period};
use crate::descriptor::text;
use crate::rules::diagnostics::Excerpt;
use crate::rules::durations::exactly;
use crate::rules::problems::Problems;
use crate::rules::spec::Place;
use crate::rules::{Diagnostic, Diagnostics, Location, MatchKind, Origin, RuleSet};

/// Envoy's own descriptor keys whose values people choose, and which are no part of ordinary keys.
const ENVOY_KEYS: [&str; 3] = ["generic_key", "header_match", "query_match"];

impl Compiler {
    pub(crate) fn finish(self) -> Result<RuleSet, Diagnostics> {
        self.finish_quoting(|_| None)
    }

    pub(in crate::rules) fn finish_quoting(
        mut self,
        quote: impl Fn(Place) -> Option<Excerpt>,
    ) -> Result<RuleSet, Diagnostics> {
        // After an error, the name may belong to a limit that could not be read.
        if self.problems.errors == 0 {
            for name in self.replaced.iter().filter(|name| !self.names.contains(&*name.value)) {
                let shown = text::escaped(name.value.as_bytes());
                let message = format!("no limit is named `{shown}`, so this replaces nothing");
                self.problems.warning(name.place, message);
            }
            self.set.spread_secrets();
            self.set.index(&self.members, &mut self.patterns);
            self.report_hidden();
            self.report_unshared();
            if self.is_compat {
                self.report_joined();
            }
        }
        let diagnostics = self.diagnostics(quote);
        if diagnostics.errors > 0 {
            return Err(diagnostics);
        }
        Ok(RuleSet { warnings: diagnostics, ..self.set })
    }

    fn report_hidden(&mut self) {
        for (hidden, by) in self.set.hidden() {
            let message = format!(
                "this rule never applies, since the first pattern that matches wins: move it above \
                 `{}` at {}",
                self.set.rules[by].path, self.set.rules[by].origin
            );
            self.problems.current_rule = Some(self.set.rules[hidden].path.clone());
            self.problems.warning(self.places[hidden], message);
        }
    }

    /// Limits with one name and `per` are meant to share their usage.
    fn report_unshared(&mut self) {
        let mut first_rules = HashMap::default();
        for (rule, at, per) in self.set.limits_with_per().filter(|(.., per)| !per.keys.is_empty()) {
            let own = &rule.limits()[at];
            let Some(name) = &own.name else { continue };
            let (first, kinds) =
                first_rules.entry((&rule.domain, name, &per.keys)).or_insert((rule, Vec::new()));
            let kind = (own.limit.algorithm, own.limit.period);
            if first.index == rule.index {
                kinds.push(kind);
            } else if !kinds.contains(&kind) {
                let message = format!(
                    "`{}` is {} here and {} at {}, so a client that moves between these rules \
                     starts afresh: give both {}, or two names",
                    text::escaped(name.as_bytes()),
                    kind_in_words(kind),
                    kind_in_words(kinds[0]),
                    first.origin,
                    match [kind.0, kinds[0].0] {
                        [Algorithm::Concurrent, Algorithm::Concurrent] => "one `lease`",
                        _ => "one algorithm and period",
                    }
                );
                self.problems.current_rule = Some(rule.path.clone());
                self.problems.warning(self.places[rule.index], message);
            }
        }
    }

    /// envoyproxy/ratelimit compares `key_value`, so it does not matter there at which `_` a rule
    /// is split. Only a key that starts with one of Envoy's shows that a rule counts on that.
    fn report_joined(&mut self) {
        for rule in self.set.rules.iter().filter(|rule| !rule.spellings.rate) {
            let selector = &rule.selector;
            let split = |key| Some((key, selector.key.strip_prefix(key)?.strip_prefix('_')?));
            if matches!(selector.kind, MatchKind::Exact | MatchKind::Wildcard)
                && let Some((key, rest)) = ENVOY_KEYS.into_iter().find_map(split)
            {
                let rest = text::escaped(rest.as_bytes());
                let message = format!(
                    "envoyproxy/ratelimit also applies this rule to `{key}={rest}_...`, and tollbar \
                     does not: if Envoy sends that, write `key: {key}` and start the value with `{rest}_`"
                );
                self.problems.current_rule = Some(rule.path.clone());
                self.problems.warning(self.places[rule.index], message);
            }
        }
    }

    fn diagnostics(&mut self, quote: impl Fn(Place) -> Option<Excerpt>) -> Diagnostics {
        let Problems { mut kept, errors, warnings, .. } = std::mem::take(&mut self.problems);
        kept.sort_by_key(|problem| (problem.severity, problem.place.source, problem.place.start));
        let locate = |place, rule| {
            let (Origin { source, line }, excerpt) = (self.origin(place), quote(place));
            let column = excerpt.as_ref().map(|excerpt| excerpt.column);
            Location { source, line, column, rule, excerpt }
        };
        let shown = kept.into_iter().map(|problem| Diagnostic {
            severity: problem.severity,
            message: problem.message,
            location: locate(problem.place, problem.rule),
            first: problem.first.map(|first| locate(first, None)),
        });
        Diagnostics { shown: shown.collect(), errors, warnings }
    }
}

fn kind_in_words((algorithm, period): (Algorithm, Period)) -> String {
    match algorithm {
        Algorithm::Concurrent => {
            format!("concurrent with a lease of {}", exactly(period.length()))
        }
        _ => format!("a {algorithm} per {period}"),
    }
}
