//! Rules from files and folders.

mod watch;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::rules::{self, MAX_BYTES, Options, RuleSet, SourceFile};
pub use watch::Watcher;

/// Which files in a folder hold rules. Names that start with a dot never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// `*.yaml` and `*.yml` in the folder itself. Finding no rules is an error.
    Yaml,
    /// Every file at any depth. Finding none, or no folder, is fine.
    Upstream,
}

/// The rule files at `paths`, in that order and by name within a folder.
pub fn read(paths: &[PathBuf], scan: Scan) -> anyhow::Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    let mut room = MAX_BYTES as u64;
    for (path, metadata) in list(paths, scan)? {
        let name = path.display().to_string();
        let too_large = || format!("{name} takes the rules past {} MiB", MAX_BYTES >> 20);
        ensure!(metadata.len() <= room, too_large());
        let mut text = String::with_capacity(metadata.len() as usize);
        // A pipe has no length to check first.
        File::open(&path)
            .and_then(|file| file.take(room + 1).read_to_string(&mut text))
            .with_context(|| cannot_read(&path))?;
        room = room.checked_sub(text.len() as u64).with_context(too_large)?;
        files.push(SourceFile { name, text });
    }
    let is_blank = |file: &SourceFile| file.text.trim().is_empty();
    ensure!(scan == Scan::Upstream || !files.iter().all(is_blank), no_rules(paths));
    Ok(files)
}

/// Reads and validates. Faulty rules give an error that downcasts to [`rules::Diagnostics`].
pub fn load(paths: &[PathBuf], scan: Scan, options: Options) -> anyhow::Result<RuleSet> {
    compile(&read(paths, scan)?, paths, scan, options)
}

fn compile(
    files: &[SourceFile],
    paths: &[PathBuf],
    scan: Scan,
    options: Options,
) -> anyhow::Result<RuleSet> {
    let rules = rules::load(files, options)?;
    ensure!(scan == Scan::Upstream || !rules.domains().is_empty(), no_rules(paths));
    Ok(rules)
}

fn no_rules(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    format!("no rules in {}: expected a *.yaml or *.yml file with a `domain`", names.join(", "))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn list(paths: &[PathBuf], scan: Scan) -> anyhow::Result<Vec<(PathBuf, Metadata)>> {
    let mut listing = Listing { scan, seen: HashSet::new(), files: Vec::new() };
    for path in paths {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && scan == Scan::Upstream => {}
            metadata => listing.add(path.clone(), metadata.with_context(|| cannot_read(path))?)?,
        }
    }
    Ok(listing.files)
}

struct Listing {
    scan: Scan,
    /// Devices and inodes, so that links neither loop nor load a file twice.
    seen: HashSet<(u64, u64)>,
    files: Vec<(PathBuf, Metadata)>,
}

impl Listing {
    fn add(&mut self, path: PathBuf, metadata: Metadata) -> anyhow::Result<()> {
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        if !metadata.is_dir() {
            self.files.push((path, metadata));
            return Ok(());
        }
        let mut entries: Vec<PathBuf> = fs::read_dir(&path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| cannot_read(&path))?;
        entries.retain(|entry| self.wants(entry));
        entries.sort();
        for entry in entries {
            let metadata = fs::metadata(&entry).with_context(|| cannot_read(&entry))?;
            if metadata.is_file() || (metadata.is_dir() && self.scan == Scan::Upstream) {
                self.add(entry, metadata)?;
            }
        }
        Ok(())
    }

    fn wants(&self, entry: &Path) -> bool {
        let name = entry.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
        !name.starts_with('.') && (is_yaml || self.scan == Scan::Upstream)
    }
}
