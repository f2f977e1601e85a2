//! The flags of `tollbar simulate`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;

use crate::algorithm::Algorithm;
use crate::rules::{self, durations};
use crate::runtime::clock::micros;
use crate::settings;
use crate::tools::simulate::{DescriptorSpec, Pattern, Share, Template, TimeFormat};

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

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("traffic").required(true).args(["input", "pattern"]))]
#[command(group = ArgGroup::new("limits").required(true).multiple(true).args(["rules", "rate", "suggest"]))]
#[command(group = ArgGroup::new("domains").args(["rules", "suggest"]))]
pub(crate) struct Flags {
    /// An access log of Envoy, Istio, nginx or Apache, JSON Lines, or CSV with a header, gzipped
    /// or not; - is standard input
    #[arg(value_name = "FILE")]
    pub(super) input: Option<PathBuf>,
    /// A descriptor of each request: entries separated by commas, each KEY (from the column of that
    /// name), KEY=COLUMN or KEY:=VALUE (repeatable) [default with --rate: one bucket for all;
    /// with --suggest: remote_address]
    #[arg(short, long = "descriptor", value_name = "ENTRIES", help_heading = "Traffic")]
    pub(super) descriptors: Vec<DescriptorSpec>,
    /// The Envoy format string of a text log that is not in a default format
    #[arg(long, value_name = "FORMAT", conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) log_format: Option<Template>,
    /// Envoy's xff_num_trusted_hops: how many addresses at the end of a forwarded-for list to skip
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Traffic")]
    pub(super) trusted_hops: usize,
    /// The column of times [default: start_time, timestamp, time or the like]
    #[arg(long, value_name = "COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) time: Option<String>,
    /// The column of dates, if the times have none [default: date]
    #[arg(long, value_name = "COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) date: Option<String>,
    /// For times that are ambiguous: s, ms, us, ns, spreadsheet, or a pattern like '%d/%m/%Y %T'
    #[arg(long, value_name = "FORMAT", conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) time_format: Option<TimeFormat>,
    /// The column of costs, used as each descriptor's hits_addend; with KEY=, only of
    /// the descriptors that have that key
    #[arg(long, value_name = "[KEY=]COLUMN", conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) cost: Option<String>,
    /// As --cost, for costs known only after the response: each request looks as it starts, and
    /// reports its cost as it ends
    #[arg(long, value_name = "[KEY=]COLUMN", conflicts_with_all = ["pattern", "cost"], help_heading = "Traffic")]
    pub(super) cost_after: Option<String>,
    /// The column of how long each request took, for --cost-after and `concurrent` limits; with
    /// --pattern, the duration itself [default: duration]
    #[arg(long, value_name = "COLUMN", help_heading = "Traffic")]
    pub(super) duration: Option<String>,
    /// The unit of durations that are plain numbers [default: ms]
    #[arg(long, value_name = "UNIT", value_parser = one_of_unit, conflicts_with = "pattern", help_heading = "Traffic")]
    pub(super) duration_unit: Option<Duration>,
    /// How many rows out of time order a row may be
    #[arg(long, value_name = "ROWS", default_value_t = 100_000, help_heading = "Traffic")]
    pub(super) reorder: usize,
    /// Count bad rows instead of stopping at the first
    #[arg(long, help_heading = "Traffic")]
    pub(super) skip_bad_rows: bool,
    /// Make traffic instead: burst:COUNT or steady:RATE:DURATION, each with an optional @START
    #[arg(long, value_name = "PARTS", value_delimiter = ',', help_heading = "Traffic")]
    pub(super) pattern: Vec<Pattern>,
    /// How many clients take turns in made traffic [default: 1]
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "input",
        requires = "descriptors",
        help_heading = "Traffic"
    )]
    pub(super) clients: Option<std::num::NonZeroU64>,

    /// A rule file or folder. Repeat it to compare several
    #[arg(long, value_name = "PATH", requires = "descriptors", help_heading = "Limits")]
    pub(super) rules: Vec<PathBuf>,
    /// The domain to use, if the rules have several [default with --suggest: edge]
    #[arg(long, requires = "domains", help_heading = "Limits")]
    pub(super) domain: Option<String>,
    /// Try this limit on every descriptor, without a file: 5/s, 100/10min
    #[arg(long, value_parser = checked_rate, help_heading = "Limits")]
    pub(super) rate: Option<String>,
    /// Algorithms to compare, for --rate and for rules written with requests_per_unit
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = settings::algorithm(), help_heading = "Limits")]
    pub(super) algorithm: Vec<Algorithm>,
    /// The token bucket's burst for --rate [default: the rate's count]
    #[arg(long, value_name = "N", requires = "rate", help_heading = "Limits")]
    pub(super) burst: Option<u64>,
    /// The leaky bucket's queue for --rate [default: the rate's count]
    #[arg(long, value_name = "N", requires = "rate", help_heading = "Limits")]
    pub(super) queue: Option<u64>,
    /// Envoy's timeout for the call: a leaky bucket refuses what it would hold longer
    #[arg(long, value_name = "DURATION", value_parser = durations::parse, help_heading = "Limits")]
    pub(super) timeout: Option<Duration>,
    /// Need no rules: show the clients' peak rates, and print a rule file that fits them
    #[arg(long, conflicts_with_all = ["rules", "rate", "algorithm", "timeout", "svg"], help_heading = "Limits")]
    pub(super) suggest: bool,
    /// With --suggest, also suggest a `concurrent` limit, from the requests' durations
    #[arg(long, conflicts_with_all = ["rules", "rate"], help_heading = "Limits")]
    pub(super) in_flight: bool,
    /// The share of clients that the suggested rules would have refused: 1%, 1/1000 or 0
    #[arg(long, value_name = "SHARE", default_value = "1/1000", conflicts_with_all = ["rules", "rate"], help_heading = "Limits")]
    pub(super) refuse: Share,

    /// How many clients to list, the most refused first
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Output")]
    pub(super) top: usize,
    /// Show values under keys such as api_key, not their hashes
    #[arg(long, help_heading = "Output")]
    pub(super) show_secrets: bool,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,
    /// Also draw arrivals against departures
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub(super) svg: Option<PathBuf>,
}

fn checked_rate(text: &str) -> Result<String, String> {
    rules::parse_rate(text).map(|_| text.to_owned())
}

fn one_of_unit(unit: &str) -> Result<Duration, &'static str> {
    let one = durations::parse(&format!("1{unit}")).ok().filter(|one| micros(*one) > 0);
    one.filter(|_| unit.chars().all(char::is_alphabetic)).ok_or("use s, ms or us")
}
