//! Reading the text files that commands are given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};

/// What messages call the file. `-` is standard input.
pub(crate) fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// The file's name and its text.
pub(super) fn read(path: &Path, max_bytes: u64) -> anyhow::Result<(String, String)> {
    let input: io::Result<Box<dyn Read>> = match path == "-" {
        true => Ok(Box::new(io::stdin())),
        false => File::open(path).map(|file| Box::new(file) as _),
    };
    let (name, mut bytes) = (name_of(path), Vec::new());
    let check = |length| {
        ensure!(length <= max_bytes, "{name} is larger than {} MiB", max_bytes >> 20);
        Ok(())
    };
    // A pipe has no length until it is read.
    check(path.metadata().map_or(0, |file| file.len()))?;
    (input.and_then(|input| input.take(max_bytes + 1).read_to_end(&mut bytes)))
        .with_context(|| format!("cannot read {name}"))?;
    check(bytes.len() as u64)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not UTF-8 text: save it as UTF-8");
    Ok((name, text.into_owned()))
}
