//! Replays the fuzzer's seeds, among which every input that once failed is kept.

mod checks;

use std::fs;

use crate::support::repo_path;

#[test]
fn every_seed_and_finding_passes_its_check() {
    for (name, check) in checks::ALL {
        let seeds: Vec<_> =
            fs::read_dir(repo_path(&format!("tests/fuzz/seeds/{name}"))).unwrap().collect();
        assert!(!seeds.is_empty(), "{name}");
        for seed in seeds {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(&fs::read(path).unwrap());
        }
    }
}
