//! The kinds of decision that can be logged.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// For any reason but a block.
    Refused,
    Shadow,
    Unmatched,
    Near,
    Blocked,
}

impl Event {
    pub const ALL: [Self; 5] =
        [Self::Refused, Self::Shadow, Self::Unmatched, Self::Near, Self::Blocked];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Shadow => "shadow",
            Self::Unmatched => "unmatched",
            Self::Near => "near",
            Self::Blocked => "blocked",
        }
    }
}

/// A set of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Events(u8);

impl Events {
    pub(crate) const NONE: Self = Self(0);

    pub fn of(events: &[Event]) -> Self {
        Self(events.iter().fold(0, |bits, &event| bits | 1 << event as u8))
    }

    pub fn has(self, event: Event) -> bool {
        self.0 & 1 << event as u8 != 0
    }
}
