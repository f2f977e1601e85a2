//! The work of matching one request is bounded, and only values made to be slow reach the bound.

use fastrand::Rng;
use tollbar::descriptor::Entry;
use tollbar::rules::{Found, MatchBudget, RuleSet};

use super::{lines, load};

const LIMIT: &str = "rate_limit: {rate: 5/s}";
const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
                       Chrome/126.0.0.0 Safari/537.36";

fn word(number: usize) -> String {
    let mut rng = Rng::with_seed(number as u64);
    (0..rng.usize(4..9)).map(|_| rng.lowercase()).collect()
}

/// It starts a match of each of the first `count` patterns, and completes none.
fn hostile(count: usize) -> String {
    let words: String = (0..count).map(|number| word(number) + " ").collect();
    format!("bot {words}").chars().cycle().take(60_000).collect()
}

fn regexes(key: &str, count: usize, fields: &str) -> String {
    lines(count, |n| format!("- {{key: {key}, regex: '(?i){}.*bot[0-9]', {fields}}}", word(n)))
}

/// What each descriptor of one request finds.
fn outcomes(rules: &RuleSet, request: &[&[(&str, &str)]]) -> Vec<String> {
    let mut budget = MatchBudget::default();
    let outcome = |pairs: &&[(&str, &str)]| {
        let entries: Vec<_> = pairs.iter().map(|(key, value)| Entry::new(key, value)).collect();
        match rules.find_within(&rules.domains()[0], &entries, &mut budget) {
            Found::Rule(rule) => format!("rule {}", rule.index),
            Found::NoRule => "none".to_owned(),
            Found::TooCostly(rule) => format!("too costly for {}", rule.index),
        }
    };
    request.iter().map(outcome).collect()
}

#[test]
fn ordinary_values_match_and_a_hostile_one_is_too_costly_every_time() {
    let rng = &mut Rng::with_seed(1);
    let mut noise = |length| -> String { (0..length).map(|_| rng.alphanumeric()).collect() };
    let token = format!("eyJ{}.{}.{}", noise(40), noise(3_000), noise(342));
    let cookie = lines(40, |n| format!("c{n}={};", "0123456789abcdef".repeat(4))) + &noise(5_000);
    let url = format!("/api/v2/{}/items?q={}", word(3), noise(2_000));
    let wildcards =
        lines(10_000, |n| format!("- {{key: k, value: '*{}*! {n}*', {LIMIT}}}", word(n)));
    let near_misses = "! ".to_owned() + &hostile(10_000).replace("bot", "1 2 3 4 5 6 7 8 9 0");
    for (patterns, count, hostile) in
        [(regexes("k", 300, LIMIT), 300, hostile(300)), (wildcards, 10_000, near_misses)]
    {
        let rules = load(&format!("{patterns}- {{key: k, {LIMIT}}}"));
        let ordinary = [BROWSER, &url, &token, &cookie].map(|value| [("k", value)]);
        for _ in 0..3 {
            assert_eq!(outcomes(&rules, &[&[("k", &hostile)]]), ["too costly for 0"]);
            let found = outcomes(&rules, &ordinary.each_ref().map(|pairs| &pairs[..]));
            assert_eq!(found, vec![format!("rule {count}"); 4]);
        }
        let trace = rules.trace(b"d", &[Entry::new("k", &hostile)]);
        assert_eq!(trace.too_costly.map(|rule| rule.index), Some(0));
        assert!(rules.trace(b"d", &[Entry::new("k", &cookie)]).too_costly.is_none());
    }
}

#[test]
fn a_request_has_one_budget_for_all_descriptors_and_levels() {
    let slow = format!("regex: '^[a-z]*!', {LIMIT}");
    let nested = |inner: String| format!("[{{key: k, {slow}}}, {{key: k, descriptors: {inner}}}]");
    let rules = load(&(0..12).fold("[]".to_owned(), |inner, _| nested(inner)));
    let long = "a".repeat(60_000);
    let entry = ("k", &*long);
    assert_eq!(outcomes(&rules, &[&[entry]]), ["rule 1"]);
    assert_eq!(outcomes(&rules, &[&[entry; 12]]), ["too costly for 22"]);
    let found = outcomes(&rules, &[&[entry][..]; 12]);
    assert_eq!((&*found[0], &*found[11]), ("rule 1", "too costly for 0"));
}

#[test]
fn a_value_that_no_limit_depends_on_neither_is_refused_nor_starves_others() {
    let long = hostile(50);
    for fields in [
        "rate_limit: {unlimited: true}",
        "shadow_mode: true, rate_limit: {rate: 1/s}",
        "rate_limit: {rate: 1/s, shadow_mode: true}",
        "descriptors: [{key: user, rate_limit: {rate: 1/s}}]",
    ] {
        let rules =
            load(&format!("- {{key: p, value: 'a*', {LIMIT}}}\n{}", regexes("k", 50, fields)));
        let request: [&[_]; 3] = [&[("k", &*long)], &[("k", &long), ("org", "1")], &[("p", "ab")]];
        assert_eq!(outcomes(&rules, &request), ["none", "none", "rule 0"], "{fields}");
    }
}

#[test]
fn a_costly_value_cannot_slip_past_the_bare_key_or_a_nested_limit() {
    let long = hostile(50);
    let rules = load(&format!(
        "{}- {{key: k, {LIMIT}}}",
        regexes("k", 50, "rate_limit: {unlimited: true}")
    ));
    assert_eq!(outcomes(&rules, &[&[("k", &long)]]), ["too costly for 50"]);
    let rules = load(&regexes(
        "k",
        50,
        &format!("descriptors: [{{key: a, descriptors: [{{key: b, {LIMIT}}}]}}]"),
    ));
    assert_eq!(outcomes(&rules, &[&[("k", &long), ("a", "1"), ("b", "2")]]), ["too costly for 2"]);
}
