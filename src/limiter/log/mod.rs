//! Decisions in the log: who was refused and why, what no limit applied to, and who is near a limit.

mod event;
mod line;
mod near;
pub(super) mod warnings;

use std::sync::Arc;

use super::Limiter;
use super::active::Active;
use super::plan::{Match, Plan, severity};
use super::request::{Decision, Request, Status};
use crate::algorithm::Settlement;
use crate::descriptor::{DescriptorId, Entry, text};
use crate::telemetry::logs::{Floods, Line};
use crate::telemetry::series::{Reason, Ruling};
pub use event::{Event, Events};
use line::{DecisionLine, Details};
use near::Crossings;

/// Both are for each kind of event, from one call of [`Limiter::sum_up_log`] to the next.
const MAX_LINES_PER_CLIENT: u64 = 5;
const MAX_CLIENTS: usize = 1_000;

/// What the events that one line sums up have in common, besides a client.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Cause {
    /// `None` for a domain without rules, of which callers can make up any number.
    domain: Option<usize>,
    rule: Option<Arc<str>>,
    reason: Option<&'static str>,
}

/// Counts the events of one kind that got no line of their own.
struct Sums {
    by_client: Floods<(DescriptorId, Cause), DecisionLine>,
    /// For the clients that `by_client` has no room for.
    by_cause: Floods<Cause, DecisionLine>,
}

#[derive(Default)]
pub(super) struct DecisionLog {
    sums: [Sums; Event::ALL.len()],
    crossings: Crossings,
}

impl Default for Sums {
    fn default() -> Self {
        let by_client = Floods::bounded(MAX_LINES_PER_CLIENT, MAX_CLIENTS);
        Self { by_client, by_cause: Floods::new(0) }
    }
}

impl Limiter {
    #[inline]
    pub(super) fn log(
        &self,
        active: &Active,
        request: &Request,
        plan: &Plan,
        settlement: &Settlement,
        decision: &Decision,
    ) {
        // A release decides nothing.
        if self.options.log_decisions != Events::NONE && !plan.is_release {
            Call { limiter: self, active, request, plan, settlement, decision }.log();
        }
    }

    /// Writes the sums of the events that got no line of their own.
    pub fn sum_up_log(&self) {
        for sums in &self.log.sums {
            sums.by_client.sum_up();
            sums.by_cause.sum_up();
        }
        self.log.crossings.forget_fresh(self.clock().now().steady);
    }
}

struct Call<'a> {
    limiter: &'a Limiter,
    active: &'a Active,
    request: &'a Request,
    plan: &'a Plan,
    settlement: &'a Settlement,
    decision: &'a Decision,
}

impl Call<'_> {
    #[cold]
    #[inline(never)]
    fn log(&self) {
        let wanted = self.limiter.options.log_decisions;
        let descriptors = self.plan.matches.iter().zip(&self.request.descriptors);
        for ((matched, descriptor), status) in descriptors.zip(&self.decision.statuses) {
            let entries = &descriptor.entries;
            if wanted.has(Event::Unmatched) && matches!(status, Status::Unmatched) {
                self.unmatched(matched, entries);
            }
            if wanted.has(Event::Near) {
                matched.charges.clone().for_each(|at| self.near(at, matched, entries));
            }
            for event in [Event::Refused, Event::Blocked, Event::Shadow] {
                let charges = matched.charges.clone();
                let refusing =
                    charges.filter(|&at| wanted.has(event) && self.is_refusal(event, at));
                if let Some(at) = refusing.max_by_key(|&at| severity(&self.settlement.outcomes, at))
                {
                    self.refusal(event, at, matched, entries);
                }
            }
        }
    }

    /// Whether a charge is a refusal of this kind.
    fn is_refusal(&self, event: Event, at: usize) -> bool {
        let (info, outcome) = (&self.plan.infos[at], &self.settlement.outcomes[at]);
        let Some(reason) = info.reason(outcome).filter(|_| !outcome.is_report) else {
            return false;
        };
        // An enforced limit without room refuses nothing while another quota has some.
        match (info.if_over, self.decision.verdict) {
            (Ruling::Shadow, _) | (Ruling::OverLimit, Ruling::Shadow) => event == Event::Shadow,
            (Ruling::OverLimit, Ruling::OverLimit) => {
                event == if reason == Reason::Blocked { Event::Blocked } else { Event::Refused }
            }
            _ => false,
        }
    }

    fn refusal(&self, event: Event, at: usize, matched: &Match, entries: &[Entry]) {
        let (info, outcome) = (&self.plan.infos[at], &self.settlement.outcomes[at]);
        let details = Details {
            limit: info.denial.is_none().then_some(self.plan.charges.list[at].limit),
            cost: Some(matched.hits),
            wait: outcome.wait,
            remaining: None,
        };
        self.note(event, matched.id, self.cause(at), entries, details);
    }

    fn unmatched(&self, matched: &Match, entries: &[Entry]) {
        let rule = matched.rule.map(|index| self.active.rules.rules()[index].path.clone());
        let reason = match (self.plan.domain, &rule) {
            (None, _) => "unknown_domain",
            (_, None) => "no_rule",
            (_, Some(_)) => "no_limit",
        };
        let cause = Cause { domain: self.plan.domain, rule, reason: Some(reason) };
        let client = DescriptorId::of(&self.request.domain, entries);
        self.note(Event::Unmatched, client, cause, entries, Details::default());
    }

    /// These lines are never summed up, because each may be the only one about its client.
    fn near(&self, at: usize, matched: &Match, entries: &[Entry]) {
        let (charges, info, limiter) = (&self.plan.charges, &self.plan.infos[at], self.limiter);
        let (charge, outcome) = (&charges.list[at], &self.settlement.outcomes[at]);
        let (options, now) = (&limiter.options, || limiter.clock().now().steady);
        // No client is to hear of a limit that is only being tried out.
        let is_enforced = info.if_over != Ruling::Shadow && !info.is_hidden;
        if is_enforced
            && limiter.log.crossings.is_new(charges.keys[at], charge, outcome, options, now)
        {
            let details = Details {
                limit: Some(charge.limit),
                cost: Some(matched.hits),
                wait: None,
                remaining: Some(outcome.remaining),
            };
            let cause = Cause { reason: None, ..self.cause(at) };
            self.line(Event::Near, &cause, Some(entries), details).write(1);
        }
    }

    fn cause(&self, at: usize) -> Cause {
        let info = &self.plan.infos[at];
        Cause {
            domain: self.plan.domain,
            rule: Some(self.active.series(info.series).name.rule.clone()),
            reason: info.reason(&self.settlement.outcomes[at]).map(Reason::name),
        }
    }

    fn note(
        &self,
        event: Event,
        client: DescriptorId,
        cause: Cause,
        entries: &[Entry],
        details: Details,
    ) {
        let Sums { by_client, by_cause } = &self.limiter.log.sums[event as usize];
        let describe = || self.line(event, &cause, Some(entries), details);
        if !by_client.note((client, cause.clone()), describe) {
            by_cause.note(cause.clone(), || self.line(event, &cause, None, Details::default()));
        }
    }

    /// Without `entries`, the line is about many clients.
    fn line(
        &self,
        event: Event,
        cause: &Cause,
        entries: Option<&[Entry]>,
        details: Details,
    ) -> DecisionLine {
        let domain = &self.request.domain;
        DecisionLine {
            event,
            domain: (entries.is_some() || cause.domain.is_some()).then(|| text::escaped(domain)),
            descriptor: entries.map(|entries| line::shown(&self.active.rules, domain, entries)),
            rule: cause.rule.as_deref().map(Into::into),
            reason: cause.reason,
            details,
        }
    }
}
