//! Threads, time and memory.

pub mod allocator;
pub mod background;
pub mod clock;
pub mod workers;
