//! Replays the fuzzer's seeds, among which every input that once failed is kept, and mutants of them.

mod checks;
mod mutate;

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use crate::support::repo_path;

/// For each check. `FUZZ_MUTANTS` sets another number.
const MUTANTS: usize = 100;

fn seeds(check: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(repo_path(&format!("tests/fuzz/seeds/{check}"))).unwrap();
    let mut seeds: Vec<_> = entries.map(|it| fs::read(it.unwrap().path()).unwrap()).collect();
    assert!(!seeds.is_empty(), "{check}");
    // A folder's order differs between machines.
    seeds.sort();
    seeds
}

#[test]
fn every_seed_and_finding_passes_its_check_and_so_do_their_mutants() {
    let count = std::env::var("FUZZ_MUTANTS").map_or(MUTANTS, |count| count.parse().unwrap());
    let mut findings = Vec::new();
    for (name, check) in checks::ALL {
        let (seeds, mut random) = (seeds(name), fastrand::Rng::with_seed(1));
        let mutants = (0..count).map(|_| mutate::mutant(&seeds, &mut random));
        let mut inputs = seeds.iter().cloned().chain(mutants);
        if let Some(input) = inputs.find(|input| catch_unwind(|| check(input)).is_err()) {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{name}"));
            fs::write(&path, input).unwrap();
            findings.push(path);
        }
    }
    assert!(findings.is_empty(), "these inputs fail their checks: {findings:#?}");
}
