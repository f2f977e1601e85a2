//! `tollbar explain --recent`.

use std::fmt::{self, Write};

use serde_json::json;

use crate::algorithm::{MILLISECOND, SECOND};
use crate::cli::admin_client::Session;
use crate::cli::output;
use crate::rules::durations::in_words;
use crate::server::http::admin::refused::{ClientSummary, Lists};
use crate::server::http::admin::unmatched::Shapes;

pub fn print(session: &mut Session, search: &str, as_json: bool) -> anyhow::Result<()> {
    let refused: Lists = session.post("/api/refused", &json!({ "search": search }))?;
    let unmatched: Shapes = session.get("/api/unmatched")?;
    if as_json {
        return Ok(output::print_json(&json!({ "refused": refused, "unmatched": unmatched }))?);
    }
    let mut text = String::new();
    clients(&mut text, "Refused", &refused.clients, refused.matching)?;
    clients(
        &mut text,
        "\nRefused but for shadow mode",
        &refused.shadow_clients,
        refused.shadow_matching,
    )?;
    shapes(&mut text, &unmatched)?;
    Ok(output::print(text)?)
}

fn clients(
    out: &mut impl Write,
    title: &str,
    listed: &[ClientSummary],
    matching: usize,
) -> fmt::Result {
    heading(out, title, listed.len())?;
    for client in listed {
        let name = client.shared_as.as_ref().unwrap_or(&client.masked);
        let detail = format!("By {} ({}).", client.rule, client.reason);
        row(out, (client.refusals, client.last_refused_ms_ago), &client.domain, name, &detail)?;
    }
    rest(out, matching.saturating_sub(listed.len()))
}

fn shapes(out: &mut impl Write, Shapes { shapes, more }: &Shapes) -> fmt::Result {
    heading(out, "\nMatched no rule", shapes.len())?;
    for shape in shapes {
        row(out, (shape.calls, shape.last_ms_ago), &shape.domain, &shape.example, &shape.summary)?;
    }
    rest(out, *more)
}

fn heading(out: &mut impl Write, title: &str, rows: usize) -> fmt::Result {
    writeln!(out, "{title}:{}", if rows == 0 { " none in the last 10 minutes" } else { "" })
}

fn row(
    out: &mut impl Write,
    (calls, ms_ago): (u64, u64),
    domain: &str,
    descriptor: &str,
    detail: &str,
) -> fmt::Result {
    let ago = in_words((ms_ago * MILLISECOND).max(1).next_multiple_of(SECOND));
    writeln!(out, "{calls:>9}  {domain} {descriptor}\n{:11}{detail} Last {ago} ago.", "")
}

fn rest(out: &mut impl Write, more: usize) -> fmt::Result {
    if more == 0 { Ok(()) } else { writeln!(out, "{:11}and {more} more", "") }
}
