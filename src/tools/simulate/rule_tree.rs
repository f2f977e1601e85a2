//! Writes a rule file that has a rule for each descriptor of a mapping.

use std::fmt::Write;

use super::{DescriptorSpec, Source};
use crate::rules::{self, RuleSet, SourceFile};

#[derive(Default)]
pub(super) struct RuleTree {
    /// Each is a YAML mapping on one line.
    limits: Vec<String>,
    /// By key and value.
    nested: Vec<((String, Option<String>), Self)>,
}

impl RuleTree {
    /// Gives `descriptor` these limits. It gets a `value` for each constant that `is_fixed` allows.
    pub(super) fn add(
        &mut self,
        descriptor: &DescriptorSpec,
        is_fixed: impl Fn(&str) -> bool,
        limits: Vec<String>,
    ) {
        let leaf = descriptor.0.iter().fold(self, |node, (key, source)| {
            let value = match source {
                Source::Constant(value) if is_fixed(key) => {
                    Some(String::from_utf8_lossy(value).into())
                }
                _ => None,
            };
            let selector = (key.clone(), value);
            let at =
                node.nested.iter().position(|(own, _)| *own == selector).unwrap_or_else(|| {
                    node.nested.push((selector, Self::default()));
                    node.nested.len() - 1
                });
            &mut node.nested[at].1
        });
        leaf.limits = limits;
    }

    pub(super) fn yaml(&self, domain: &str) -> String {
        let mut text = format!("domain: {}\n", scalar(domain));
        self.write(&mut text, "");
        text
    }

    /// The rules pass the same validator as any others. Its messages call them `name`.
    pub(super) fn load(&self, name: &str, domain: &str) -> anyhow::Result<RuleSet> {
        let file = SourceFile { name: name.into(), text: self.yaml(domain) };
        Ok(rules::load(&[file], rules::Options::default())?)
    }

    fn write(&self, text: &mut String, indent: &str) {
        if !self.limits.is_empty() {
            let _ = writeln!(text, "{indent}rate_limit:");
        }
        for limit in &self.limits {
            let _ = writeln!(text, "{indent}  - {limit}");
        }
        if !self.nested.is_empty() {
            let _ = writeln!(text, "{indent}descriptors:");
        }
        for ((key, value), nested) in &self.nested {
            let _ = writeln!(text, "{indent}  - key: {}", scalar(key));
            if let Some(value) = value {
                let _ = writeln!(text, "{indent}    value: {}", scalar(value));
            }
            nested.write(text, &format!("{indent}    "));
        }
    }
}

/// Quoted unless it is a plain word. A JSON string is a YAML one too.
pub(crate) fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it))
        && !text.eq_ignore_ascii_case("null");
    if is_word { text.into() } else { serde_json::Value::from(text).to_string() }
}
