//! What runs without a server of its own: the load generator, replays, and tests of rules.

mod agenda;
pub mod bench;
mod offline;
pub mod simulate;
pub(crate) mod test;
mod unmatched;
