//! All that exists only to stand in for envoyproxy/ratelimit.

pub mod pages;
pub mod stats;
pub mod variables;
