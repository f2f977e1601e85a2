//! tollbar answers Envoy's `ShouldRateLimit`.
//!
//! Imports point down this list:
//!
//! | Modules | Job |
//! | --- | --- |
//! | [`cli`] | one file for each subcommand |
//! | [`app`], [`settings`] | flags, wiring, health, drain |
//! | [`server`], [`source`], [`simulate`], [`bench`] | listeners and protocols; rule files and xDS; the two offline tools |
//! | [`limiter`] | match, charge, then shadow, quota and failure policy |
//! | [`store`] | the table in memory, Valkey or Redis, the state file |
//! | [`telemetry`], [`tls`], [`dial`], [`clock`], [`background`], [`proto`] | what the layers above share |
//! | [`rules`], [`descriptor`], [`pairs`], [`text`], [`durations`], [`algorithm`] | pure: no I/O, clock, protobuf or metrics |
//! | [`breaks`] | lets any long loop make way for calls |

pub mod algorithm;
pub mod app;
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
pub mod telemetry;
pub mod tools;
