//! What runs without a server of its own: the load generator, and replays.

pub mod bench;
pub mod simulate;
