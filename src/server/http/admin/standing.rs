//! How a client stands now, and why it was last refused, in words.

use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, MILLISECOND, Micros};
use crate::limiter::recent::RefusedClient;
use crate::rules::durations::{self, in_words};
use crate::telemetry::series::Reason;

/// How the client's next call would fare. The first that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Blocked,
    Lifted,
    Refused,
    JustRefused,
    Shadow,
    Allowed,
    Fresh,
}

impl Standing {
    pub(super) fn headline(self) -> &'static str {
        match self {
            Self::Blocked => "Blocked: every call is refused.",
            Self::Lifted => "Lifted: no call is refused.",
            Self::Refused => "Refused now: a limit has no room.",
            Self::JustRefused => "Refused just now, though its limits have room for a call.",
            Self::Shadow => "Over a limit, and let through by shadow mode.",
            Self::Allowed => "Allowed now: its limits have room.",
            Self::Fresh => "Fresh: nothing is counted against its limits.",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LastRefusal {
    pub reason: String,
    pub is_shadow: bool,
    pub ms_ago: u64,
    pub summary: String,
}

impl LastRefusal {
    pub(super) fn new(client: &RefusedClient, is_shadow: bool, now: Micros) -> Self {
        let (refusal, ago) = (&client.item.refusal, now.saturating_sub(client.last));
        let (count, period) = (refusal.limit.count, refusal.limit.period);
        let rule = &refusal.series.name.rule;
        let limit = match refusal.sent_limit {
            _ if refusal.limit.algorithm == Algorithm::Concurrent => {
                format!("the limit {rule} of {count} in flight")
            }
            Some(sent) if sent.period == period && u64::from(sent.count) == count => {
                format!("Envoy's own limit of {count} per {period}")
            }
            _ => format!("the limit {rule} of {count} per {period}"),
        };
        let cause = match refusal.reason {
            Reason::QueueFull => format!("the queue under {limit} was full"),
            Reason::Deadline => format!(
                "its turn under {limit} would have come after the caller's deadline{}",
                refusal.timeout.map(|it| format!(" of {}", in_words(it))).unwrap_or_default()
            ),
            Reason::MaxHeld => {
                format!("it had to wait under {limit}, and --max-held allowed no more")
            }
            Reason::Store => format!("the store could not be asked about {limit}"),
            Reason::TooCostly => {
                "a value took too long to match against the rules' patterns".into()
            }
            Reason::Blocked if refusal.is_denial => "it was blocked".into(),
            Reason::Blocked => format!("it was blocked for going over {limit}"),
            Reason::Concurrent => format!("{limit} had no place free"),
            _ if refusal.cost > 1 => format!("{limit} had no room for a cost of {}", refusal.cost),
            _ => format!("{limit} had no room"),
        };
        let verb = if is_shadow { "But for shadow mode, last refused" } else { "Last refused" };
        Self {
            reason: refusal.reason.name().into(),
            is_shadow,
            ms_ago: ago / MILLISECOND,
            summary: format!("{verb} {}, because {cause}.", durations::ago(ago)),
        }
    }
}
