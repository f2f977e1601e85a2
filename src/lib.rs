//! tollbar answers Envoy's `ShouldRateLimit`.
//!
//! # Words
//!
//! | Word | Meaning |
//! | --- | --- |
//! | descriptor | A list of `key=value` entries that says what a request is. A request has several. |
//! | rule | A node of a domain's tree. A descriptor matches at most one, which may have limits. |
//! | limit | A count, a period and an algorithm. |
//! | bucket | One client's usage of one limit. It is *fresh* when nothing is in use. |
//! | charge | What a request asks of one bucket. A request's charges are *settled* together. |
//! | look, report | A cost of 0 before a request, and its real cost after it. |
//! | hold | A call that is kept waiting until its leaky bucket's slot. |
//! | place, lease | One request in flight under a `concurrent` limit, and the record that it holds one. |
//! | offence | A refusal by a limit with `block_for`, which blocks the client for a while. |
//! | setting | What an operator has set for one client: a lift, a limit, a grant or a block. |
//! | replica | One of several processes that enforce the same limits. |
//!
//! # One call
//!
//! 1. `server::connections` accepts a socket and gives it to a worker thread, where it stays.
//! 2. `server::grpc::connection` reads a batch of calls, and `server::messages` turns each into a
//!    `limiter::Request`.
//! 3. `server::service` times and traces it, and passes it to the `limiter::Limiter`.
//! 4. `limiter::planner` matches the descriptors against the `rules`, and lists the charges.
//! 5. The `store::Store` settles them: with `algorithm::settle` on its table in memory, or with the
//!    same logic in `settle.lua` on Valkey or Redis.
//! 6. `limiter::decide` makes the `Decision`, `limiter::record` counts it, and `limiter::log` may log it.
//! 7. The service waits out any hold, and the batch's answers leave in one write.
//!
//! # Modules
//!
//! Imports point down this list, which `tests/layers.rs` checks.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `cli` | one file for each subcommand |
//! | `app`, `settings` | wiring, health and drain; flags |
//! | `tools` | `bench`, `simulate` and `test` |
//! | `compat` | all that exists only to stand in for envoyproxy/ratelimit |
//! | `server`, `source` | listeners and protocols; rule files and xDS |
//! | `limiter` | planning, deciding and counting; settings for single clients |
//! | `store` | the table in memory and its state file; Valkey or Redis, and their outages |
//! | `telemetry`, `net`, `runtime`, `proto` | what the layers above share |
//! | `rules`, `descriptor`, `algorithm` | pure: no I/O, clock, protobuf or metrics |
//!
//! # The stack
//!
//! **tonic** serves decisions, health and reflection from one router, and is the client for xDS and
//! `tollbar ask`. Connections run on h2 directly, because answering a batch of calls in one write
//! needs control of the flush, and a call that has arrived whole skips the router's boxed futures.
//! **tonic-build** generates that server and the clients in `build.rs`, through tonic-prost-build.
//! **prost** encodes the messages, and the stored settings. **tokio** runs one single-threaded
//! runtime for each worker, since work stealing halves throughput here. **dashmap** holds the
//! buckets, through its shards rather than its own methods, so that one request can lock several.
//! **tracing** writes the log. **metrics** gives the atomic counters and the label keys, and
//! **metrics-exporter-prometheus** writes them as text. There is no global recorder: a rule's series
//! must go when the rule does, and StatsD and the admin page must read the same numbers back.

#![warn(unreachable_pub)]

pub mod algorithm;
pub(crate) mod app;
pub mod cli;
pub mod compat;
pub mod descriptor;
pub mod limiter;
pub mod net;
pub mod proto;
pub mod rules;
pub mod runtime;
pub mod server;
pub mod settings;
pub mod source;
pub mod store;
pub(crate) mod telemetry;
pub mod tools;
