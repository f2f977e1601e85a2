//! `tollbar simulate`

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::algorithm::Algorithm;
use crate::rules::{self, durations};
use crate::runtime::clock::micros;
use crate::settings;
use crate::source::files::{self, Scan};
use crate::tools::simulate::{
    self, DescriptorSpec, Mapping, Options, Pattern, Picture, Rows, Scenario, Share, Template,
    TimeFormat,
};

const EXAMPLES: &str = "\
Examples:
  What would these rules have done to yesterday's traffic?
    tollbar simulate access.log --rules rules.yaml --descriptor remote_address

  Find limits that would have refused one client in a thousand:
    kubectl logs deploy/envoy | tollbar simulate - --suggest > rules.yaml

  Compare two rule files, with two descriptors a request:
    tollbar simulate calls.csv --rules now.yaml --rules next.yaml -d api_key -d plan,path=url

  Compare algorithms on made traffic, and draw it:
    tollbar simulate --pattern burst:8,burst:8@2s --rate 5/s \\
      --algorithm token_bucket,leaky_bucket --svg bursts.svg";

/// Boxed, to keep the enum of subcommands small.
pub type Args = Box<Flags>;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("traffic").required(true).args(["input", "pattern"]))]
#[command(group = ArgGroup::new("limits").required(true).multiple(true).args(["rules", "rate", "suggest"]))]
pub struct Flags {
    /// An access log of Envoy, Istio, nginx or Apache, JSON Lines, or CSV with a header, gzipped
    /// or not; - is standard input
    #[arg(value_name = "FILE")]
    input: Option<PathBuf>,
    /// A descriptor of each request: entries separated by commas, each KEY (from the column of that
    /// name), KEY=COLUMN or KEY:=VALUE (repeatable) [default with --rate: one bucket for all;
    /// with --suggest: remote_address]
    #[arg(short, long = "descriptor", value_name = "ENTRIES", help_heading = "Traffic")]
    descriptors: Vec<DescriptorSpec>,
    /// The Envoy format string of a text log that is not in a default format
    #[arg(long, value_name = "FORMAT", conflicts_with = "pattern", help_heading = "Traffic")]
    log_format: Option<Template>,
    /// Envoy's xff_num_trusted_hops: how many addresses at the end of a forwarded-for list to skip
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Traffic")]
    trusted_hops: usize,
    /// The column of times [default: start_time, timestamp, time or the like]
    #[arg(long, value_name = "COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    time: Option<String>,
    /// The column of dates, if the times have none [default: date]
    #[arg(long, value_name = "COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    date: Option<String>,
    /// For times that are ambiguous: s, ms, us, ns, spreadsheet, or a pattern like '%d/%m/%Y %T'
    #[arg(long, value_name = "FORMAT", conflicts_with = "pattern", help_heading = "Traffic")]
    time_format: Option<TimeFormat>,
    /// The column of costs, used as each descriptor's hits_addend; with KEY=, only of
    /// the descriptors that have that key
    #[arg(long, value_name = "[KEY=]COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    cost: Option<String>,
    /// As --cost, for costs known only after the response: each request looks as it starts, and
    /// reports its cost as it ends
    #[arg(long, value_name = "[KEY=]COLUMN", conflicts_with_all = ["pattern", "cost"], help_heading = "Traffic")]
    cost_after: Option<String>,
    /// The column of how long each request took [default: duration]
    #[arg(long, value_name = "COLUMN", requires = "cost_after", help_heading = "Traffic")]
    duration: Option<String>,
    /// The unit of durations that are plain numbers [default: ms]
    #[arg(long, value_name = "UNIT", value_parser = one_of_unit, requires = "cost_after", help_heading = "Traffic")]
    duration_unit: Option<Duration>,
    /// How many rows out of time order a row may be
    #[arg(long, value_name = "ROWS", default_value_t = 100_000, help_heading = "Traffic")]
    reorder: usize,
    /// Count bad rows instead of stopping at the first
    #[arg(long, help_heading = "Traffic")]
    skip_bad_rows: bool,
    /// Make traffic instead: burst:COUNT or steady:RATE:DURATION, each with an optional @START
    #[arg(long, value_name = "PARTS", value_delimiter = ',', help_heading = "Traffic")]
    pattern: Vec<Pattern>,
    /// How many clients take turns in made traffic [default: 1]
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "input",
        requires = "descriptors",
        help_heading = "Traffic"
    )]
    clients: Option<std::num::NonZeroU64>,

    /// A rule file or folder. Repeat it to compare several
    #[arg(long, value_name = "PATH", requires = "descriptors", help_heading = "Limits")]
    rules: Vec<PathBuf>,
    /// The domain to use, if the rules have several [default with --suggest: edge]
    #[arg(long, help_heading = "Limits")]
    domain: Option<String>,
    /// Try this limit on every descriptor, without a file: 5/s, 100/10min
    #[arg(long, value_parser = checked_rate, help_heading = "Limits")]
    rate: Option<String>,
    /// Algorithms to compare, for --rate and for rules written with requests_per_unit
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = settings::algorithm(), help_heading = "Limits")]
    algorithm: Vec<Algorithm>,
    /// The token bucket's burst for --rate [default: the rate's count]
    #[arg(long, value_name = "N", requires = "rate", help_heading = "Limits")]
    burst: Option<u64>,
    /// The leaky bucket's queue for --rate [default: the rate's count]
    #[arg(long, value_name = "N", requires = "rate", help_heading = "Limits")]
    queue: Option<u64>,
    /// Envoy's timeout for the call: a leaky bucket refuses what it would hold longer
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Need no rules: show the clients' peak rates, and print a rule file that fits them
    #[arg(long, conflicts_with_all = ["rules", "rate", "algorithm", "timeout", "svg"], help_heading = "Limits")]
    suggest: bool,
    /// The share of clients that the suggested rules would have refused: 1%, 1/1000 or 0
    #[arg(long, value_name = "SHARE", default_value = "1/1000", conflicts_with_all = ["rules", "rate"], help_heading = "Limits")]
    refuse: Share,

    /// How many clients to list, the most refused first
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Output")]
    top: usize,
    /// Show values under keys such as api_key, not their hashes
    #[arg(long, help_heading = "Output")]
    show_secrets: bool,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Also draw arrivals against departures
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    svg: Option<PathBuf>,
}

fn checked_rate(text: &str) -> Result<String, String> {
    rules::parse_rate(text).map(|_| text.to_owned())
}

fn one_of_unit(unit: &str) -> Result<Duration, &'static str> {
    let one = durations::parse(&format!("1{unit}")).ok().filter(|one| micros(*one) > 0);
    one.filter(|_| unit.chars().all(char::is_alphabetic)).ok_or("use s, ms or us")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mapping = args.mapping()?;
    let options = Options {
        reorder: args.reorder,
        skip_bad_rows: args.skip_bad_rows,
        timeout: args.timeout.filter(|timeout| !timeout.is_zero()).map(micros),
        top: args.top,
        show_secrets: args.show_secrets,
    };
    if args.suggest {
        let domain = args.domain.as_deref().unwrap_or("edge");
        let suggest = |rows| simulate::suggest(rows, &mapping, &options, domain, args.refuse);
        return args.print(&args.with_rows(&mapping, suggest)?);
    }
    let mut scenarios = args.file_scenarios()?;
    scenarios.extend(args.rate_scenarios(&mapping)?);
    let report =
        args.with_rows(&mapping, |rows| simulate::run(rows, &mapping, scenarios, &options))?;
    if let Some(path) = &args.svg {
        fs::write(path, Picture::of(&report).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    args.print(&report)
}

impl Flags {
    fn mapping(&self) -> anyhow::Result<Mapping> {
        let mut descriptors = self.descriptors.clone();
        if descriptors.is_empty() {
            let default = if self.suggest { "remote_address" } else { "traffic:=all" };
            descriptors.push(default.parse().map_err(anyhow::Error::msg)?);
        }
        let cost = self.cost.as_deref().or(self.cost_after.as_deref());
        let (cost_key, keyed_column) = cost.and_then(|cost| cost.split_once('=')).unzip();
        if let Some(key) = cost_key {
            let is_known = descriptors.iter().flat_map(|it| &it.0).any(|(own, _)| own == key);
            ensure!(is_known, "the cost is for the key `{key}`, which no --descriptor has");
        }
        Ok(Mapping {
            descriptors,
            log_format: self.log_format.clone(),
            time_column: self.time.clone(),
            date_column: self.date.clone(),
            time_format: self.time_format.clone(),
            trusted_hops: self.trusted_hops,
            cost_column: keyed_column.or(cost).map(Into::into),
            cost_key: cost_key.map(Into::into),
            cost_is_reported: self.cost_after.is_some(),
            duration_column: self.duration.clone(),
            duration_unit: self.duration_unit.map(micros),
        })
    }

    fn with_rows<'a, T>(
        &'a self,
        mapping: &'a Mapping,
        work: impl FnOnce(Rows<'a>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Some(path) = &self.input else { return work(self.made_rows(mapping)?) };
        read(path, mapping).and_then(|rows| work(rows)).with_context(|| match path {
            _ if path == "-" => "standard input".to_owned(),
            _ => path.display().to_string(),
        })
    }

    fn print(
        &self,
        result: &(impl std::fmt::Display + serde::Serialize),
    ) -> anyhow::Result<ExitCode> {
        if self.json { output::print_json(result) } else { output::print(result) }?;
        Ok(ExitCode::SUCCESS)
    }

    fn file_scenarios(&self) -> anyhow::Result<Vec<Scenario>> {
        let piped = |path: &&PathBuf| *path == "-";
        let reads = self.rules.iter().filter(piped).count() * self.algorithm.len().max(1);
        ensure!(
            reads + self.input.iter().filter(piped).count() <= 1,
            "standard input can be read only once: save the rules to a file"
        );
        let mut scenarios = Vec::new();
        for path in &self.rules {
            let load = |name, options| {
                let rules = files::load(std::slice::from_ref(path), Scan::Yaml, options)?;
                Scenario::new(name, rules, self.domain.as_deref())
            };
            if self.algorithm.is_empty() {
                scenarios.push(load(path.display().to_string(), rules::Options::default())?);
            }
            for &default_algorithm in &self.algorithm {
                let name = format!("{} (default {default_algorithm})", path.display());
                scenarios.push(load(name, rules::Options { default_algorithm })?);
            }
        }
        Ok(scenarios)
    }

    fn rate_scenarios(&self, mapping: &Mapping) -> anyhow::Result<Vec<Scenario>> {
        let Some(rate) = &self.rate else { return Ok(Vec::new()) };
        let algorithms = match (&self.algorithm[..], self.queue) {
            ([], None) => &[Algorithm::TokenBucket],
            ([], Some(_)) => &[Algorithm::LeakyBucket],
            (chosen, _) => chosen,
        };
        let sizes = [
            (Algorithm::TokenBucket, "--burst", self.burst),
            (Algorithm::LeakyBucket, "--queue", self.queue),
        ];
        for (algorithm, flag, size) in sizes {
            let is_used = size.is_none() || algorithms.contains(&algorithm);
            ensure!(is_used, "{flag} needs {algorithm} in --algorithm");
        }
        let scenario = |&algorithm: &Algorithm| {
            let size = sizes.iter().find(|size| size.0 == algorithm).and_then(|size| size.2);
            Scenario::of_rate(rate, algorithm, size, mapping)
        };
        algorithms.iter().map(scenario).collect()
    }

    fn made_rows<'a>(&'a self, mapping: &'a Mapping) -> anyhow::Result<Rows<'a>> {
        let calls = self.pattern.iter().map(Pattern::calls).fold(0, u64::saturating_add);
        let bar = progress(Some(calls), "{wide_bar} {human_pos}/{human_len} calls, {eta} left")?;
        let rows = simulate::make_rows(&self.pattern, self.clients.map_or(1, u64::from), mapping);
        // Each step of the bar reads the clock, which costs too much for every row.
        Ok(Box::new(rows.zip(0u64..).map(move |(row, done)| {
            if done % 4096 == 0 {
                bar.set_position(done);
            }
            row
        })))
    }
}

fn read(path: &Path, mapping: &Mapping) -> anyhow::Result<Rows<'static>> {
    let (input, length): (Box<dyn io::Read + Send>, _) = if path == "-" {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path)?;
        let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
        (Box::new(file), length)
    };
    let template = match length {
        Some(_) => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
        None => "{spinner} {bytes} read",
    };
    simulate::read_rows(progress(length, template)?.wrap_read(input), mapping)
}

/// Drawn on standard error, if that is a terminal.
fn progress(length: Option<u64>, template: &str) -> anyhow::Result<ProgressBar> {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}
