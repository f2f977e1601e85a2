//! What happened to recent calls, in fixed memory, for the admin page and `explain`.

mod most_refused;

pub use most_refused::{MostRefused, RefusedClient};

#[derive(Default)]
pub struct Recent {
    pub refused: MostRefused,
}
