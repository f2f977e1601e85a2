//! Small named texts that end by themselves, such as lifts.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::algorithm::Micros;
use crate::runtime::clock::micros;

/// A text that lasts for `left` more. As a change, no time left removes it.
#[derive(Clone, Debug)]
pub struct Note {
    pub name: String,
    pub left: Duration,
    pub text: String,
}

/// A list of notes in memory. `redis/notes.lua` keeps one in a shared store.
#[derive(Default)]
pub struct Notes(Mutex<HashMap<String, (Micros, String)>>);

impl Notes {
    /// Applies `change`, if any, and returns every note that has time left.
    pub fn update(&self, change: Option<Note>, now: Micros) -> Vec<Note> {
        let mut notes = self.0.lock();
        notes.extend(change.map(|Note { name, left, text }| (name, (now + micros(left), text))));
        notes.retain(|_, (until, _)| now < *until);
        let note = |(name, (until, text)): (&String, &(Micros, String))| Note {
            name: name.clone(),
            left: Duration::from_micros(until - now),
            text: text.clone(),
        };
        notes.iter().map(note).collect()
    }
}
