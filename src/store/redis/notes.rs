//! Lists of notes that all replicas share.

use std::time::Duration;

use redis::Cmd;

use super::chore::Chore;
use super::{Redis, StoreError};
use crate::store::note::Note;

/// A note as `notes.lua` returns it.
pub(super) type Fields = (String, u64, String);

impl Redis {
    /// Applies `change` to the list of this name, and returns every note in it that has time left.
    pub async fn notes(&self, list: &str, change: Note) -> Result<Vec<Note>, StoreError> {
        let name = format!("the list of {list}");
        let chore = Chore { name: &name, script: include_str!("notes.lua"), key: list };
        let notes: Vec<Fields> = self.run_chore(&chore, |command| write(command, change)).await?;
        Ok(notes.into_iter().map(read).collect())
    }
}

pub(super) fn write(command: &mut Cmd, Note { name, left, text }: Note) {
    command.arg(name).arg(left.as_millis() as u64).arg(text);
}

pub(super) fn read((name, left, text): Fields) -> Note {
    Note { name, left: Duration::from_millis(left), text }
}
