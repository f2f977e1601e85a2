//! `tollbar set`, `tollbar grant` and `tollbar block`: each makes one setting.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::json;

use super::admin_client::{AdminClient, OutcomeUnknown};
use super::output;
use crate::descriptor::pairs::Pairs;
use crate::limiter::clients::SettingKind;
use crate::rules::durations;
use crate::server::http::admin::changes::Results;
use crate::server::http::admin::fields::Fields;

#[derive(Debug, clap::Args)]
struct Common {
    /// The domain whose rules apply
    domain: String,
    /// The client: its whole descriptor as key=value[,key=value], or the entries that a limit is counted per
    descriptor: Pairs,
    /// Why, for the log and the list
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Print the setting as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Usage so far is kept. Setting the same limit again replaces it, and `tollbar clients remove` ends it.

Examples:
  tollbar set saas org=acme --limit monthly --rate 5000000/month
  tollbar set edge user=1042 --rate 50/s --burst 200 --for 7d --reason launch
  tollbar set llm user=1042 --concurrent 16")]
pub(super) struct SetArgs {
    #[command(flatten)]
    common: Common,
    /// The limit's name; it may be left out if only one limit has this period, or counts requests in flight
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// The client's own COUNT/PERIOD, with the period that the limit has
    #[arg(long, required_unless_present = "concurrent")]
    rate: Option<String>,
    /// How many requests the client may have in flight, under a limit with `concurrent`
    #[arg(long, value_name = "N", conflicts_with_all = ["rate", "burst", "timezone", "starts_on"])]
    concurrent: Option<u64>,
    /// A token bucket's burst [default: the rule's, scaled with the count]
    #[arg(long, value_name = "N")]
    burst: Option<u64>,
    /// Where a fixed window's days begin, such as Asia/Tokyo
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// The day of the month, or the weekday, on which a fixed window begins
    #[arg(long, value_name = "DAY")]
    starts_on: Option<String>,
    /// How long it lasts: 30m, 2h, 7d [default: until it is removed]
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    duration: Option<Duration>,
    #[command(flatten)]
    server: AdminClient,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The extra calls last until the limit's fixed window ends. Grants with different ids add up.

Example:
  tollbar grant saas org=acme --limit monthly 10000 --id ticket-4711")]
pub(super) struct GrantArgs {
    #[command(flatten)]
    common: Common,
    /// How many calls, or units of cost, to add
    units: u64,
    /// The limit's name; it may be left out if only one limit is a fixed window
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// Grants with the same id count once, so a retry is safe [default: a random one]
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    server: AdminClient,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Every request with this descriptor is refused, even where no rule limits it.

Example:
  tollbar block edge remote_address=192.0.2.7 --for 1h --reason scraping")]
pub(super) struct BlockArgs {
    #[command(flatten)]
    common: Common,
    /// How long it lasts: 30m, 2h, 7d [default: until it is removed]
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    duration: Option<Duration>,
    #[command(flatten)]
    server: AdminClient,
}

pub(super) fn set(args: SetArgs) -> anyhow::Result<ExitCode> {
    let SetArgs { common, limit, rate, concurrent, burst, timezone, starts_on, duration, server } =
        args;
    let fields = common.fields(SettingKind::Limit, duration);
    common.send(&server, &Fields { limit, rate, concurrent, burst, timezone, starts_on, ..fields })
}

pub(super) fn grant(
    GrantArgs { common, units, limit, id, server }: GrantArgs,
) -> anyhow::Result<ExitCode> {
    let id = id.unwrap_or_else(|| std::iter::repeat_with(fastrand::lowercase).take(12).collect());
    let fields = common.fields(SettingKind::Grant, None);
    let fields = Fields { limit, units: Some(units), grant_id: Some(id.clone()), ..fields };
    common.send(&server, &fields).map_err(|error| match error.is::<OutcomeUnknown>() {
        true => anyhow!("{error} with --id {id}"),
        false => error,
    })
}

pub(super) fn block(BlockArgs { common, duration, server }: BlockArgs) -> anyhow::Result<ExitCode> {
    common.send(&server, &common.fields(SettingKind::Block, duration))
}

impl Common {
    fn fields(&self, kind: SettingKind, duration: Option<Duration>) -> Fields {
        Fields {
            kind: Some(kind.name().into()),
            domain: self.domain.clone(),
            descriptor: self.descriptor.to_string(),
            duration: duration.map(|duration| humantime::format_duration(duration).to_string()),
            reason: self.reason.clone(),
            ..Fields::default()
        }
    }

    fn send(&self, server: &AdminClient, fields: &Fields) -> anyhow::Result<ExitCode> {
        let batch = json!({ "changes": [fields] });
        let Results { mut results } = server.session()?.change("/api/clients/set", &batch)?;
        let result = results.pop().context("the server gave no result")?;
        match &result.setting {
            Some(setting) if !self.json => {
                output::print_line(format_args!("{} {setting}", result.outcome.name()))?
            }
            _ => output::print_json(&result)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
