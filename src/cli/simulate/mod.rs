//! `tollbar simulate`

mod flags;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};

use super::input;
use super::output::{self, progress};
use crate::algorithm::Algorithm;
use crate::rules::{self, durations};
use crate::runtime::clock::micros;
use crate::source::files::{self, Scan};
use crate::tools::simulate::{self, Mapping, Options, Pattern, Picture, Rows, Scenario};
use flags::Flags;

/// Boxed, to keep the enum of subcommands small.
pub(super) type Args = Box<Flags>;

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut mapping = args.mapping()?;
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
        let suggestion = args.with_rows(&mapping, suggest)?;
        output::print_either(args.json, &suggestion, &suggestion)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut scenarios = args.file_scenarios()?;
    scenarios.extend(args.rate_scenarios(&mapping)?);
    mapping.holds_places = scenarios.iter().any(Scenario::has_concurrent_limits);
    let report =
        args.with_rows(&mapping, |rows| simulate::run(rows, &mapping, scenarios, &options))?;
    if let Some(path) = &args.svg {
        fs::write(path, Picture::of(&report).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::print_either(args.json, &report, &report)?;
    Ok(ExitCode::SUCCESS)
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
            holds_places: self.in_flight,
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
        read(path, mapping).and_then(work).with_context(|| input::name_of(path))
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
        let duration = self.duration.as_deref().map(durations::parse).transpose();
        let duration = duration.map_err(|cause| anyhow!("in --duration, {cause}"))?.map(micros);
        ensure!(
            duration.is_some() || !mapping.holds_places,
            "a `concurrent` limit depends on how long each request takes: add --duration, such as 2s"
        );
        let calls = self.pattern.iter().map(Pattern::calls).fold(0, u64::saturating_add);
        let bar = progress(Some(calls), "{wide_bar} {human_pos}/{human_len} calls, {eta} left")?;
        let clients = self.clients.map_or(1, u64::from);
        let rows = simulate::make_rows(&self.pattern, clients, duration, mapping);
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
