//! All that exists only to stand in for envoyproxy/ratelimit, called "upstream" in this folder.

pub(crate) mod pages;
pub(crate) mod stats;
pub mod variables;
