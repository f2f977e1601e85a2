//! Lifts, shared between replicas.

use std::time::Duration;

use redis::FromRedisValue;
use tokio::time::Instant;

use super::exchange::{Answer, Work};
use super::{Redis, STORE_TIMEOUT, Unavailable};
use crate::descriptor::DescriptorId;

/// A lift that lasts for `left` more. As a change, no time left revokes it.
#[derive(Clone, Debug)]
pub struct StoredLift {
    pub id: DescriptorId,
    pub left: Duration,
    pub note: String,
}

impl Redis {
    /// Whether the server that holds the lifts is up.
    pub fn keeps_lifts(&self) -> bool {
        self.topology.is_up_for(self.context.keys.lifts().1)
    }

    /// Applies `change`, if any, and returns every lift in force.
    pub async fn lifts(&self, change: Option<StoredLift>) -> Result<Vec<StoredLift>, Unavailable> {
        let (key, slot) = self.context.keys.lifts();
        let mut command = redis::cmd("EVAL");
        command.arg(include_str!("lifts.lua")).arg(1).arg(key);
        if let Some(StoredLift { id, left, note }) = change {
            command.arg(id.to_string()).arg(left.as_millis() as u64).arg(note);
        }
        let answer =
            self.submit(Work::Command(command), slot, Instant::now() + STORE_TIMEOUT).await?;
        let lifts = match answer {
            Answer::Command(value) => Vec::<(String, u64, String)>::from_redis_value(value).ok(),
            Answer::Order { .. } => None,
        };
        let read = |(id, left, note): (String, u64, String)| {
            Some(StoredLift { id: id.parse().ok()?, left: Duration::from_millis(left), note })
        };
        Ok(lifts.ok_or(Unavailable { maybe_done: true })?.into_iter().filter_map(read).collect())
    }
}
