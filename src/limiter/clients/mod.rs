//! What an operator has set for single clients.

pub mod lifts;
