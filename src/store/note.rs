//! Small named texts that end by themselves, such as lifts and heartbeats.

use std::time::Duration;

/// A text that lasts for `left` more. As a change, no time left removes it.
#[derive(Clone, Debug)]
pub struct Note {
    pub name: String,
    pub left: Duration,
    pub text: String,
}
