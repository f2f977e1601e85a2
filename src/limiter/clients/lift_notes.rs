//! Lifts as earlier versions keep them in the store: a list of notes, now beside the journal.
//!
//! Each change to a lift goes into both in one step. So where the list differs from the journal, a
//! replica that knows only the list has changed it, or it was there before the journal was.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::setting::{Effect, Labels, Setting, SettingId};
use super::table::Table;
use crate::algorithm::{Micros, SECOND};
use crate::descriptor::text::escaped;
use crate::runtime::clock::micros;
use crate::store::Note;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Text {
    domain: String,
    descriptor: String,
    reason: String,
    /// Only a replica that knows the journal writes it.
    stamp: Option<u64>,
}

/// The change to the list that goes with a setting, if that is a lift.
pub(super) fn note(setting: &Setting, now: Micros) -> Option<Note> {
    setting.id.is_of_lift().then(|| {
        let Labels { domain, descriptor, reason, .. } = setting.labels();
        let [domain, descriptor, reason] = [domain, descriptor, reason].map(Into::into);
        let text = Text { domain, descriptor, reason, stamp: Some(setting.stamp) };
        let left = if setting.is_in_force(now) { setting.until - now } else { 0 };
        let text = serde_json::json!(text).to_string();
        Note { name: setting.id.to_string(), left: Duration::from_micros(left), text }
    })
}

/// The settings to write for the journal and the list to agree.
pub(super) fn changes(list: &[Note], table: &Table, now: Micros) -> Vec<Setting> {
    let mut changes = Vec::new();
    let mut unlisted = table.lifts();
    for Note { name, left, text } in list {
        let Ok(id) = name.parse().map(SettingId::of_lift) else { continue };
        if let Ok(at) = unlisted.binary_search_by_key(&id, |lift| lift.id) {
            unlisted.remove(at);
        }
        let text: Text = serde_json::from_str(text).unwrap_or_default();
        match (text.stamp, table.get(id)) {
            // A refill brought back an older version.
            (Some(stamp), Some(known)) if stamp < known.stamp => changes.push(known),
            (Some(_), Some(_)) => {}
            _ => {
                let [domain, descriptor, reason] = &[text.domain, text.descriptor, text.reason]
                    .map(|text| escaped(text.as_bytes()));
                let labels = Labels { domain, descriptor, reason, ..Labels::default() };
                changes.push(Setting::new(id, Some(Effect::Lift), now + micros(*left), labels));
            }
        }
    }
    // One that is about to run out may have done so there already.
    let revoked = unlisted.iter().filter(|lift| lift.is_in_force(now + SECOND));
    changes.extend(revoked.map(|lift| lift.ended(now)));
    changes
}
