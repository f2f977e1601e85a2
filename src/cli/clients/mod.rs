//! `tollbar clients`: all the settings in force.

mod import;
mod pages;

use std::process::ExitCode;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::admin_client::AdminClient;
use super::output;
use crate::descriptor::pairs::Pairs;
use crate::limiter::clients::SettingKind;
use crate::tools::sheet::{self, COLUMNS};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show the lifts, blocks, set limits and grants in force
    List {
        #[command(flatten)]
        selection: Selection,
        /// Print a JSON list
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: AdminClient,
    },
    /// End settings now
    Remove(RemoveArgs),
    /// Print the settings as CSV that `import` reads
    Export {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        server: AdminClient,
    },
    /// Make the settings of a CSV file; a bad row changes nothing
    Import(import::Args),
}

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    /// Only this domain's
    domain: Option<String>,
    /// Only those that bear on this key=value[,key=value]
    descriptor: Option<Pairs>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Debug, clap::Args)]
pub(super) struct Filter {
    /// Only this kind
    #[arg(long, value_parser = SettingKind::ALL.map(SettingKind::name))]
    kind: Option<String>,
    /// Only set limits and grants for the limit with this name
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// Only those that show all of these words
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(override_usage = "\
tollbar clients remove [OPTIONS] ID...
       tollbar clients remove [OPTIONS] DOMAIN DESCRIPTOR")]
pub(super) struct RemoveArgs {
    /// Ids from `tollbar clients list`, or a domain and a descriptor
    #[arg(required = true, value_name = "WHICH")]
    which: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Remove every setting that bears on the descriptor, if there are several
    #[arg(long)]
    all: bool,
    /// Print what was removed as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminClient,
}

pub(super) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { selection, json, server } => list(&server, selection.query(), json)?,
        Command::Remove(args) => remove(args)?,
        Command::Export { selection, server } => export(&server, selection.query())?,
        Command::Import(args) => import::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Selection {
    fn query(self) -> Value {
        let Self { domain, descriptor, filter } = self;
        json!({
            "domain": domain,
            "descriptor": descriptor.map(|pairs| pairs.to_string()),
            "kind": filter.kind,
            "limit": filter.limit,
            "search": filter.search.unwrap_or_default(),
        })
    }
}

fn list(server: &AdminClient, query: Value, as_json: bool) -> anyhow::Result<()> {
    let mut is_first = true;
    pages::each(&mut server.session()?, query, |settings| {
        let mut text = String::new();
        for setting in settings {
            text += &match as_json {
                true => output::json_item(is_first, &setting)?,
                false => format!("{:49}  {setting}\n", setting.id),
            };
            is_first = false;
        }
        Ok(output::print(text)?)
    })?;
    Ok(output::print(match (as_json, is_first) {
        (true, true) => "[]\n",
        (true, false) => output::JSON_LIST_END,
        (false, true) => "no settings found\n",
        (false, false) => "",
    })?)
}

fn export(server: &AdminClient, query: Value) -> anyhow::Result<()> {
    // It waits for the first page, so that a failure does not leave what looks like an empty list.
    let mut header = COLUMNS.join(",") + "\n";
    pages::each(&mut server.session()?, query, |settings| {
        let rows = sheet::write(&COLUMNS, settings.iter().map(|setting| json!(setting.fields)))?;
        Ok(output::print(std::mem::take(&mut header) + &rows)?)
    })
}

fn remove(RemoveArgs { which, filter, all, json, server }: RemoveArgs) -> anyhow::Result<()> {
    let mut session = server.session()?;
    let mut ids = match &which[..] {
        [domain, descriptor] if descriptor.contains('=') => {
            let descriptor = Some(descriptor.parse().map_err(anyhow::Error::msg)?);
            let query = Selection { domain: Some(domain.clone()), descriptor, filter }.query();
            let mut ids = Vec::new();
            pages::each(&mut session, query, |settings| {
                ids.extend(settings.into_iter().map(|setting| setting.id));
                Ok(())
            })?;
            ensure!(
                all || ids.len() <= 1,
                "{} settings bear on this descriptor: choose with --kind or --limit, give an id \
                 from `tollbar clients list`, or add --all",
                ids.len()
            );
            ids
        }
        _ if filter.kind.or(filter.limit).or(filter.search).is_some() => {
            bail!("--kind, --limit and --search go with DOMAIN DESCRIPTOR")
        }
        _ => which,
    };
    ids.sort_unstable();
    ids.dedup();
    let mut removed = Vec::new();
    pages::remove(&mut session, &ids, |settings| removed.extend(settings))?;
    ensure!(!removed.is_empty(), "no such setting is in force");
    let lines = removed.iter().map(|setting| format!("removed {setting}\n"));
    output::print_either(json, &removed, lines.collect::<String>())?;
    let missing = ids.len() - removed.len();
    ensure!(missing == 0, "{missing} of the {} settings were not in force", ids.len());
    Ok(())
}
