//! Errors and warnings while they are being collected.

use std::sync::Arc;

use super::Severity;
use super::spec::Place;

/// Of each severity, this many are kept and the rest only counted.
const MAX_KEPT: usize = 100;
/// Comparing names is quadratic, and a longer one is no typing mistake.
const MAX_COMPARED: usize = 256;

pub(super) struct Problem {
    pub severity: Severity,
    pub message: String,
    pub place: Place,
    /// The earlier of two things that clash.
    pub first: Option<Place>,
    /// The path of the rule, which locates a problem in a source without lines.
    pub rule: Option<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Problems {
    pub kept: Vec<Problem>,
    pub errors: usize,
    pub warnings: usize,
    pub current_rule: Option<Arc<str>>,
}

impl Problems {
    pub(super) fn error(&mut self, place: Place, message: impl Into<String>) {
        self.add(Severity::Error, place, None, message.into());
    }

    pub(super) fn warning(&mut self, place: Place, message: impl Into<String>) {
        self.add(Severity::Warning, place, None, message.into());
    }

    pub(crate) fn clash(&mut self, place: Place, first: Place, message: impl Into<String>) {
        self.add(Severity::Error, place, Some(first), message.into());
    }

    fn add(&mut self, severity: Severity, place: Place, first: Option<Place>, message: String) {
        let rule = self.current_rule.clone().filter(|_| place.line == 0);
        // A mistake under an anchor comes up once for each alias.
        let repeats =
            |kept: &Problem| kept.place == place && kept.message == message && kept.rule == rule;
        if self.kept.iter().any(repeats) {
            return;
        }
        let count = match severity {
            Severity::Error => &mut self.errors,
            Severity::Warning => &mut self.warnings,
        };
        *count += 1;
        if *count <= MAX_KEPT {
            self.kept.push(Problem { severity, message, place, first, rule });
        }
    }
}

/// From 0 for nothing in common to 1 for equal, ignoring letter case.
pub(crate) fn similarity(one: &str, other: &str) -> f64 {
    let [one, other] =
        [one, other].map(|text| text[..text.floor_char_boundary(MAX_COMPARED)].to_lowercase());
    strsim::jaro_winkler(&one, &other)
}

/// The first of the candidates with the highest score.
pub(crate) fn best<T>(candidates: impl Iterator<Item = T>, score: impl Fn(&T) -> f64) -> Option<T> {
    let scored = candidates.map(|candidate| (score(&candidate), candidate));
    scored.min_by(|one, other| other.0.total_cmp(&one.0)).map(|(_, candidate)| candidate)
}

/// The valid name nearest to `written`, or all of them if none is near.
pub(crate) fn suggestion(written: &str, valid: &[&str]) -> String {
    // One slip in a name as short as `key` leaves little similarity.
    let is_near = |name: &&&str| {
        similarity(written, name) > 0.75
            || (written.len() <= name.len() + 1 && strsim::osa_distance(written, name) <= 1)
    };
    match best(valid.iter().filter(is_near), |name| similarity(written, name)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of {}", valid.join(", ")),
    }
}
