//! Variables, read as upstream's Go libraries read them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::{Context, anyhow};
use regex::Regex;

/// The `TOLLBAR_*` variable that stands for a flag.
pub(crate) fn variable_of(flag: &str) -> String {
    format!("TOLLBAR_{}", flag.to_uppercase().replace('-', "_"))
}

pub(super) struct Environment {
    values: BTreeMap<OsString, OsString>,
    read: RefCell<HashSet<String>>,
}

/// It has no `Debug`, because the value may be a password.
pub(super) struct Variable {
    pub name: String,
    pub value: String,
    pub is_set: bool,
}

/// The name in `NAME` or `NAME=default`.
pub(super) fn name(declared: &str) -> &str {
    declared.split_once('=').map_or(declared, |(name, _)| name)
}

impl Environment {
    pub(super) fn new(values: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self { values: values.into_iter().collect(), read: RefCell::default() }
    }

    /// Takes `NAME` or `NAME=default`. A variable that is set but empty does not get its default.
    pub(super) fn get(&self, declared: &str) -> anyhow::Result<Variable> {
        let (name, default) = declared.split_once('=').unwrap_or((declared, ""));
        self.read.borrow_mut().insert(name.to_owned());
        let value = self.values.get(OsStr::new(name));
        let text = value.map_or(Some(default), |value| value.to_str());
        let text = text.with_context(|| format!("{name} is not UTF-8"))?;
        Ok(Variable { name: name.to_owned(), value: text.to_owned(), is_set: value.is_some() })
    }

    /// Of every variable that is set, in order.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().filter_map(|name| name.to_str())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.values.contains_key(OsStr::new(name))
    }

    /// Whether the flag's own `TOLLBAR_*` variable is set.
    pub(crate) fn overrides(&self, flag: &str) -> bool {
        self.has(&variable_of(flag))
    }

    pub(super) fn is_unused(&self, name: &str) -> bool {
        self.has(name) && !self.read.borrow().contains(name)
    }
}

impl Variable {
    /// It quotes the value, so it is not for secrets.
    pub(super) fn invalid(&self, expected: &str) -> anyhow::Error {
        anyhow!("invalid value '{}' for {}: expected {expected}", self.value, self.name)
    }

    pub(super) fn text(&self) -> Option<String> {
        Some(self.value.clone()).filter(|value| !value.is_empty())
    }

    /// Unset and without a default, it is false.
    pub(crate) fn is_true(&self) -> anyhow::Result<bool> {
        match self.value.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            "" if !self.is_set => Ok(false),
            _ => Err(self.invalid("true or false")),
        }
    }

    pub(super) fn port(&self) -> anyhow::Result<u16> {
        self.value.parse().map_err(|_| self.invalid("a port number"))
    }

    /// Such as `0`, `150us`, `1.5h` or `1h30m`.
    pub(super) fn duration(&self) -> anyhow::Result<Duration> {
        let part = Regex::new(r"^([0-9]*\.?[0-9]*)(ns|us|µs|μs|ms|s|m|h)")?;
        let invalid = || self.invalid("a duration such as 250ms, 1.5s or 1h30m");
        let mut rest = self.value.strip_prefix('+').unwrap_or(&self.value);
        if rest == "0" {
            return Ok(Duration::ZERO);
        }
        let mut seconds = 0.0;
        loop {
            let (whole, [amount, unit]) = part.captures(rest).ok_or_else(invalid)?.extract();
            let unit = match unit {
                "h" => 3_600.0,
                "m" => 60.0,
                "s" => 1.0,
                "ms" => 1e-3,
                "ns" => 1e-9,
                _ => 1e-6,
            };
            seconds += amount.parse::<f64>().map_err(|_| invalid())? * unit;
            rest = &rest[whole.len()..];
            if rest.is_empty() {
                return Duration::try_from_secs_f64(seconds).map_err(|_| invalid());
            }
        }
    }
}
