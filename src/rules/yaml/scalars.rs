//! A field's value as text, a number, a flag or JSON. Numbers and flags follow YAML 1.1, as
//! envoyproxy/ratelimit's parser does.

use serde_json::{Map, Value};

use super::fields::Fields;
use super::tree::Node;
use crate::rules::problems::{Problems, suggestion};
use crate::rules::spec::{Place, Placed};

/// Reads the fields of one mapping, and reports those of the wrong type.
pub(super) struct Reader<'a, 'p> {
    pub fields: Fields<'a>,
    pub problems: &'p mut Problems,
}

impl<'a> Reader<'a, '_> {
    pub(super) fn refuse(&mut self, place: Place, message: String) {
        self.fields.has_errors = true;
        self.problems.error(place, message);
    }

    fn scalar<T>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<Placed<T>> {
        let node = self.fields.get(name)?.resolved();
        let value = node.text().and_then(convert);
        if value.is_none() {
            self.refuse(node.place(), format!("`{name}` must be {expected}"));
        }
        Some(node.place().holds(value?))
    }

    /// Empty text counts as absent.
    pub(super) fn text(&mut self, name: &str) -> Option<Placed<&'a str>> {
        let expected = "text: put it in quotes if it starts with `[` or `{`";
        self.scalar(name, expected, Some).filter(|text| !text.value.is_empty())
    }

    pub(super) fn flag(&mut self, name: &str) -> Option<Placed<bool>> {
        self.scalar(name, "true or false", boolean)
    }

    pub(crate) fn is_set(&mut self, name: &str) -> bool {
        self.flag(name).is_some_and(|flag| flag.value)
    }

    pub(super) fn number(&mut self, name: &str) -> Option<Placed<u64>> {
        let expected = "a whole number, such as 0, 1000 or 1_000";
        let Placed { value: (number, text), place } =
            self.scalar(name, expected, |text| Some((whole_number(text)?, text)))?;
        if number > 7 && text.starts_with('0') && !text.contains(char::is_alphabetic) {
            let message = format!("a leading 0 makes a number octal, so this is {number}");
            self.problems.warning(place, message);
        }
        Some(place.holds(number))
    }

    /// One of `choices` by name, in any letter case and with `-` or a space for `_`.
    pub(super) fn choice<T: Copy, const N: usize>(
        &mut self,
        name: &str,
        choices: [T; N],
        name_of: fn(T) -> &'static str,
    ) -> Option<Placed<T>> {
        let Placed { value: written, place } = self.text(name)?;
        let wanted = written.to_ascii_lowercase().replace(['-', ' '], "_");
        let choice = choices.into_iter().find(|choice| name_of(*choice) == wanted);
        if choice.is_none() {
            let advice = suggestion(written, &choices.map(name_of));
            self.refuse(place, format!("unknown `{name}`: {advice}"));
        }
        Some(place.holds(choice?))
    }

    pub(super) fn list(&mut self, name: &str) -> impl Iterator<Item = Node<'a>> + use<'a> {
        let node = self.fields.get(name);
        if let Some(other) = node.filter(|node| !node.is_list()) {
            let message = format!("`{name}` must be a list: start each item with `- `");
            self.problems.error(other.place(), message);
        }
        node.filter(|node| node.is_list()).into_iter().flat_map(Node::one_or_many)
    }

    pub(super) fn object(&mut self, name: &str) -> Option<Map<String, Value>> {
        let node = self.fields.get(name)?;
        let Value::Object(object) = json(node, self.problems) else {
            self.problems.error(node.place(), format!("`{name}` must be a mapping"));
            return None;
        };
        Some(object)
    }
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "y" => Some(true),
        "false" | "no" | "off" | "n" => Some(false),
        _ => None,
    }
}

fn whole_number(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('+').unwrap_or(text).replace('_', "");
    let mut prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter();
    match prefixes.find(|(prefix, _)| digits.starts_with(prefix) && digits != "0") {
        Some((prefix, radix)) => u64::from_str_radix(&digits[prefix.len()..], radix).ok(),
        None => digits.parse().ok(),
    }
}

fn json(node: Node, problems: &mut Problems) -> Value {
    if node.is_list() {
        return node.one_or_many().map(|item| json(item, problems)).collect();
    }
    if node.is_map() {
        let mut object = Map::new();
        for pair in node.pairs() {
            match pair.name.text() {
                Some(name) => drop(object.insert(name.to_owned(), json(pair.value, problems))),
                None => problems.error(pair.name.place(), "a name in `metadata` must be text"),
            }
        }
        return object.into();
    }
    let typed = |text: &str| {
        let fraction = || text.parse().ok().and_then(serde_json::Number::from_f64);
        (boolean(text).map(Value::from))
            .or_else(|| whole_number(text).map(Value::from))
            .or_else(|| text.parse::<i64>().ok().map(Value::from))
            .or_else(|| fraction().map(Value::from))
    };
    match node.plain_text().and_then(typed) {
        Some(value) => value,
        None if node.is_null() => Value::Null,
        None => node.text().into(),
    }
}
