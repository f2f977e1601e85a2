//! One piece of work on its way to a server, and how it can end.

use redis::{Cmd, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::batch::Entry;
use super::error::StoreError;
use super::reply::Settled;
use crate::net::Address;

pub(super) enum Work {
    /// For `settle.lua`, which takes many in one call.
    Charges(Box<Entry>),
    Command(Cmd),
}

pub enum Answer {
    Charges(Box<Settled>),
    Command(Value),
}

/// Whoever holds a job decides whether it is sent, and reports that through `reply`. So its caller
/// always learns whether it ran, however late, and needs no shared flag to find out.
pub(super) struct Job {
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
    pub(super) fn entry(&self) -> Option<&Entry> {
        if let Work::Charges(entry) = &self.work { Some(entry) } else { None }
    }

    pub(super) fn fail(self, error: StoreError) {
        let _ = self.reply.send(Err(error));
    }
}

pub(super) type JobReply = oneshot::Receiver<Result<Answer, StoreError>>;

/// It may be cancelled and called again.
pub(crate) async fn answer_of(reply: &mut JobReply) -> Result<Answer, StoreError> {
    reply.await.unwrap_or(Err(StoreError::Down))
}

/// A job that a server did not run, and where it said to send it: `None` for the same place, later.
pub(super) type Detour = (Job, Option<Address>);

/// The same for charges.
pub(crate) async fn found_by(reply: &mut JobReply) -> Result<Box<Settled>, StoreError> {
    match answer_of(reply).await? {
        Answer::Charges(found) => Ok(found),
        Answer::Command(_) => Err(StoreError::Lost),
    }
}
