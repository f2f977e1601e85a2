//! Turns dotted stat names into names with labels, by a statsd_exporter mapping file.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use regex::Regex;
use serde::Deserialize;

use super::RULES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Counter,
    Gauge,
    #[serde(alias = "observer")]
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MatchType {
    Glob,
    Regex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Map,
    Drop,
}

/// The format's other fields tune statsd_exporter itself, and are skipped.
#[derive(Deserialize)]
struct File {
    #[serde(default)]
    defaults: Written,
    mappings: Vec<Written>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Written {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<MatchType>,
    match_metric_type: Option<Kind>,
    action: Option<Action>,
    name: String,
    labels: BTreeMap<String, String>,
    scale: Option<f64>,
}

/// The default maps nothing.
#[derive(Clone, Debug, Default)]
pub struct Mapper(Vec<(Regex, Written)>);

#[derive(Debug, PartialEq)]
pub struct Mapped {
    pub name: String,
    pub labels: Vec<(String, String)>,
    /// Multiplies a timer's milliseconds.
    pub scale: f64,
}

impl Mapper {
    /// `source` is a file's path, or the YAML itself in braces.
    pub fn load(source: &str) -> anyhow::Result<Self> {
        let text = if source.starts_with('{') {
            source.to_owned()
        } else {
            std::fs::read_to_string(source).context("cannot read the file")?
        };
        Self::compile(serde_saphyr::from_str(&text)?)
    }

    /// Gives the names and labels that upstream has without a mapping file.
    pub(crate) fn standard(timer_scale: f64) -> Self {
        let mapping = |pattern: &str, name: &str, labels: &[&str]| Written {
            pattern: format!("^{pattern}$"),
            match_type: Some(MatchType::Regex),
            name: format!("ratelimit_service_{name}"),
            labels: (1..)
                .zip(labels)
                .map(|(at, &label)| (label.into(), format!("${at}")))
                .collect(),
            ..Written::default()
        };
        let (rules, part) = (regex::escape(RULES), r"\.([^.]*)");
        let stat = r"\.(total_hits|within_limit|over_limit|near_limit|shadow_mode)";
        let mappings = vec![
            mapping(&format!("{rules}{part}{part}{stat}"), "rate_limit_$3", &["domain", "key1"]),
            mapping(
                &format!(r"{rules}{part}{part}{part}(?:\..*)?{stat}"),
                "rate_limit_$4",
                &["domain", "key1", "key2"],
            ),
            mapping(
                r".*\.call\.should_rate_limit\.(\w+_error)",
                "should_rate_limit_error",
                &["err_type"],
            ),
            mapping(r"ratelimit_server\.(\w+)\.total_requests", "total_requests", &["grpc_method"]),
            Written {
                scale: Some(timer_scale),
                ..mapping(
                    r"ratelimit_server\.(\w+)\.response_time",
                    "response_time_seconds",
                    &["grpc_method"],
                )
            },
            mapping(r"ratelimit\.service\.(config_load_\w+)", "$1", &[]),
        ];
        Self::compile(File { defaults: Written::default(), mappings }).expect("these are valid")
    }

    fn compile(file: File) -> anyhow::Result<Self> {
        let default_type = file.defaults.match_type.unwrap_or(MatchType::Glob);
        // To the regex crate, `$1_total` would name a group `1_total`.
        let numbered = Regex::new(r"\$([0-9]+)")?;
        let mut mappings = Vec::new();
        for (position, mut written) in (1..).zip(file.mappings) {
            let is_named = !written.name.is_empty() || written.action == Some(Action::Drop);
            ensure!(
                is_named && !written.pattern.is_empty(),
                "mapping {position} needs `match` and `name`"
            );
            let pattern = match written.match_type.get_or_insert(default_type) {
                MatchType::Regex => written.pattern.clone(),
                MatchType::Glob => {
                    format!("^{}$", regex::escape(&written.pattern).replace(r"\*", "([^.]*)"))
                }
            };
            let pattern = Regex::new(&pattern)
                .with_context(|| format!("mapping {position} has an invalid pattern"))?;
            for template in written.labels.values_mut().chain([&mut written.name]) {
                *template = numbered.replace_all(template, "$${$1}").into();
            }
            mappings.push((pattern, written));
        }
        // As in statsd_exporter, globs are tried first wherever they stand.
        mappings.sort_by_key(|(_, written)| written.match_type == Some(MatchType::Regex));
        Ok(Self(mappings))
    }

    /// `None` for a stat that is dropped. One that nothing matches keeps its name.
    pub fn map(&self, stat: &str, kind: Kind) -> Option<Mapped> {
        let found = (self.0.iter())
            .filter(|(_, written)| written.match_metric_type.is_none_or(|only| only == kind))
            .find_map(|(pattern, written)| Some((pattern.captures(stat)?, written)));
        let Some((captures, written)) = found else {
            return Some(Mapped { name: stat.into(), labels: Vec::new(), scale: 1.0 });
        };
        let fill = |template: &str| {
            let mut text = String::new();
            captures.expand(template, &mut text);
            text
        };
        (written.action != Some(Action::Drop)).then(|| Mapped {
            name: fill(&written.name),
            labels: written
                .labels
                .iter()
                .map(|(name, value)| (name.clone(), fill(value)))
                .collect(),
            scale: written.scale.unwrap_or(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_come_first_and_unmatched_stats_keep_their_names() {
        let mapper = Mapper::load(
            r"{mappings: [
              {match: '^a\.', match_type: regex, action: drop},
              {match: 'a.*.c', name: $1_total, labels: {of: '${1}s'}, ttl: 1m},
              {match: 'b.*', name: timed, match_metric_type: timer}]}",
        )
        .unwrap();
        let name = |stat, kind| mapper.map(stat, kind).map(|mapped| mapped.name);
        assert_eq!(name("a.hit.c", Kind::Counter).unwrap(), "hit_total");
        assert_eq!(
            mapper.map("a.hit.c", Kind::Counter).unwrap().labels,
            [("of".into(), "hits".into())]
        );
        assert_eq!(name("a.x.y.c", Kind::Counter), None);
        assert_eq!(name("b.x", Kind::Counter).unwrap(), "b.x");
        assert_eq!(name("b.x", Kind::Timer).unwrap(), "timed");
    }
}
