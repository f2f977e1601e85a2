//! The indexed matcher against one that tries every rule in turn, on seeded random rules.

use std::net::Ipv4Addr;

use fastrand::Rng;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};
use tollbar::descriptor::Entry;

use super::load_all;

const KEYS: [&str; 2] = ["j", "k"];

enum Takes {
    Any,
    Value(String),
    Regex(Regex),
    Subnet(u32, u32),
}

struct Naive {
    index: usize,
    key: &'static str,
    takes: Takes,
    nested: Vec<Naive>,
}

fn glob(pattern: &[u8], value: &[u8]) -> bool {
    match pattern {
        [] => value.is_empty(),
        [b'*', rest @ ..] => (0..=value.len()).any(|skipped| glob(rest, &value[skipped..])),
        [first, rest @ ..] => value.first() == Some(first) && glob(rest, &value[1..]),
    }
}

fn naive_find(level: &[Naive], entries: &[Entry]) -> Option<usize> {
    let (Entry { key, value }, rest) = entries.split_first()?;
    let address = str::from_utf8(value).ok().and_then(|text| text.parse::<Ipv4Addr>().ok());
    let rank = |rule: &Naive| match &rule.takes {
        Takes::Value(text) if text.as_bytes() == value => Some(0),
        Takes::Value(text) => glob(text.as_bytes(), value).then_some(1),
        Takes::Regex(regex) => regex.is_match(value).then_some(1),
        Takes::Subnet(base, bits) => ((address?.to_bits() ^ base) >> (32 - bits) == 0).then_some(1),
        Takes::Any => Some(2),
    };
    let of_key = level.iter().filter(|rule| rule.key.as_bytes() == key);
    let (_, rule) = of_key.filter_map(|rule| Some((rank(rule)?, rule))).min_by_key(|it| it.0)?;
    if rest.is_empty() { Some(rule.index) } else { naive_find(&rule.nested, rest) }
}

fn word(rng: &mut Rng, pieces: &[&str], length: std::ops::Range<usize>) -> String {
    (0..rng.usize(length)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

fn over_bytes(regex: &str) -> Regex {
    RegexBuilder::new(regex).unicode(false).dot_matches_new_line(true).build().unwrap()
}

fn address(rng: &mut Rng) -> u32 {
    10 << 24 | rng.u32(..256)
}

fn selector(rng: &mut Rng) -> (&'static str, String, Takes) {
    match rng.u8(..12) {
        0 => ("value", String::new(), Takes::Any),
        1..=7 => {
            let text = word(rng, &["a", "b", "c", "*"], 1..6);
            ("value", text.clone(), Takes::Value(text))
        }
        8..=10 => {
            let body = word(rng, &["a", "b", "c", ".", "a+", "[bc]", "(ab|ca)", "\\b"], 3..6);
            let text = word(rng, &["^"], 0..2) + &body + &word(rng, &["$"], 0..2);
            let regex = over_bytes(&text);
            ("regex", text, Takes::Regex(regex))
        }
        _ => {
            let bits = rng.u32(24..=32);
            let base = address(rng) & u32::MAX << (32 - bits);
            ("cidr", format!("{}/{bits}", Ipv4Addr::from(base)), Takes::Subnet(base, bits))
        }
    }
}

fn level(rng: &mut Rng, depth: usize, count: &mut usize) -> (Vec<Naive>, Vec<Value>) {
    let (mut rules, mut written, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rng.usize(..[120, 8, 1][depth]) {
        let (key, (field, text, takes)) = (rng.choice(KEYS).unwrap(), selector(rng));
        if seen.contains(&(key, field, text.clone())) {
            continue;
        }
        let index = std::mem::replace(count, *count + 1);
        let (nested, descriptors) = level(rng, depth + 1, count);
        written.push(json!({ "key": key, field: text, "descriptors": descriptors }));
        rules.push(Naive { index, key, takes, nested });
        seen.push((key, field, text));
    }
    (rules, written)
}

fn entry(rng: &mut Rng) -> Entry {
    let bytes = b"aaabbbccc*\n\xff";
    let value = match rng.u8(..5) {
        0 => Ipv4Addr::from(address(rng)).to_string().into_bytes(),
        _ => (0..rng.usize(..8)).map(|_| *rng.choice(bytes).unwrap()).collect(),
    };
    Entry::new(rng.choice(KEYS).unwrap(), value)
}

#[test]
fn the_matcher_agrees_with_a_naive_one() {
    let mut matches = 0;
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let (naive, written) = level(rng, 0, &mut 0);
        let file = json!({ "domain": "d", "descriptors": written }).to_string();
        let rules = load_all(&[&file]).unwrap();
        for _ in 0..500 {
            let entries: Vec<_> = (0..rng.usize(1..3)).map(|_| entry(rng)).collect();
            let found = rules.find(&rules.domains()[0], &entries).map(|rule| rule.index);
            assert_eq!(found, naive_find(&naive, &entries), "seed {seed}: {entries:?}");
            matches += usize::from(found.is_some());
        }
    }
    assert!((3_000..12_000).contains(&matches), "hits and misses must both be common: {matches}");
}

/// Clues, and skipping between them, matter only in long values and in lists of any length.
#[test]
fn patterns_agree_with_the_regex_crate_on_long_values() {
    let atoms = [
        "ab",
        "abc",
        "Cab",
        "bca",
        "cc-",
        "(?i:cab)",
        "(abc|bb|c-a)",
        "[a-z]",
        "[a-z]+",
        "a*",
        ".",
        ".*",
        "b?",
        "(ab)+",
        "[^a]{2}",
        "\\b",
        "\\B",
        "(^|-)",
        "(?m:$)",
        "(?u:\\b)",
        "é",
    ];
    let mut matches = 0;
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mut patterns = std::collections::BTreeMap::new();
        for _ in 0..rng.usize(1..12) {
            let (field, text, regex) = if rng.u8(..4) == 0 {
                let pieces = [(); 2].map(|()| word(rng, &["a", "b", "c", "-"], 3..7));
                ("value", format!("*{}*", pieces.join("*")), pieces.join(".*"))
            } else {
                let text = word(rng, &["", "", "^"], 1..2)
                    + &word(rng, &atoms, 3..7)
                    + &word(rng, &["", "", "$"], 1..2);
                ("regex", text.clone(), text)
            };
            patterns.insert(text, (field, over_bytes(&regex)));
        }
        let written: Vec<_> =
            patterns.iter().map(|(text, (field, _))| json!({ "key": "k", *field: text })).collect();
        let rules =
            load_all(&[&json!({ "domain": "d", "descriptors": written }).to_string()]).unwrap();
        for _ in 0..30 {
            let value =
                word(rng, &["a", "b", "c", "ab", "C", "-", "\n", "é", "xyz", "    "], 0..250);
            let found = rules.find(&rules.domains()[0], &[Entry::new("k", &value)]);
            let expected =
                patterns.values().position(|(_, regex)| regex.is_match(value.as_bytes()));
            assert_eq!(found.map(|rule| rule.index), expected, "seed {seed}: {value:?}");
            matches += usize::from(found.is_some());
        }
    }
    assert!((600..2_500).contains(&matches), "hits and misses must both be common: {matches}");
}
