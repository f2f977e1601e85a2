//! Rules from files and folders.

mod watch;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, anyhow, ensure};

use crate::rules::{self, MAX_BYTES, Options, RuleSet, SourceFile};
pub use watch::Watcher;

/// The path that stands for standard input.
const STDIN_PATH: &str = "-";
const STDIN_NAME: &str = "<stdin>";

/// It can be read only once, and a reload or a comparison reads the rules again.
static STDIN: LazyLock<io::Result<Vec<u8>>> = LazyLock::new(|| read_bytes(io::stdin(), MAX_BYTES));

/// Which files in a folder hold rules. Names that start with a dot never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// `*.yaml` and `*.yml` in the folder itself. Finding no rules is an error.
    Yaml,
    /// Every file at any depth. Finding none, or no folder, is fine.
    Upstream,
}

/// The rule files at `paths`: standard input if one is `-`, then the others in their order, and by
/// name within a folder.
pub fn read(paths: &[PathBuf], scan: Scan) -> anyhow::Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    let mut room = MAX_BYTES;
    let too_large = |name: &str| format!("{name} takes the rules past {} MiB", MAX_BYTES >> 20);
    if paths.iter().any(|path| path == STDIN_PATH) {
        let bytes = STDIN.as_ref().map_err(|error| anyhow!("cannot read {STDIN_NAME}: {error}"))?;
        room = room.checked_sub(bytes.len()).with_context(|| too_large(STDIN_NAME))?;
        files.push(decode(STDIN_NAME.into(), bytes)?);
    }
    for (path, metadata) in list(paths, scan)? {
        let name = path.display().to_string();
        ensure!(metadata.len() <= room as u64, too_large(&name));
        let bytes = File::open(&path).and_then(|file| read_bytes(file, room));
        let bytes = bytes.with_context(|| cannot_read(&path))?;
        room = room.checked_sub(bytes.len()).with_context(|| too_large(&name))?;
        files.push(decode(name, &bytes)?);
    }
    let is_blank = |file: &SourceFile| file.text.trim().is_empty();
    ensure!(scan == Scan::Upstream || !files.iter().all(is_blank), no_rules(paths));
    Ok(files)
}

/// Stops one byte past `room`, since a pipe has no length to check first.
fn read_bytes(reader: impl Read, room: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(room as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn decode(name: String, bytes: &[u8]) -> anyhow::Result<SourceFile> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "{name} is neither UTF-8 nor UTF-16 with a BOM: save it as UTF-8");
    Ok(SourceFile { name, text: text.into_owned() })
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
    let rules = match scan {
        Scan::Yaml => rules::load(files, options)?,
        Scan::Upstream => rules::load_as_compat(files, options)?,
    };
    ensure!(scan == Scan::Upstream || !rules.domains().is_empty(), no_rules(paths));
    Ok(rules)
}

fn no_rules(paths: &[PathBuf]) -> String {
    let name = |path: &PathBuf| {
        if path == STDIN_PATH { STDIN_NAME.into() } else { path.display().to_string() }
    };
    let names: Vec<_> = paths.iter().map(name).collect();
    format!("no rules in {}: expected a *.yaml or *.yml file with a `domain`", names.join(", "))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn list(paths: &[PathBuf], scan: Scan) -> anyhow::Result<Vec<(PathBuf, Metadata)>> {
    let mut listing = Listing { scan, seen: HashSet::new(), files: Vec::new() };
    for path in paths.iter().filter(|path| *path != STDIN_PATH) {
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
