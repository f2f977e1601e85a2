//! `tollbar lift`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::admin_client::AdminClient;
use super::output;
use crate::descriptor::pairs::Pairs;
use crate::rules::durations;
use crate::server::http::admin::lifts::{LiftList, LiftSummary, Revoked};

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "\
tollbar lift [OPTIONS] DOMAIN DESCRIPTOR --for DURATION
       tollbar lift [OPTIONS] --list
       tollbar lift [OPTIONS] --revoke (ID | DOMAIN DESCRIPTOR)",
    after_help = "\
A lifted descriptor is still counted, and never refused or delayed. With a shared store, the lift \
reaches every replica; with a state file, it outlasts a restart.

Examples:
  tollbar lift edge remote_address=192.0.2.7 --for 30m --reason 'load test'
  tollbar lift --list
  tollbar lift --revoke edge remote_address=192.0.2.7"
)]
pub(super) struct Args {
    /// The domain whose rules apply; with --revoke, it may be a lift's id instead
    #[arg(required_unless_present = "list")]
    domain: Option<String>,
    /// key=value[,key=value]; write \, for a comma and \xNN for any byte
    #[arg(required_unless_present_any = ["list", "revoke"])]
    descriptor: Option<Pairs>,
    /// How long the lift lasts, up to a year: 90s, 30m, 2h, 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    #[arg(required_unless_present_any = ["list", "revoke"])]
    duration: Option<Duration>,
    /// Why, for the log and the list
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show the lifts in force
    #[arg(long, conflicts_with_all = ["domain", "duration", "reason", "revoke"])]
    list: bool,
    /// End a lift now
    #[arg(long, conflicts_with_all = ["duration", "reason"])]
    revoke: bool,
    /// Print the server's answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminClient,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut session = args.server.session()?;
    if args.list {
        let list: LiftList = session.get("/api/lifts")?;
        output::print_either(args.json, &list, list_in_words(&list))?;
    } else if let Some(duration) = args.duration {
        let mut body = naming(&args)?;
        body["for"] = humantime::format_duration(duration).to_string().into();
        body["reason"] = json!(args.reason);
        let lift: LiftSummary = session.change("/api/lift", &body)?;
        let LiftSummary { id, domain, descriptor, left, .. } = &lift;
        let text = format!("lifted {domain} {descriptor} for {left} (id {id})\n");
        output::print_either(args.json, &lift, text)?;
    } else {
        let revoked: Revoked = session.change("/api/revoke", &naming(&args)?)?;
        output::print_either(args.json, &revoked, format!("revoked {}\n", revoked.id))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The fields that tell the server which lift is meant.
fn naming(Args { domain, descriptor, .. }: &Args) -> anyhow::Result<Value> {
    if let Some(pairs) = descriptor {
        return Ok(json!({ "domain": domain, "descriptor": pairs.to_string() }));
    }
    let id = domain.as_deref().unwrap_or_default();
    ensure!(id.len() == 32, "--revoke takes an id from --list, or DOMAIN DESCRIPTOR");
    Ok(json!({ "id": id }))
}

fn list_in_words(list: &LiftList) -> String {
    if list.lifts.is_empty() {
        return "no lifts are in force\n".into();
    }
    let line = |LiftSummary { id, domain, descriptor, reason, left, .. }: &LiftSummary| {
        let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        format!("{id}  {left:>10} left  {domain} {descriptor}{reason}\n")
    };
    list.lifts.iter().map(line).collect()
}
