//! `tollbar serve`.

use std::process::ExitCode;

use crate::settings::Settings;

pub fn run(settings: &Settings) -> anyhow::Result<ExitCode> {
    crate::app::run(settings).map(|()| ExitCode::SUCCESS)
}
