//! All integration tests, in one binary. Those that need outside programs are ignored unless
//! `tests/run` runs them.

mod admin;
mod behaviour;
mod bench;
mod closed_pipe;
mod deploy;
mod drop_in;
mod fuzz;
mod layers;
mod real_envoy;
mod rules;
mod server;
mod simulate;
mod store;
mod support;
mod test_command;
