//! `tollbar explain --recent`.

use serde_json::json;

use crate::algorithm::MILLISECOND;
use crate::cli::admin_client::Session;
use crate::cli::output;
use crate::rules::durations::ago;
use crate::server::http::admin::refused::{ClientSummary, Lists};
use crate::server::http::admin::unmatched::{ShapeSummary, Shapes};

pub(crate) fn print(session: &mut Session, search: &str, as_json: bool) -> anyhow::Result<()> {
    let refused: Lists = session.post("/api/refused", &json!({ "search": search }))?;
    let unmatched: Shapes = session.get("/api/unmatched")?;
    let clients = |title, listed: &[ClientSummary], matching: usize| {
        section(
            title,
            listed.iter().map(client_row).collect(),
            matching.saturating_sub(listed.len()),
        )
    };
    let sections = [
        clients("Refused", &refused.clients, refused.matching),
        clients("Refused but for shadow mode", &refused.shadow_clients, refused.shadow_matching),
        section(
            "Matched no rule",
            unmatched.shapes.iter().map(shape_row).collect(),
            unmatched.more,
        ),
    ];
    let lists = json!({ "refused": refused, "unmatched": unmatched });
    Ok(output::print_either(as_json, &lists, sections.join("\n"))?)
}

/// `more` is how many rows the server left out.
fn section(title: &str, rows: String, more: usize) -> String {
    let none = if rows.is_empty() { " none in the last 10 minutes" } else { "" };
    let rest = if more == 0 { String::new() } else { format!("{:11}and {more} more\n", "") };
    format!("{title}:{none}\n{rows}{rest}")
}

fn client_row(client: &ClientSummary) -> String {
    let name = format!("{} {}", client.domain, client.shared_as.as_ref().unwrap_or(&client.masked));
    let detail = format!("By {} ({}).", client.rule, client.reason);
    row(client.refusals, &name, &detail, client.last_refused_ms_ago)
}

fn shape_row(shape: &ShapeSummary) -> String {
    let name = format!("{} {}", shape.domain, shape.example);
    row(shape.calls, &name, &shape.summary, shape.last_ms_ago)
}

fn row(calls: u64, name: &str, detail: &str, last_ms_ago: u64) -> String {
    format!("{calls:>9}  {name}\n{:11}{detail} Last {}.\n", "", ago(last_ms_ago * MILLISECOND))
}
