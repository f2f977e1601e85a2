//! What runs without a server of its own: the load generator, replays, tests of rules, and CSV.

mod agenda;
pub mod bench;
pub mod offline;
pub mod sheet;
pub mod simulate;
mod table;
pub mod test;
mod unmatched;
