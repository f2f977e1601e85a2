//! Lists of notes that all replicas share.

use std::time::Duration;

use anyhow::{Context, bail};
use redis::FromRedisValue;
use tokio::time::Instant;

use super::job::{Answer, Work, answer_of};
use super::{Redis, STORE_TIMEOUT};
use crate::store::note::Note;

impl Redis {
    /// Applies `change` to the list of this name, and returns every note in it that has time left.
    pub async fn notes(&self, list: &str, change: Option<Note>) -> anyhow::Result<Vec<Note>> {
        let (key, slot) = self.context.keys.named(list);
        let mut command = redis::cmd("EVAL");
        command.arg(include_str!("notes.lua")).arg(1).arg(key);
        if let Some(Note { name, left, text }) = change {
            command.arg(name).arg(left.as_millis() as u64).arg(text);
        }
        let deadline = Instant::now() + STORE_TIMEOUT;
        let mut reply = self.submit(Work::Command(command), slot, deadline);
        let answer = tokio::time::timeout_at(deadline, answer_of(&mut reply)).await;
        let Answer::Command(value) = answer.context("the store did not answer in time")?? else {
            bail!("the reply is of the wrong kind");
        };
        let notes = Vec::<(String, u64, String)>::from_redis_value(value)?;
        let note = |(name, left, text)| Note { name, left: Duration::from_millis(left), text };
        Ok(notes.into_iter().map(note).collect())
    }
}
