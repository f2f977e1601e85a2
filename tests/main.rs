//! All integration tests, in one binary. Those that need outside programs are ignored unless
//! `tests/run` runs them.

mod bench;
mod deploy;
mod real_envoy;
mod rules;
mod simulate;
mod support;
