//! Bounds the memory that callers can make the listeners hold.
//!
//! Whatever outlives one turn of its connection, such as half a request or an unread answer, has a
//! [`Reservation`] in the process's one [`Budget`]. Nothing ever waits for the budget. A small call
//! that arrives whole is answered in the same turn, and does not touch it.

mod budget;
mod socket;

pub(crate) use budget::{Account, Budget, Exhausted, Reservation};
pub use socket::Socket;
pub(crate) use socket::{ReadAllowance, WriteTimeout};
