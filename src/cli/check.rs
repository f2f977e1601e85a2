//! `tollbar check`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::output;
use crate::algorithm::Limit;
use crate::descriptor::text::counted;
use crate::rules::durations::exactly;
use crate::rules::{Diagnostics, Policy, Rule, RuleLimit, RuleSet};
use crate::settings::RuleReading;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The paths are checked together, as `serve` would load them. The exit status is 0 if the rules \
would load, and 1 if not. Warnings fail only with --strict.

Examples:
  tollbar check rules.yaml
  helm template ./chart | tollbar check --strict -
  kubectl get configmap -o yaml | tollbar check -
  tollbar check --json rules/ | jq .diagnostics")]
pub(super) struct Args {
    /// Rule files, Kubernetes manifests, folders of *.yaml and *.yml files, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Print the diagnostics and the rules as JSON, with secrets masked
    #[arg(long)]
    json: bool,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    reading: RuleReading,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let outcome = match args.reading.load(&args.paths).map_err(|it| it.downcast::<Diagnostics>()) {
        Ok(rules) => Ok(rules),
        Err(Ok(diagnostics)) => Err(diagnostics),
        Err(Err(unreadable)) if args.json => return print_unreadable(&unreadable),
        Err(Err(unreadable)) => return Err(unreadable),
    };
    let rules = outcome.as_ref().ok();
    let diagnostics = outcome.as_ref().map_or_else(|errors| errors, RuleSet::warnings);
    let passes = rules.is_some() && !(args.strict && diagnostics.warnings > 0);
    if args.json {
        print_json(rules, diagnostics, passes)?;
    } else {
        print_text(rules, diagnostics, passes)?;
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_text(rules: Option<&RuleSet>, diagnostics: &Diagnostics, passes: bool) -> io::Result<()> {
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
    if !passes {
        let warnings = counted(diagnostics.warnings, "warning");
        output::complain(format_args!("invalid under --strict: {warnings}"));
        return Ok(());
    }
    let limits =
        rules.rules().iter().flat_map(|rule| rule.limits().iter().map(move |it| (rule, it)));
    let shadows = match limits.filter(|(rule, limit)| rule.shadow || limit.shadow).count() {
        0 => String::new(),
        count => format!(", {} in shadow mode", counted(count, "limit")),
    };
    let domains = counted(rules.domains().len(), "domain");
    let rules = counted(rules.rules().len(), "rule");
    output::print_line(format_args!("ok: {rules} in {domains}{shadows}{warnings}"))
}

fn print_json(rules: Option<&RuleSet>, diagnostics: &Diagnostics, passes: bool) -> io::Result<()> {
    let mut report = json!(diagnostics);
    report["valid"] = passes.into();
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
    let Limit { algorithm, count, period, .. } = limit.limit;
    let rate_period = limit.limit.rate_period();
    json!({
        "name": limit.name,
        "algorithm": algorithm.name(),
        "count": count,
        "period": rate_period.map(|period| period.to_string()),
        "lease": rate_period.is_none().then(|| exactly(period.length())),
        "per": limit.per.as_ref().map(|per| per.keys()),
        "timezone": limit.limit.calendar.timezone(),
        "starts_on": limit.limit.calendar.starts_on(),
        "message": limit.message,
        "block_for": limit.escalation.map(|it| it.blocks.iter().map(|&block| exactly(block)).collect::<Value>()),
        "forget_after": limit.escalation.map(|it| exactly(it.forget_after)),
        "shadow_mode": limit.shadow,
        "description": limit.description(),
        "most_in_one_period": limit.most_in_one_period(),
    })
}
