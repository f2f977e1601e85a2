//! What is wrong with the store and what to do about it, for the log, the page and health checks.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::store::Problem;

/// A fault whose words keep changing is logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(5);

/// Signs in an error's text, and the cure. No wait cures these.
const WRONG_SETTINGS: [(&[&str], &str); 10] = [
    (
        &["NOAUTH", "WRONGPASS", "uthentication"],
        "the user or password is wrong or missing; correct the login",
    ),
    (
        &["NOPERM", "ACL failure", "user executing the script"],
        "allow the user the commands and keys that docs/store.md lists",
    ),
    (&["version 1"], "give the store a version 3 certificate"),
    (&["not valid for name"], "use a name on its certificate, or --store-any-host-name"),
    (&["invalid peer certificate"], "renew the certificate, or give its authority in --store-ca"),
    (&["fatal alert"], "give a client certificate that it trusts, in --store-cert"),
    (&["Moved", "MOVED"], "it is a Cluster node, which needs redis+cluster://"),
    (&["syntax error"], "use Valkey, or Redis 6.0 or later"),
    (&["know no primary", "switch database"], "correct the name or number in the store's URL"),
    (
        &["unknown command", "cluster support disabled", "Parse error", "corrupt message"],
        "it is another kind of server than the URL says; correct the URL's scheme or port",
    ),
];

/// The same for faults that may pass. They come first, as some arrive in answer to a login.
const PASSING: [(&[&str], &str); 7] = [
    (&["READONLY", "ReadOnly"], "it is a replica; point the URL at the primary"),
    (&["OOM"], "it is out of memory; raise its maxmemory"),
    (&["max number of clients"], "raise its maxclients"),
    (&["NOREPLICAS", "MISCONF", "BUSY", "Loading"], "it takes no writes now; see its own log"),
    (&["CLUSTERDOWN", "ClusterDown"], "bring back the Cluster's lost nodes"),
    (&["Sentinels name", "Sentinels disagree"], "see the Sentinels' own logs"),
    (&["cannot read", "is empty"], "put the file back"),
];
const UNREACHABLE: &str = "check that it runs, its address, and whether it needs rediss://";

struct Fault {
    problem: Problem,
    logged_cause: String,
    logged_at: Instant,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// By the part that fails: a server's address, discovery, or a chore.
    current: Mutex<BTreeMap<String, Fault>>,
    was_reached: AtomicBool,
    was_refused: AtomicBool,
    first_attempt: CancellationToken,
}

impl Faults {
    /// Logs a fault once, and again only when it changes or ends.
    pub(crate) fn report(&self, part: &dyn Display, error: &anyhow::Error) {
        let cause = describe(error);
        let cure_in = |known: &[(&[&str], &'static str)]| {
            let found = known.iter().find(|(signs, _)| signs.iter().any(|it| cause.contains(it)));
            found.map(|&(_, cure)| cure)
        };
        let cure = cure_in(&PASSING).or_else(|| {
            cure_in(&WRONG_SETTINGS).inspect(|_| self.was_refused.store(true, Relaxed))
        });
        let cure = cure.unwrap_or(UNREACHABLE);
        self.first_attempt.cancel();

        let problem = Problem { cause: format!("{part}: {cause}"), cure };
        let mut current = self.current.lock();
        match current.get_mut(&part.to_string()) {
            Some(known) if known.logged_cause == cause || known.logged_at.elapsed() < LOG_EVERY => {
                known.problem = problem;
            }
            _ => {
                tracing::error!(%part, cause, cure, "cannot use the store");
                let fault = Fault { problem, logged_cause: cause, logged_at: Instant::now() };
                current.insert(part.to_string(), fault);
            }
        }
    }

    pub(crate) fn clear(&self, part: &dyn Display) {
        if self.forget(part) {
            tracing::warn!(%part, "the store works again");
        }
    }

    /// For a part that is no longer used. Returns whether it had a fault.
    pub(crate) fn forget(&self, part: &dyn Display) -> bool {
        self.current.lock().remove(&part.to_string()).is_some()
    }

    /// Call when a server has passed the probe.
    pub(crate) fn note_reached(&self) {
        self.was_reached.store(true, Relaxed);
        self.first_attempt.cancel();
    }

    /// Returns once the store has been reached, or a fault reported.
    pub(crate) async fn first_attempt(&self) {
        self.first_attempt.cancelled().await;
    }

    /// Whether the store has never worked, and refused in a way that waiting cannot cure.
    pub(crate) fn is_misconfigured(&self) -> bool {
        self.was_refused.load(Relaxed) && !self.was_reached.load(Relaxed)
    }

    /// The fault that was logged last.
    pub(crate) fn latest(&self) -> Option<Problem> {
        let current = self.current.lock();
        current.values().max_by_key(|fault| fault.logged_at).map(|fault| fault.problem.clone())
    }
}

/// One line with the error and its causes, of which the `redis` crate's errors already quote their own.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    let text = causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    });
    // A server that does not know a command quotes its arguments, which may be a password.
    let text = text.split_once(", with args").map_or(&*text, |(start, _)| start);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
