//! All that exists only to stand in for envoyproxy/ratelimit, called "upstream" in this folder.

pub mod pages;
pub mod stats;
pub mod variables;
