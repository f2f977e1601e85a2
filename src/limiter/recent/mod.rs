//! What happened to recent calls, in bounded memory, for the admin page and `explain`.
//!
//! A call that matches a rule and has room under it leaves nothing here.

mod frequent;
mod kept;
mod refused;
mod unmatched;

pub(crate) use kept::start_of;
pub use refused::RefusedClient;
pub(crate) use refused::{MostRefused, Refusal};
pub use unmatched::Unmatched;
pub(crate) use unmatched::UnmatchedShape;

#[derive(Default)]
pub struct Recent {
    pub refused: MostRefused,
    /// Those that a shadow mode let through. They are apart, so that they push out no refused client.
    pub shadowed: MostRefused,
    pub unmatched: Unmatched,
}
