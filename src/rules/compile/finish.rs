//! What can be done only once every rule is known.

use super::Compiler;
use crate::descriptor::text;
use crate::rules::diagnostics::Excerpt;
use crate::rules::problems::Problems;
use crate::rules::spec::Place;
use crate::rules::{Diagnostic, Diagnostics, Location, Origin, RuleSet};

impl Compiler {
    pub fn finish(self) -> Result<RuleSet, Diagnostics> {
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
