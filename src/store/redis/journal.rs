//! The journal of clients' settings in a shared store. `journal.lua` has the layout.

use redis::{FromRedisValue, Value};

use super::chore::Chore;
use super::{Redis, StoreError, notes};
use crate::store::Note;
use crate::store::journal::{JournalError, Page, Position};

const JOURNAL: Chore = Chore {
    name: "lifts and other settings",
    script: concat!(
        "local function notes(ARGV)\n",
        include_str!("notes.lua"),
        "end\n",
        include_str!("journal.lua")
    ),
    key: "lifts",
};
/// Decisions share the connection, and wait while a page is on it.
const PAGE_BYTES: usize = 256 << 10;
const MARK_DIGITS: usize = 16;

impl Redis {
    pub(crate) async fn read_journal(&self, after: Position) -> Result<Page, JournalError> {
        let reply = self.run_chore(&JOURNAL, |command| {
            command.arg("read").arg(after.number).arg(hex(after.mark)).arg(PAGE_BYTES);
        });
        page(reply.await?, after).ok_or(JournalError::Unchanged)
    }

    pub(crate) async fn append_to_journal(
        &self,
        chunk: Vec<u8>,
        lifts: Vec<Note>,
    ) -> Result<(), JournalError> {
        let marked = [hex(fastrand::u64(1..)).as_bytes(), &chunk].concat();
        let reply = self.run_chore::<u64>(&JOURNAL, |command| {
            command.arg("append").arg(marked);
            lifts.into_iter().for_each(|lift| notes::write(command, lift));
        });
        Ok(reply.await.map(drop)?)
    }

    pub(crate) async fn shorten_journal(&self, to: Position) -> Result<(), JournalError> {
        let shorten = || {
            self.run_chore::<u64>(&JOURNAL, |command| {
                command.arg("shorten").arg(to.number).arg(hex(to.mark));
            })
        };
        while shorten().await? > 0 {}
        Ok(())
    }
}

impl From<StoreError> for JournalError {
    fn from(error: StoreError) -> Self {
        if error.may_have_run() { Self::OutcomeUnknown } else { Self::Unchanged }
    }
}

fn hex(mark: u64) -> String {
    format!("{mark:0MARK_DIGITS$x}")
}

fn page(reply: Vec<Value>, after: Position) -> Option<Page> {
    let mut values = reply.into_iter();
    let mut number = || u64::from_redis_value(values.next()?).ok();
    let [now, starts_over, is_last, number, chunks] = std::array::from_fn(|_| number());
    let (is_from_the_start, is_last) = (starts_over? == 1, is_last? == 1);
    let mut mark = if is_from_the_start { 0 } else { after.mark };
    let unmark = |value| {
        let mut marked = Vec::<u8>::from_redis_value(value).ok()?;
        mark = u64::from_str_radix(str::from_utf8(marked.get(..MARK_DIGITS)?).ok()?, 16).ok()?;
        Some(marked.split_off(MARK_DIGITS))
    };
    let chunks = values.by_ref().take(chunks? as usize).map(unmark).collect::<Option<_>>()?;
    let lifts = Vec::<notes::Fields>::from_redis_value(Value::Array(values.collect())).ok()?;
    Some(Page {
        now: now?,
        is_from_the_start,
        chunks,
        // With no chunk to point at, the next reading starts over too.
        position: if mark == 0 { Position::default() } else { Position { number: number?, mark } },
        is_last,
        lifts: is_last.then(|| lifts.into_iter().map(notes::read).collect()),
    })
}
