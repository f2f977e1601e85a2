//! Threads, time and memory.

pub mod allocator;
pub(crate) mod background;
pub mod clock;
pub mod workers;
