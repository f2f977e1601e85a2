//! The one libFuzzer target. `FUZZ_CHECK` chooses the check, so that they share a build.

#![no_main]

use std::sync::LazyLock;

mod checks;

static CHECK: LazyLock<checks::Check> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_CHECK").expect("FUZZ_CHECK names a check");
    checks::ALL.iter().find(|(known, _)| *known == name).expect("the check exists").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
