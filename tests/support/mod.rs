//! Starts real programs for tests, and talks to them. Everything stops when its handle is dropped.

pub mod backend;
pub mod certificates;
pub mod envoy;
pub mod grpc;
pub mod http;
pub mod load;
pub mod metrics;
pub mod open_request;
pub mod port;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod tollbar;
pub mod valkey;
pub mod wait;

use std::path::{Path, PathBuf};

pub use rustix::process::Signal;

pub use self::backend::Backend;
pub use self::envoy::{Envoy, EnvoyConfig};
pub use self::grpc::{Answer, Client, descriptor, request};
pub use self::load::{Load, at_once};
pub use self::metrics::Metrics;
pub use self::open_request::OpenRequest;
pub use self::port::{free_address, free_port};
pub use self::process::{Process, run, stdout_of};
pub use self::tollbar::{Tollbar, TollbarBuilder};
pub use self::valkey::Valkey;
pub use self::wait::{PATIENCE, eventually, eventually_some};

/// The absolute path of a file in this repository.
pub fn repo_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// The text of a file in this repository.
pub fn repo_file(relative: &str) -> String {
    std::fs::read_to_string(repo_path(relative))
        .unwrap_or_else(|error| panic!("cannot read {relative}: {error}"))
}

/// A YAML or JSON file in this repository, parsed.
pub fn repo_yaml(relative: &str) -> serde_json::Value {
    serde_saphyr::from_str(&repo_file(relative))
        .unwrap_or_else(|error| panic!("cannot parse {relative}: {error}"))
}
