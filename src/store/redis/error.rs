//! The ways in which a server fails to do a job.

use crate::store::metrics::Miss;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is down")]
    Down,
    #[error("too many calls wait for the store")]
    Overloaded,
    #[error("the deadline passed before the call could be sent")]
    Expired,
    #[error("the connection to the store ended before its reply")]
    Lost,
    #[error("the store answered: {text}")]
    Reply { text: String, may_have_run: bool },
}

impl StoreError {
    pub fn malformed() -> Self {
        Self::Reply { text: "a malformed reply".into(), may_have_run: true }
    }

    /// If so, the work must never be sent again, or it could count twice.
    pub(crate) fn may_have_run(&self) -> bool {
        matches!(self, Self::Lost | Self::Reply { may_have_run: true, .. })
    }

    pub(crate) fn miss(&self) -> Miss {
        match self {
            Self::Down | Self::Lost => Miss::Connection,
            Self::Overloaded => Miss::Overload,
            Self::Expired => Miss::Timeout,
            Self::Reply { .. } => Miss::Reply,
        }
    }
}
