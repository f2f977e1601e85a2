//! Scripts other than decisions, which run on one named key.

use redis::{Cmd, FromRedisValue};
use tokio::time::{Instant, timeout_at};

use super::job::{Answer, Work, answer_of};
use super::{Redis, STORE_TIMEOUT, StoreError};

pub(super) struct Chore<'a> {
    /// What the log calls it.
    pub name: &'a str,
    pub script: &'a str,
    pub key: &'a str,
}

impl Redis {
    /// Logs a refusal by the server. An outage is left to the link, which has logged it.
    pub(super) async fn run_chore<Reply: FromRedisValue>(
        &self,
        chore: &Chore<'_>,
        add_arguments: impl FnOnce(&mut Cmd),
    ) -> Result<Reply, StoreError> {
        let (key, slot) = self.context.keys.named(chore.key);
        let mut command = redis::cmd("EVAL");
        add_arguments(command.arg(chore.script).arg(1).arg(key));
        let deadline = Instant::now() + STORE_TIMEOUT;
        let mut reply = self.submit(Work::Command(command), slot, deadline);
        let answer = timeout_at(deadline, answer_of(&mut reply)).await;
        let result = answer.unwrap_or(Err(StoreError::Lost)).and_then(|answer| match answer {
            Answer::Command(value) => {
                Reply::from_redis_value(value).map_err(|_| StoreError::malformed())
            }
            Answer::Charges(_) => Err(StoreError::malformed()),
        });
        match &result {
            Ok(_) => self.faults().clear(&chore.name),
            Err(error @ StoreError::Reply { .. }) => {
                self.faults().report(&chore.name, &error.clone().into());
            }
            Err(_) => {}
        }
        result
    }
}
