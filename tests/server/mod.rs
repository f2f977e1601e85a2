//! The running server, through its listeners, signals and command line.

mod cli;
mod grpc;
mod hostile;
mod json;
mod lifecycle;
mod logs;
mod memory;
mod paths;
mod places;
mod raw;
mod scrape;
mod state_file;
mod workers;

/// Nothing refills while a test runs, except the paced rule.
const RULES: &str = "
domain: edge
descriptors:
  - {key: user, rate_limit: {rate: 3/year}}
  - {key: roomy, rate_limit: {rate: 1000000/year}}
  - {key: paced, rate_limit: {rate: 1/3s, queue: 5}}
  - {key: glacial, rate_limit: {rate: 1/hour, queue: 5}}
";
