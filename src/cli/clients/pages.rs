//! Listing and removing more settings than one call carries.

use serde_json::{Value, json};

use crate::cli::admin_client::Session;
use crate::server::http::admin::changes::{MAX_CHANGES, Removed};
use crate::server::http::admin::listing::Page;
use crate::server::http::admin::setting_summary::SettingSummary;

/// Visits each page of the settings that `query` finds. There is always at least one page.
pub(super) fn each(
    session: &mut Session,
    mut query: Value,
    mut visit: impl FnMut(Vec<SettingSummary>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    loop {
        let Page { settings, next, .. } = session.post("/api/clients/list", &query)?;
        visit(settings)?;
        let Some(next) = next else { return Ok(()) };
        query["after"] = next.into();
    }
}

/// Visits those that were in force.
pub(super) fn remove(
    session: &mut Session,
    ids: &[String],
    mut visit: impl FnMut(Vec<SettingSummary>),
) -> anyhow::Result<()> {
    for ids in ids.chunks(MAX_CHANGES) {
        let Removed { removed } = session.change("/api/clients/remove", &json!({ "ids": ids }))?;
        visit(removed);
    }
    Ok(())
}
