//! `tollbar explain`.

mod recent;

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::admin_client::AdminClient;
use super::output;
use crate::descriptor::pairs::Pairs;
use crate::server::http::admin::explanation::Explanation;
use crate::server::http::admin::rule_summary::{LimitSummary, RuleSummary};
use crate::settings::RuleReading;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With --rules it reads the files and needs no server. Otherwise it asks a running server, which adds \
the client's settings and buckets. Secrets are masked in what it prints.

Examples:
  tollbar explain edge remote_address=192.0.2.7
  tollbar explain --rules rules/ edge plan=free,path=/search plan=pro
  tollbar explain --recent
  tollbar explain --json edge user=42 | jq '.[0].rule.limits'")]
pub(super) struct Args {
    /// The domain whose rules apply
    #[arg(required_unless_present = "recent")]
    domain: Option<String>,
    /// key=value[,key=value]; write \, for a comma and \xNN for any byte
    #[arg(required_unless_present = "recent", value_name = "DESCRIPTOR")]
    descriptors: Vec<Pairs>,
    /// List what the server lately refused, would have refused, and matched to no rule; WORDS filter the clients
    #[arg(long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "", conflicts_with_all = ["domain", "rules"])]
    recent: Option<String>,
    /// Explain from this rule file, manifest or folder (- is standard input), without a server; may be repeated
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    reading: RuleReading,
    /// Print JSON: a list with one explanation for each descriptor, or the lists of --recent
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminClient,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(search) = &args.recent {
        recent::print(&mut args.server.session()?, search, args.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    let explanations = if args.rules.is_empty() { from_server(&args)? } else { from_files(&args)? };
    let mut text = String::new();
    for explanation in &explanations {
        if !text.is_empty() {
            text.push('\n');
        }
        describe(&mut text, explanation)?;
    }
    output::print_either(args.json, &explanations, text)?;
    Ok(ExitCode::SUCCESS)
}

fn from_server(args: &Args) -> anyhow::Result<Vec<Explanation>> {
    let mut session = args.server.session()?;
    let ask = |pairs: &Pairs| {
        let subject = json!({ "domain": args.domain, "descriptor": pairs.to_string() });
        session.post("/api/explain", &subject)
    };
    args.descriptors.iter().map(ask).collect()
}

fn from_files(args: &Args) -> anyhow::Result<Vec<Explanation>> {
    let rules = args.reading.load(&args.rules)?;
    let domain = args.domain.as_deref().unwrap_or_default();
    Ok(args.descriptors.iter().map(|pairs| Explanation::new(&rules, domain, pairs)).collect())
}

fn describe(out: &mut impl Write, explanation: &Explanation) -> fmt::Result {
    writeln!(out, "{} {}", explanation.domain, explanation.descriptor)?;
    let refusal = explanation.last_refusal.as_ref().map(|refusal| &refusal.summary);
    for line in explanation.headline.iter().chain(refusal).chain([&explanation.summary]) {
        writeln!(out, "{line}")?;
    }
    for step in &explanation.steps {
        writeln!(out, "  matched  {} by {} at {}", step.entry, step.by, step.origin)?;
    }
    if let Some(limit) = &explanation.sent_limit {
        describe_limit(out, "Envoy's", limit)?;
    }
    if let Some(rule) = &explanation.rule {
        describe_limits(out, rule)?;
    }
    if let Some(nearest) = &explanation.nearest {
        writeln!(out, "  nearest  {} at {}", nearest.path, nearest.origin)?;
        describe_limits(out, nearest)?;
    }
    for setting in &explanation.settings {
        writeln!(out, "  setting  {}", setting.with_reason())?;
    }
    explanation.notes.iter().try_for_each(|note| writeln!(out, "  note     {note}"))
}

fn describe_limits(out: &mut impl Write, rule: &RuleSummary) -> fmt::Result {
    rule.limits.iter().try_for_each(|limit| describe_limit(out, "limit", limit))
}

fn describe_limit(out: &mut impl Write, label: &str, limit: &LimitSummary) -> fmt::Result {
    let name = limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    writeln!(out, "  {label:8} {name}{}", limit.description)?;
    if let Some(in_rule) = &limit.in_rule {
        writeln!(out, "           for this client; the rule has {in_rule}")?;
    }
    writeln!(out, "           admits {}", limit.bound)?;
    limit.bucket.iter().try_for_each(|bucket| writeln!(out, "           now {}", bucket.summary))
}
