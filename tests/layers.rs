//! Imports point down the list in `src/lib.rs`, and no two files of a folder import each other.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{repo_file, repo_path};

/// Each file of the product, without its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.file_name().unwrap().to_str().unwrap() {
        _ if path.is_dir() => sources(&path),
        name if !name.ends_with(".rs") || ["tests.rs", "mock.rs"].contains(&name) => Vec::new(),
        _ => {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            vec![(path, code.filter(|line| !line.trim().starts_with("//")).collect())]
        }
    };
    paths.flat_map(read).collect()
}

fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let pattern = Regex::new(&format!(r"\b{prefix}::([a-z_]+)")).unwrap();
    pattern.captures_iter(code).map(|found| found[1].to_owned()).collect()
}

#[test]
fn imports_point_down_the_list() {
    let map = repo_file("src/lib.rs");
    let rows = map.lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once("` |"));
    let layers: Vec<_> = rows.flat_map(|(names, _)| names.split("`, `")).collect();
    for (at, layer) in layers.iter().enumerate().filter(|(_, layer)| **layer != "proto") {
        for (path, code) in sources(&repo_path("src").join(layer)) {
            let above =
                names_after("crate", &code).into_iter().find(|it| !layers[at..].contains(&&**it));
            assert_eq!(above, None, "in {}", path.display());
        }
    }
    assert_eq!(
        layers.len() + 2,
        fs::read_dir(repo_path("src")).unwrap().count(),
        "besides lib and main"
    );
}

#[test]
fn no_two_files_import_each_other() {
    let files = sources(&repo_path("src"));
    let imports = |(path, code): &(PathBuf, String)| {
        let siblings = names_after("super", code).into_iter();
        siblings.map(|name| (path.clone(), path.with_file_name(name + ".rs"))).collect::<Vec<_>>()
    };
    let imports: BTreeSet<_> =
        files.iter().filter(|(path, _)| !path.ends_with("mod.rs")).flat_map(imports).collect();
    let mutual: Vec<_> = imports
        .iter()
        .filter(|(from, to)| from < to && imports.contains(&(to.clone(), from.clone())))
        .collect();
    assert!(imports.len() > 100 && mutual.is_empty(), "{mutual:#?}");
}
