//! Finding rule files, and following their changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::tempdir;
use tollbar::rules::Options;
use tollbar::source::files::{self, Scan, Watcher};

use super::{Outcomes, file_of};

fn write_rule(path: impl AsRef<Path>, key: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, file_of(&format!("- key: {key}"))).unwrap();
}

fn watch(path: &Path, scan: Scan) -> (Watcher, Outcomes) {
    let (sink, outcomes) = Outcomes::new();
    (Watcher::start(vec![path.into()], scan, Options::default(), sink).unwrap(), outcomes)
}

#[test]
fn each_scan_picks_its_files_once_and_in_order() {
    let folder = tempdir().unwrap();
    for name in ["b.YML", "a.yaml", "notes.txt", ".hidden.yaml", "sub/c", ".git/d.yaml"] {
        write_rule(folder.path().join(name), "k");
    }
    symlink("..", folder.path().join("sub/loop")).unwrap();
    let names = |scan| -> Vec<String> {
        let files = files::read(&[folder.path().into(), folder.path().join("a.yaml")], scan);
        let prefix = format!("{}/", folder.path().display());
        files.unwrap().iter().map(|file| file.name.replace(&prefix, "")).collect()
    };
    assert_eq!(names(Scan::Yaml), ["a.yaml", "b.YML"]);
    assert_eq!(names(Scan::Upstream), ["a.yaml", "b.YML", "notes.txt", "sub/c"]);
}

#[test]
fn finding_no_rules_is_an_error_except_as_upstream() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("empty")).unwrap();
    fs::write(folder.path().join("comment.yaml"), "# nothing yet").unwrap();
    for (name, cause) in
        [("empty", "no rules"), ("comment.yaml", "no rules"), ("gone", "cannot read")]
    {
        let load = |scan| files::load(&[folder.path().join(name)], scan, Options::default());
        let error = load(Scan::Yaml).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(name), "{error}");
        assert!(load(Scan::Upstream).unwrap().domains().is_empty());
    }
}

#[test]
fn a_file_that_is_too_large_or_not_utf8_is_named() {
    let folder = tempdir().unwrap();
    fs::File::create(folder.path().join("huge.yaml")).unwrap().set_len(1 << 32).unwrap();
    fs::write(folder.path().join("latin1.yaml"), b"domain: caf\xe9").unwrap();
    for (name, cause) in [("huge.yaml", "64 MiB"), ("latin1.yaml", "UTF-8")] {
        let error =
            format!("{:#}", files::read(&[folder.path().join(name)], Scan::Yaml).unwrap_err());
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn utf16_with_a_bom_reads_as_utf8_does() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = file_of("- key: é");
    for in_order in [u16::to_le_bytes, u16::to_be_bytes] {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        fs::write(&file, units.flat_map(in_order).collect::<Vec<_>>()).unwrap();
        assert_eq!(files::read(&[file.path().into()], Scan::Yaml).unwrap()[0].text, text);
    }
}

#[test]
fn a_second_document_applies_with_a_warning_where_upstream_would_skip_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "---\ndomain: a\n---\ndomain: b\n---\n").unwrap();
    for (scan, warnings) in [(Scan::Yaml, 0), (Scan::Upstream, 1)] {
        let rules = files::load(&[file.path().into()], scan, Options::default()).unwrap();
        assert_eq!((rules.domains().len(), rules.warnings().warnings), (2, warnings));
    }
}

#[test]
fn every_swap_of_a_config_map_is_seen() {
    let folder = tempdir().unwrap();
    let swap_to = |version: &str| {
        write_rule(folder.path().join(format!("..{version}/c.yaml")), version);
        symlink(format!("..{version}"), folder.path().join("..data_tmp")).unwrap();
        fs::rename(folder.path().join("..data_tmp"), folder.path().join("..data")).unwrap();
    };
    swap_to("v1");
    symlink("..data/c.yaml", folder.path().join("c.yaml")).unwrap();
    let watchers = [
        watch(folder.path(), Scan::Yaml),
        watch(folder.path(), Scan::Upstream),
        watch(&folder.path().join("c.yaml"), Scan::Yaml),
    ];
    for version in ["v1", "v2", "v3", "v4"] {
        if version != "v1" {
            swap_to(version);
        }
        for (_, outcomes) in &watchers {
            assert_eq!(outcomes.next_paths(), [version]);
        }
    }
}

#[test]
fn a_file_replaced_by_a_move_is_seen_and_a_reload_can_be_demanded() {
    let folder = tempdir().unwrap();
    let (live, staged) = (folder.path().join("rules"), folder.path().join("staged"));
    write_rule(&live, "old");
    let (watcher, outcomes) = watch(&live, Scan::Yaml);
    assert_eq!(outcomes.next_paths(), ["old"]);
    write_rule(&staged, "new");
    fs::rename(staged, live).unwrap();
    assert_eq!(outcomes.next_paths(), ["new"]);
    watcher.reload_now();
    assert_eq!(outcomes.next_paths(), ["new"]);
    drop(watcher);
    outcomes.assert_source_is_gone();
}

#[test]
fn stray_files_are_harmless_and_a_misspelt_one_is_rejected_until_it_is_mended() {
    let folder = tempdir().unwrap();
    write_rule(folder.path().join("live.yaml"), "live");
    let (_watcher, outcomes) = watch(folder.path(), Scan::Yaml);
    assert_eq!(outcomes.next_paths(), ["live"]);

    fs::write(folder.path().join(".live.yaml.swp"), b"\xff\0").unwrap();
    fs::write(folder.path().join("empty.yaml"), "").unwrap();
    assert_eq!(outcomes.next_paths(), ["live"]);

    write_rule(folder.path().join("new.yaml"), "new\n  vaule: x");
    let report = outcomes.next().unwrap_err();
    assert!(report.contains("new.yaml:4:3: unknown field `vaule`"), "{report}");
    let (sink, _) = Outcomes::new();
    assert!(
        Watcher::start(vec![folder.path().into()], Scan::Yaml, Options::default(), sink).is_err()
    );

    fs::remove_file(folder.path().join("new.yaml")).unwrap();
    assert_eq!(outcomes.next_paths(), ["live"]);
}
