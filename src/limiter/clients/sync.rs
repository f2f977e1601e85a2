//! Keeps this replica's settings and the journal in step.

use super::setting::{FOREVER, Setting, SettingKind};
use super::{Clients, lift_notes, record};
use crate::algorithm::SECOND;
use crate::store::Note;
use crate::store::journal::{JournalError, Position};

/// About 100 KB, which holds up the store and its connection for well under a millisecond.
const SETTINGS_PER_CHUNK: usize = 1_000;
/// More changes than this at once, as in an import, are logged as one line.
const MAX_LOGGED: usize = 100;
/// The journal is rewritten when it has this many records more than twice the settings.
const SPARE_RECORDS: usize = 10_000;
/// Replicas take their chance in one of this many readings, so that they rarely do it together.
const REWRITE_ONE_IN: u32 = 8;

pub(super) struct Reader {
    position: Position,
    /// How far the journal's clock is ahead of the steady one.
    ahead: i64,
    /// Counts the readings from the start, and is never 0.
    reading: u8,
    /// In the journal, those that newer ones have replaced included.
    records: usize,
    /// Whether the journal may lack settings that this replica has.
    must_refill: bool,
    /// Whether it has something that this version cannot read, and so must not rewrite.
    has_unreadable: bool,
}

impl Default for Reader {
    fn default() -> Self {
        let (position, ahead, records, must_refill, has_unreadable) = Default::default();
        Self { position, ahead, reading: 1, records, must_refill, has_unreadable }
    }
}

impl Clients {
    /// Takes in other replicas' changes, and ends what has run out. Call it every 400 ms. During
    /// an outage the known settings stay, each until its end.
    pub async fn upkeep(&self) {
        let mut reader = self.reader.lock().await;
        let mut ended = Vec::new();
        while let Some(setting) = self.table.expire_one(self.now()) {
            ended.extend(setting.effect.map(|_| (setting.ended(0), Some(setting))));
        }
        self.log(&ended);
        if self.catch_up(&mut reader).await.is_ok()
            && reader.records > 2 * self.table.total() + SPARE_RECORDS
            && !reader.has_unreadable
            && (fastrand::u32(..REWRITE_ONE_IN) == 0 || !self.store.journal().is_shared())
        {
            let _ = self.rewrite(&mut reader).await;
        }
    }

    pub(super) async fn catch_up(&self, reader: &mut Reader) -> Result<(), JournalError> {
        let lifts = self.read_to_end(reader).await?;
        if reader.must_refill {
            let reading = reader.reading;
            let refilled =
                self.append_all(reader, true, |setting| setting.seen_in != reading).await?;
            // Until these are read back, nothing would show that the store has lost them again.
            reader.must_refill = refilled > 0;
            if refilled > 0 {
                tracing::warn!(
                    settings = refilled,
                    "the store had lost clients' settings, and was refilled"
                );
            }
        } else if let Some(lifts) = lifts {
            let changes = lift_notes::changes(&lifts, &self.table, self.now());
            self.write(reader, changes).await?;
        }
        Ok(())
    }

    /// Returns the store's own list of lifts as of the journal's end, if it keeps one.
    async fn read_to_end(&self, reader: &mut Reader) -> Result<Option<Vec<Note>>, JournalError> {
        let mut changes = Vec::new();
        loop {
            let page = self.store.journal().read(reader.position).await?;
            reader.ahead = page.now as i64 - self.now() as i64;
            if page.is_from_the_start && reader.position != Position::default() {
                (reader.reading, reader.records) = (reader.reading % u8::MAX + 1, 0);
                reader.must_refill = true;
            }
            for chunk in &page.chunks {
                let settings = record::decode(chunk, reader.ahead).unwrap_or_else(|error| {
                    if !std::mem::replace(&mut reader.has_unreadable, true) {
                        tracing::error!(%error, "some clients' settings cannot be read");
                    }
                    Vec::new()
                });
                reader.records += settings.len();
                for mut setting in settings {
                    setting.seen_in = reader.reading;
                    self.merge(setting, &mut changes);
                }
            }
            reader.position = page.position;
            if page.is_last {
                self.log(&changes);
                return Ok(page.lifts);
            }
            tokio::task::yield_now().await;
        }
    }

    /// Writes new versions of settings, and reads them back.
    pub(super) async fn publish(
        &self,
        reader: &mut Reader,
        settings: Vec<Setting>,
    ) -> Result<(), JournalError> {
        let written = self.write(reader, settings).await;
        // Only a change that was read back is noticed if the store loses it.
        reader.must_refill |= written.is_err() || self.read_to_end(reader).await.is_err();
        written
    }

    async fn write(&self, reader: &Reader, mut settings: Vec<Setting>) -> Result<(), JournalError> {
        let (mut changes, mut result) = (Vec::new(), Ok(()));
        let now = self.now().saturating_add_signed(reader.ahead);
        for (number, chunk) in settings.chunks_mut(SETTINGS_PER_CHUNK).enumerate() {
            for (at, setting) in (0..).zip(&mut *chunk) {
                // Of two with one id in one call, the later wins.
                let after = self.table.get(setting.id).map_or(0, |old| old.stamp + 1);
                (setting.stamp, setting.seen_in) = (now.max(after) + at, 0);
            }
            let lifts = chunk.iter().filter_map(|setting| lift_notes::note(setting, self.now()));
            result = self
                .store
                .journal()
                .append(record::encode(chunk, reader.ahead), lifts.collect())
                .await;
            if result.is_err() {
                result = result
                    .map_err(|error| if number > 0 { JournalError::OutcomeUnknown } else { error });
                break;
            }
            chunk.iter().for_each(|setting| self.merge(setting.clone(), &mut changes));
        }
        self.log(&changes);
        result
    }

    /// Appends the settings that pass `test` as they are, and returns how many. With `with_lifts`,
    /// lifts in force go into the store's own list of them too.
    async fn append_all(
        &self,
        reader: &Reader,
        with_lifts: bool,
        test: impl Fn(&Setting) -> bool + Copy,
    ) -> Result<usize, JournalError> {
        let (mut appended, mut after) = (0, None);
        loop {
            let chunk: Vec<_> = self.table.scan(after, test).take(SETTINGS_PER_CHUNK).collect();
            let Some(last) = chunk.last() else { return Ok(appended) };
            let in_force =
                chunk.iter().filter(|setting| with_lifts && setting.is_in_force(self.now()));
            let lifts =
                in_force.filter_map(|setting| lift_notes::note(setting, self.now())).collect();
            self.store.journal().append(record::encode(&chunk, reader.ahead), lifts).await?;
            (appended, after) = (appended + chunk.len(), Some(last.id));
        }
    }

    /// Appends every setting, and drops all that came before.
    async fn rewrite(&self, reader: &mut Reader) -> Result<(), JournalError> {
        self.append_all(reader, false, |_| true).await?;
        self.store.journal().drop_before(reader.position).await?;
        reader.records = 0;
        self.read_to_end(reader).await.map(drop)
    }

    /// Adds to `changes` what is worth logging, up to one more than is logged.
    fn merge(&self, setting: Setting, changes: &mut Vec<(Setting, Option<Setting>)>) {
        let setting = if setting.is_in_force(self.now()) {
            setting
        } else {
            setting.ended(setting.until.min(self.now()))
        };
        let logged = (changes.len() <= MAX_LOGGED).then(|| setting.clone());
        if let Some(old) = self.table.merge(setting) {
            let old = old.filter(|old| old.effect.is_some());
            changes.extend(
                logged.filter(|new| new.effect.is_some() || old.is_some()).map(|new| (new, old)),
            );
        }
    }

    /// Each change is a new version, and the one in force before it.
    fn log(&self, changes: &[(Setting, Option<Setting>)]) {
        if changes.len() > MAX_LOGGED {
            let [lifts, blocks, limits, grants] = SettingKind::ALL.map(|kind| self.count(kind));
            return tracing::warn!(lifts, blocks, limits, grants, "many clients' settings changed");
        }
        for (new, old) in changes {
            let shown = old.as_ref().filter(|_| new.effect.is_none()).unwrap_or(new);
            let message = match (shown.kind(), new.effect.is_some()) {
                (Some(SettingKind::Lift), true) => "limit lifted".into(),
                (Some(SettingKind::Block), true) => "client blocked".into(),
                (Some(SettingKind::Limit), true) => "limit set".into(),
                (Some(SettingKind::Grant), true) => "calls granted".into(),
                (Some(SettingKind::Limit), false) => "set limit ended".into(),
                (kind, _) => format!("{} ended", kind.map_or("setting", SettingKind::name)),
            };
            let (labels, id) = (shown.labels(), shown.id);
            let left = new.until.saturating_sub(self.now()).saturating_add(SECOND / 2) / SECOND;
            let seconds = (new.effect.is_some() && new.until != FOREVER).then_some(left);
            let limit = Some(labels.limit).filter(|name| !name.is_empty());
            let (domain, descriptor, reason, amount) =
                (labels.domain, labels.descriptor, labels.reason, shown.amount());
            tracing::warn!(%id, domain, descriptor, limit, amount, reason, seconds, "{message}");
        }
    }
}
