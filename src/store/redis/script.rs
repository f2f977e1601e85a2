//! `settle.lua` as it is sent.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub(crate) static SCRIPT: LazyLock<String> =
    LazyLock::new(|| inline_constants(include_str!("settle.lua")));
pub(crate) static SCRIPT_HASH: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(&SCRIPT).get_hash().to_owned());

/// Lua 5.1 has no constants: a name is a variable, which each script call must set up and each
/// function must capture. So this puts values for the names in capitals. Lines keep their numbers.
fn inline_constants(source: &str) -> String {
    let [comment, declaration, name] = ["--.*", "(?m)^local ([A-Z_, ]+) = (.*)$", r"\b[A-Z_]+\b"]
        .map(|pattern| Regex::new(pattern).expect("it is valid"));
    let (code, mut constants) = (comment.replace_all(source, ""), HashMap::new());
    for (_, [names, values]) in declaration.captures_iter(&code).map(|found| found.extract()) {
        constants.extend(names.split(", ").zip(values.trim().split(", ")));
    }
    let value_of =
        |found: &Captures| constants.get(&found[0]).map_or(&found[0], |it| it).to_owned();
    name.replace_all(&declaration.replace_all(&code, ""), value_of).into()
}
