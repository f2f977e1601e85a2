//! `tollbar check`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::output;
use crate::rules::{Diagnostics, Policy, Rule, RuleLimit, RuleSet};
use crate::settings::RuleReading;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The paths are checked together, as `serve` would load them. The exit status is 0 if the rules \
would load, even with warnings, and 1 if not.

Examples:
  tollbar check rules.yaml
  tollbar check --json rules/ | jq .diagnostics")]
pub struct Args {
    /// Rule files, or folders of *.yaml and *.yml files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Print the diagnostics and the rules as JSON, with secrets masked
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: RuleReading,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let outcome = match args.reading.load(&args.paths) {
        Ok(rules) => Ok(rules),
        Err(error) => match error.downcast::<Diagnostics>() {
            Ok(diagnostics) => Err(diagnostics),
            Err(unreadable) if args.json => return print_unreadable(&unreadable),
            Err(unreadable) => return Err(unreadable),
        },
    };
    let rules = outcome.as_ref().ok();
    let diagnostics = outcome.as_ref().map_or_else(|errors| errors, RuleSet::warnings);
    if args.json {
        print_json(rules, diagnostics)?;
    } else {
        print_text(rules, diagnostics)?;
    }
    Ok(if rules.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_text(rules: Option<&RuleSet>, diagnostics: &Diagnostics) -> io::Result<()> {
    if !diagnostics.is_empty() {
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let colour = io::stderr().is_terminal() && !no_colour;
        output::complain(diagnostics.for_terminal(colour) + "\n");
    }
    let warnings = match diagnostics.warnings {
        0 => String::new(),
        count => format!(", {}", counted(count, "warning")),
    };
    let Some(rules) = rules else {
        let errors = counted(diagnostics.errors, "error");
        output::complain(format_args!("invalid: {errors}{warnings}"));
        return Ok(());
    };
    let domains = counted(rules.domains().len(), "domain");
    let rules = counted(rules.rules().len(), "rule");
    output::print_line(format_args!("ok: {rules} in {domains}{warnings}"))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn print_json(rules: Option<&RuleSet>, diagnostics: &Diagnostics) -> io::Result<()> {
    let mut report = json!(diagnostics);
    report["valid"] = rules.is_some().into();
    report["rules"] = rules.iter().flat_map(|set| set.rules()).map(rule_json).collect();
    output::print_line(format_args!("{report:#}"))
}

/// A script gets the same shape of report when no file could be read.
fn print_unreadable(error: &anyhow::Error) -> anyhow::Result<ExitCode> {
    let diagnostics = [json!({ "severity": "error", "message": format!("{error:#}") })];
    let report = json!({ "valid": false, "errors": 1, "warnings": 0, "diagnostics": diagnostics, "rules": [] });
    output::print_json(&report)?;
    Ok(ExitCode::FAILURE)
}

fn rule_json(rule: &Rule) -> Value {
    json!({
        "domain": rule.domain,
        "path": rule.path,
        "source": rule.origin.source,
        "line": rule.origin.line,
        "unlimited": matches!(rule.policy, Policy::Unlimited { .. }),
        "shadow_mode": rule.shadow,
        "quota_mode": rule.quota,
        "replaces": rule.replaces,
        "limits": rule.limits().iter().map(limit_json).collect::<Value>(),
    })
}

fn limit_json(limit: &RuleLimit) -> Value {
    json!({
        "name": limit.name,
        "algorithm": limit.limit.algorithm.name(),
        "count": limit.limit.count,
        "period": limit.limit.period.to_string(),
        "description": limit.description(),
        "most_in_one_period": limit.most_in_one_period(),
    })
}
