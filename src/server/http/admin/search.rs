//! The words that filter a list.

use serde::Deserialize;

/// Each word is looked for in every rule.
const MAX_SEARCH_WORDS: usize = 8;

/// The body of a call that takes nothing else.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    pub search: Search,
}

/// Words that must all appear, in any letter case.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct Search(Vec<String>);

impl From<String> for Search {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().take(MAX_SEARCH_WORDS).map(folded).collect())
    }
}

/// A rule's path writes `plan=pro,org` as `plan_pro.org`, and either finds the other.
fn folded(text: &str) -> String {
    text.to_lowercase().replace('=', "_").replace(',', ".")
}

impl Search {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn finds(&self, fields: impl IntoIterator<Item: AsRef<str>>) -> bool {
        if self.is_empty() {
            return true;
        }
        let fields: Vec<_> = fields.into_iter().map(|field| folded(field.as_ref())).collect();
        self.0.iter().all(|word| fields.iter().any(|field| field.contains(word)))
    }
}
