//! `tollbar lift`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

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
pub struct Args {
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut session = args.server.session()?;
    if args.list {
        return args.print(&session.get("/api/lifts")?, list_in_words);
    }
    let mut change = match &args.descriptor {
        Some(pairs) => json!({ "domain": args.domain, "descriptor": pairs.to_string() }),
        None => {
            let id = args.domain.as_deref().unwrap_or_default();
            ensure!(id.len() == 32, "--revoke takes an id from --list, or DOMAIN DESCRIPTOR");
            json!({ "id": id })
        }
    };
    let Some(duration) = args.duration else {
        let revoked: Revoked = session.change("/api/revoke", &change)?;
        return args.print(&revoked, |revoked| format!("revoked {}", revoked.id));
    };
    change["for"] = humantime::format_duration(duration).to_string().into();
    change["reason"] = json!(args.reason);
    args.print(&session.change("/api/lift", &change)?, |lift: &LiftSummary| {
        let (domain, descriptor) = (&lift.note.domain, &lift.note.descriptor);
        format!("lifted {domain} {descriptor} for {} (id {})", lift.left, lift.id)
    })
}

impl Args {
    fn print<Answer: Serialize>(
        &self,
        answer: &Answer,
        in_words: impl Fn(&Answer) -> String,
    ) -> anyhow::Result<ExitCode> {
        if self.json {
            output::print_json(answer)?;
        } else {
            output::print_line(in_words(answer))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list_in_words(list: &LiftList) -> String {
    if list.lifts.is_empty() {
        return "no lifts are in force".into();
    }
    let line = |lift @ LiftSummary { id, note, left, .. }: &LiftSummary| {
        format!("{id}  {left:>10} left  {} {}{}", note.domain, note.descriptor, because(lift))
    };
    list.lifts.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn because(lift: &LiftSummary) -> String {
    match lift.note.reason.as_str() {
        "" => String::new(),
        reason => format!(" ({reason})"),
    }
}
