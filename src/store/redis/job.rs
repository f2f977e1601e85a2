//! One piece of work on its way to a server, and how it can end.

use redis::{Cmd, Value};
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::wire::{EncodedCharges, Found};
use crate::descriptor::BucketId;
use crate::net::Address;
use crate::store::metrics::Miss;

pub enum Work {
    /// For `settle.lua`, which takes many in one call.
    Charges {
        keys: SmallVec<[BucketId; 2]>,
        encoded: EncodedCharges,
    },
    Command(Cmd),
}

pub enum Answer {
    Charges(Found),
    Command(Value),
}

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
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Lost | Self::Reply { may_have_run: true, .. })
    }

    pub fn miss(&self) -> Miss {
        match self {
            Self::Down | Self::Lost => Miss::Connection,
            Self::Overloaded => Miss::Overload,
            Self::Expired => Miss::Timeout,
            Self::Reply { .. } => Miss::Reply,
        }
    }
}

/// Whoever holds a job decides whether it is sent, and reports that through `reply`. So its caller
/// always learns whether it ran, however late, and needs no shared flag to find out.
pub struct Job {
    pub work: Work,
    pub slot: u16,
    /// After this it is no longer sent, but a reply is still passed on.
    pub deadline: Instant,
    /// Whether to tell a Cluster node that it was redirected there for this one call.
    pub asking: bool,
    pub detours: u8,
    /// Dropping it says that the job was not sent, because its server is down.
    pub reply: oneshot::Sender<Result<Answer, StoreError>>,
}

impl Job {
    pub fn fail(self, error: StoreError) {
        let _ = self.reply.send(Err(error));
    }
}

pub type JobReply = oneshot::Receiver<Result<Answer, StoreError>>;

/// It may be cancelled and called again.
pub async fn answer_of(reply: &mut JobReply) -> Result<Answer, StoreError> {
    reply.await.unwrap_or(Err(StoreError::Down))
}

/// A job that a server did not run, and where it said to send it: `None` for the same place, later.
pub type Detour = (Job, Option<Address>);
