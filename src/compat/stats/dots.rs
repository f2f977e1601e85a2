//! Rule paths in which a dot only ever separates two levels, for `SANITIZE_DESCRIPTOR_METRIC_DOTS`.

use foldhash::{HashMap, HashSet};

use crate::rules::RuleSet;

/// A path does not say which of its dots came from a key or a value, so this asks the rules.
#[derive(Default)]
pub(crate) struct Paths<'a> {
    /// By domain and path.
    of_rules: HashMap<(&'a str, &'a str), String>,
    /// For each nested rule, its domain and the first word of the key at each level down to it.
    outlines: HashSet<Vec<&'a str>>,
}

impl<'a> Paths<'a> {
    pub(crate) fn of(rules: &'a RuleSet) -> Self {
        let (mut paths, all) = (Self::default(), rules.rules());
        for rule in all {
            let upward = std::iter::successors(Some(rule), |rule| Some(&all[rule.parent?]));
            let levels =
                upward.map(|rule| &rule.path[rule.parent.map_or(0, |at| all[at].path.len() + 1)..]);
            let mut levels: Vec<_> = levels.collect();
            levels.reverse();
            let undotted: Vec<_> = levels.iter().map(|level| level.replace('.', "_")).collect();
            paths.of_rules.insert((&rule.domain, &rule.path), undotted.join("."));
            if rule.parent.is_some() {
                let words = levels.into_iter().map(first_word);
                paths.outlines.insert([&*rule.domain].into_iter().chain(words).collect());
            }
        }
        paths
    }

    /// In a path with a request's values, a level starts where the key of a nested rule follows a dot.
    pub(crate) fn without_inner_dots(&self, domain: &str, path: &str) -> String {
        if let Some(known) = self.of_rules.get(&(domain, path)) {
            return known.clone();
        }
        let mut pieces = path.split('.');
        let mut undotted = pieces.next().unwrap_or_default().to_owned();
        let mut outline = vec![domain, first_word(path)];
        for piece in pieces {
            outline.push(first_word(piece));
            if self.outlines.contains(&outline) {
                undotted.push('.');
            } else {
                outline.pop();
                undotted.push('_');
            }
            undotted.push_str(piece);
        }
        undotted
    }
}

fn first_word(level: &str) -> &str {
    level.split(['_', '.']).next().unwrap_or_default()
}
