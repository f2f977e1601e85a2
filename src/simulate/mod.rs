//! Replays traffic through the limiter on a virtual clock.
