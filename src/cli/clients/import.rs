//! `tollbar clients import`: the server checks every row, and then gets those that change anything.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use foldhash::HashMap;
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::pages;
use crate::cli::admin_client::{AdminClient, Session, batches};
use crate::cli::{input, output};
use crate::limiter::clients::{Added, SettingId};
use crate::server::http::admin::changes::{ChangeOutcome, ChangeResult, MAX_CHANGES, Results};
use crate::tools::sheet::{self, Row, Sheet};

const MAX_FILE: u64 = 1 << 30;
/// Of changes, and of removals. The rest are only counted.
const MAX_SHOWN: usize = 100;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The file's first line names its columns:

  domain,descriptor,limit,rate
  saas,org=acme,monthly,5000000/month

It may also have concurrent, burst, timezone, starts_on, for, until and reason, and whatever `export` writes.")]
pub(crate) struct Args {
    /// A CSV file; - is standard input
    file: PathBuf,
    /// Also remove what earlier imports made and this file does not have
    #[arg(long)]
    prune: bool,
    /// Check the file and show what would change, without changing it
    #[arg(long)]
    dry_run: bool,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminClient,
}

#[derive(Default, Serialize)]
struct Totals {
    added: usize,
    changed: usize,
    unchanged: usize,
    expired: usize,
    removed: usize,
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Check,
    /// Checks too, and gets each setting in words, with its secrets masked.
    Describe,
    Write,
}

#[derive(Serialize)]
struct Batch<'a> {
    changes: Vec<&'a RawValue>,
    dry_run: bool,
    added_before: Added,
    brief: bool,
    is_imported: bool,
}

struct Import {
    session: Session,
    totals: Totals,
    /// The line of each setting that the file has.
    lines: HashMap<SettingId, u64>,
    shown: Vec<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let (name, text) = input::read(&args.file, MAX_FILE)?;
    let Sheet { rows, ignored } = sheet::read(&text).context(name.clone())?;
    drop(text);
    ensure!(!(args.prune && rows.is_empty()), "{name} has no rows, so --prune is refused");
    if !ignored.is_empty() {
        output::complain(format_args!("warning: ignoring the columns {}", ignored.join(", ")));
    }
    let mut import = Import {
        session: args.server.session()?,
        totals: Totals { dry_run: args.dry_run, ..Totals::default() },
        lines: HashMap::default(),
        shown: Vec::new(),
    };
    let changing = import.check(&rows.iter().collect::<Vec<_>>()).context(name)?;
    let stale = if args.prune { import.find_stale()? } else { Vec::new() };
    if !args.dry_run {
        import.write(&changing, &stale)?;
    }
    Ok(output::print_either(args.json, &import.totals, import.report())?)
}

impl Import {
    /// Returns the rows that change anything.
    fn check<'a>(&mut self, rows: &[&'a Row]) -> anyhow::Result<Vec<&'a Row>> {
        let (Self { session, totals, lines, shown }, mut changing) = (self, Vec::new());
        send(session, rows, Pass::Check, |row, ChangeResult { outcome, id, .. }| {
            if let Some(id) = id
                && let Some(first) = lines.insert(id.parse()?, row.line)
            {
                bail!("lines {first} and {} are for the same setting: keep one", row.line);
            }
            *match outcome {
                ChangeOutcome::Added => &mut totals.added,
                ChangeOutcome::Changed => &mut totals.changed,
                ChangeOutcome::Unchanged => &mut totals.unchanged,
                ChangeOutcome::Expired => &mut totals.expired,
            } += 1;
            if matches!(outcome, ChangeOutcome::Added | ChangeOutcome::Changed) {
                changing.push(row);
            }
            Ok(())
        })?;
        send(session, &changing[..changing.len().min(MAX_SHOWN)], Pass::Describe, |_, result| {
            let verb = result.outcome.name();
            shown.extend(result.setting.map(|setting| format!("{verb} {setting}")));
            Ok(())
        })?;
        Ok(changing)
    }

    /// The ids of the imported settings that the file does not have.
    fn find_stale(&mut self) -> anyhow::Result<Vec<String>> {
        let (mut stale, bar) = (Vec::new(), progress("comparing", None)?);
        pages::each(&mut self.session, json!({ "is_imported": true }), |settings| {
            bar.inc(settings.len() as u64);
            for setting in settings {
                if !self.lines.contains_key(&setting.id.parse()?) {
                    if stale.len() < MAX_SHOWN {
                        self.shown.push(format!("removed {setting}"));
                    }
                    stale.push(setting.id);
                }
            }
            Ok(())
        })?;
        self.totals.removed = stale.len();
        Ok(stale)
    }

    fn write(&mut self, rows: &[&Row], stale: &[String]) -> anyhow::Result<()> {
        let mut done = 0;
        let written = send(&mut self.session, rows, Pass::Write, |_, _| {
            done += 1;
            Ok(())
        });
        let removed = written.and_then(|()| {
            let bar = progress("removing", Some(stale.len()))?;
            pages::remove(&mut self.session, stale, |removed| {
                done += removed.len();
                bar.inc(removed.len() as u64);
            })
        });
        let all = rows.len() + stale.len();
        removed.with_context(|| format!("the import stopped after {done} of {all} changes"))
    }

    fn report(&self) -> String {
        let Totals { added, changed, unchanged, expired, removed, dry_run } = self.totals;
        let mut text: String = self.shown.iter().flat_map(|line| [line, "\n"]).collect();
        if let more @ 1.. = (added + changed + removed).saturating_sub(self.shown.len()) {
            text += &format!("and {more} more\n");
        }
        text +=
            &format!("{added} added, {changed} changed, {removed} removed, {unchanged} unchanged");
        if expired > 0 {
            text += &format!(", {expired} left out as expired");
        }
        text + if dry_run { " (a dry run, so nothing was written)\n" } else { "\n" }
    }
}

fn send<'a>(
    session: &mut Session,
    rows: &[&'a Row],
    pass: Pass,
    mut visit: impl FnMut(&'a Row, ChangeResult) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (dry_run, brief) = (pass != Pass::Write, pass != Pass::Describe);
    let bar = progress(if dry_run { "checking" } else { "writing" }, Some(rows.len()))?;
    let call = if dry_run { Session::post } else { Session::change };
    let mut added = Added::default();
    for rows in batches::split(rows, MAX_CHANGES, |row| row.change.get().len()) {
        let changes = rows.iter().map(|row| &*row.change).collect();
        let batch = Batch { changes, dry_run, added_before: added, brief, is_imported: true };
        let Results { results } = call(session, "/api/clients/set", &batch)
            .map_err(|error| batches::locate(error, rows, |row| format!("line {}", row.line)))?;
        for result in results.iter().filter(|result| result.outcome == ChangeOutcome::Added) {
            added.count(result.id.as_deref().unwrap_or_default().parse()?);
        }
        rows.iter().zip(results).try_for_each(|(row, result)| visit(row, result))?;
        bar.inc(rows.len() as u64);
    }
    Ok(())
}

fn progress(step: &str, length: Option<usize>) -> anyhow::Result<ProgressBar> {
    let gauge = if length.is_some() { "{wide_bar} {human_pos}/{human_len}" } else { "{human_pos}" };
    output::progress(length.map(|length| length as u64), &format!("{step} {gauge}"))
}
