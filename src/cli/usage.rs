//! `tollbar usage`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::{Value, json};

use super::admin_client::{AdminClient, batches};
use super::{input, output};
use crate::server::http::admin::bucket_state::{BlockState, places_in_words};
use crate::server::http::admin::usage::{ClientUsage, LimitUsage, MAX_DESCRIPTORS, UsageList};
use crate::tools::sheet;

const MAX_FILE: u64 = 256 << 20;
const MAX_LINE: usize = 256 << 10;
const COLUMNS: [&str; 13] = [
    "descriptor",
    "name",
    "limit",
    "period",
    "algorithm",
    "used",
    "remaining",
    "resets_at",
    "is_blocked",
    "is_lifted",
    "offences",
    "blocked_for_ms",
    "next_block_ms",
];

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It charges nothing, and the read token is enough. Secrets are masked in what it prints.

Examples:
  tollbar usage saas plan=pro,org=acme,api_key=k1
  tollbar usage saas --file customers.txt --csv > usage.csv")]
pub(super) struct Args {
    /// The domain whose rules apply
    domain: String,
    /// A whole descriptor: key=value[,key=value]; write \, for a comma and \xNN for any byte
    #[arg(value_name = "DESCRIPTOR", required_unless_present = "file", conflicts_with = "file")]
    descriptors: Vec<String>,
    /// Read the descriptors from this file, one a line; - is standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Print a JSON list, with one item for each descriptor
    #[arg(long)]
    json: bool,
    /// Print CSV, with one row for each limit
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    server: AdminClient,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (place, numbered) = match &args.file {
        Some(path) => read(path)?,
        None => ("descriptor".into(), (1..).zip(args.descriptors).collect()),
    };
    // Nothing is printed unless all can be, and text is the smallest form to keep until then.
    let (mut session, mut text) = (args.server.session()?, String::new());
    // Escaping a byte for JSON makes at most six of it.
    for batch in batches::split(&numbered, MAX_DESCRIPTORS, |(_, text)| 6 * text.len() + 2) {
        let descriptors: Vec<_> = batch.iter().map(|(_, text)| text).collect();
        let query = json!({ "domain": args.domain, "descriptors": descriptors });
        let list: UsageList = session.post("/api/usage", &query).map_err(|error| {
            batches::locate(error, batch, |(number, _)| format!("{place} {number}"))
        })?;
        if args.json {
            for usage in &list.usage {
                text += &output::json_item(text.is_empty(), usage)?;
            }
        } else if args.csv {
            text += &sheet::write(&COLUMNS, list.usage.iter().flat_map(rows))?;
        } else {
            text.extend(list.usage.iter().map(in_words));
        }
    }
    let heading = if args.csv { COLUMNS.join(",") + "\n" } else { String::new() };
    output::print(format_args!(
        "{heading}{text}{}",
        if args.json { output::JSON_LIST_END } else { "" }
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// What to say before a line's number, and each descriptor with that number.
fn read(path: &Path) -> anyhow::Result<(String, Vec<(usize, String)>)> {
    let (name, text) = input::read(path, MAX_FILE)?;
    // A spreadsheet saves a column under its heading, and quotes the cells that have a comma.
    let unquoted = |line: &str| match line.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => line.to_owned(),
    };
    let text = text.replace("\r\n", "\n");
    let descriptors: Vec<_> = (1..)
        .zip(text.split(['\n', '\r']).map(str::trim).map(unquoted))
        .filter(|(_, text)| !text.is_empty() && !text.eq_ignore_ascii_case(COLUMNS[0]))
        .collect();
    ensure!(!descriptors.is_empty(), "{name} has no descriptors");
    if let Some((line, _)) = descriptors.iter().find(|(_, text)| text.len() > MAX_LINE) {
        anyhow::bail!("{name}: line {line} is longer than {} KiB", MAX_LINE >> 10);
    }
    Ok((format!("{name}: line"), descriptors))
}

/// A descriptor without limits has a row too, so that none goes missing.
fn rows(client: &ClientUsage) -> Vec<Value> {
    let mut rows: Vec<_> = client.limits.iter().map(|limit| json!(limit)).collect();
    rows.resize(rows.len().max(1), json!({}));
    for row in &mut rows {
        row["descriptor"] = client.descriptor.as_str().into();
        row["is_blocked"] = client.is_blocked.into();
        row["is_lifted"] = client.is_lifted.into();
    }
    rows
}

fn in_words(client: &ClientUsage) -> String {
    let state = match (client.is_blocked, client.is_lifted) {
        (true, _) => " (blocked)",
        (false, true) => " (lifted)",
        (false, false) => "",
    };
    let mut text = format!("{}{state}\n", client.descriptor);
    for LimitUsage { name, limit, period, used, remaining, resets_at, blocks, .. } in &client.limits
    {
        let name = name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let numbers = match (period, resets_at) {
            (Some(period), Some(time)) => {
                format!(
                    "{limit} per {period}, {used} used, {remaining} remaining, resets at {time}"
                )
            }
            _ => places_in_words(*used, *limit, *remaining),
        };
        text += &format!("  {name}{numbers}{}\n", BlockState::clause(blocks.as_ref()));
    }
    if client.limits.is_empty() {
        text += "  no limit applies; tollbar explain shows why\n";
    }
    text
}
