//! One client's bucket and its record of blocks, as the API shows them.

use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, MILLISECOND, Micros};
use crate::descriptor::text::counted;
use crate::limiter::BucketUsage;
use crate::rules::durations::{in_words, rounded_up};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BucketState {
    pub summary: String,
    /// What a fresh bucket admits at once.
    pub room: u64,
    pub in_use: u64,
    pub remaining: u64,
    pub fresh_in_ms: u64,
    /// Until a call of cost 1 fits; `None` if it never does.
    pub wait_ms: Option<u64>,
    /// Admitted looks that wait for their report.
    #[serde(default)]
    pub open_reports: u64,
    #[serde(flatten)]
    pub blocks: Option<BlockState>,
}

/// Only a limit with `block_for` has one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BlockState {
    pub offences: u64,
    /// 0 once the block is over.
    pub blocked_for_ms: u64,
    pub next_block_ms: u64,
}

impl From<&BucketUsage> for BucketState {
    fn from(usage: &BucketUsage) -> Self {
        let &BucketUsage { limit, in_use, remaining, open_reports, .. } = usage;
        let mut state = Self {
            summary: String::new(),
            room: limit.room(),
            in_use,
            remaining,
            fresh_in_ms: in_millis(usage.fresh_in),
            wait_ms: usage.wait.map(in_millis),
            open_reports,
            blocks: BlockState::of(usage),
        };
        state.summary = match limit.algorithm {
            Algorithm::Concurrent => places_in_words(in_use, state.room, remaining),
            _ => state.rate_in_words() + &BlockState::clause(state.blocks.as_ref()),
        };
        state
    }
}

impl BucketState {
    fn rate_in_words(&self) -> String {
        let &Self { room, in_use, remaining, fresh_in_ms, wait_ms, open_reports, .. } = self;
        let mut parts = vec![format!("{remaining} of {room} left")];
        if in_use > room {
            parts.push(format!("{} in debt", in_use - room));
        }
        if let Some(wait @ 1..) = wait_ms {
            parts.push(format!("next call in {}", time_left(wait)));
        }
        if fresh_in_ms > 0 {
            parts.push(format!("fresh in {}", time_left(fresh_in_ms)));
        }
        if open_reports > 0 {
            parts.push(format!("{open_reports} waiting for a report"));
        }
        parts.join(", ")
    }
}

impl BlockState {
    pub(super) fn of(usage: &BucketUsage) -> Option<Self> {
        Some(Self {
            offences: usage.offences,
            blocked_for_ms: in_millis(usage.blocked_for),
            next_block_ms: in_millis(usage.next_block?),
        })
    }

    /// Ends a line about a bucket. It is empty for a client without offences.
    pub(crate) fn clause(state: Option<&Self>) -> String {
        let Some(&Self { offences: offences @ 1.., blocked_for_ms, next_block_ms }) = state else {
            return String::new();
        };
        let block = match blocked_for_ms {
            0 => "no longer blocked".into(),
            left => format!("blocked for {} more", time_left(left)),
        };
        let offences = counted(offences, "offence");
        let next = in_words(next_block_ms * MILLISECOND);
        format!("; {block} after {offences}, and the next block would last {next}")
    }
}

pub(crate) fn places_in_words(held: u64, places: u64, free: u64) -> String {
    let free = if free == 0 { "no place".into() } else { counted(free, "place") };
    format!("{held} of {places} in flight, {free} free")
}

fn in_millis(span: Micros) -> u64 {
    span.div_ceil(MILLISECOND)
}

fn time_left(millis: u64) -> String {
    in_words(rounded_up(millis * MILLISECOND))
}
