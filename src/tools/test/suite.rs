//! One file's cases, checked and ready to run.

use serde_saphyr::{Location, Spanned};

use super::expect::{Answers, Expect};
use super::file::{self, Sent, SentDescriptor, Step};
use super::problem::Problem;
use crate::algorithm::Micros;
use crate::descriptor::LeaseId;
use crate::descriptor::text::escaped;
use crate::limiter::{Descriptor, LeaseCall, MAX_DESCRIPTORS, Request};
use crate::rules::RuleSet;
use crate::tools::offline::{MAX_TIME, ORIGIN, Offline, choose_domain};
use crate::tools::unmatched::why_unmatched;

/// In one file, counting each descriptor of each call. It bounds a run to about a minute.
const MAX_SENT: u64 = 100_000_000;

pub struct Suite<'a> {
    file: &'a str,
    lines: Vec<&'a str>,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    calls: Vec<Calls>,
}

/// A `send` step.
struct Calls {
    at: Location,
    request: Request,
    lease: Option<Lease>,
    start: Micros,
    times: u64,
    every: Micros,
    expect: Expect,
}

/// A step's `acquire` or `release`.
struct Lease {
    header: fn(LeaseId) -> LeaseCall,
    id: String,
}

impl Lease {
    /// Each of a step's calls stands for a request of its own.
    fn of_call(&self, number: u64) -> LeaseCall {
        (self.header)(LeaseId::of(&[self.id.as_bytes(), &number.to_le_bytes()].concat()))
    }
}

pub struct Verdict {
    pub name: String,
    /// The first step that failed, as text. Later steps would only fail because of it.
    pub failure: Option<String>,
}

impl<'a> Suite<'a> {
    /// Messages call `text` by the name `file`.
    pub fn parse(file: &'a str, text: &'a str, rules: &RuleSet) -> anyhow::Result<Self> {
        let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).collect();
        let cases = cases(text, rules).map_err(|it| anyhow::anyhow!(it.render(file, &lines)))?;
        anyhow::ensure!(!cases.is_empty(), "{file} has no tests");
        Ok(Self { file, lines, cases })
    }

    pub fn run(&self, limiter: &mut Offline, verdicts: &mut Vec<Verdict>) -> anyhow::Result<()> {
        for Case { name, calls } in &self.cases {
            limiter.restart();
            let mut outcomes = calls.iter().map(|calls| calls.run(limiter));
            let failure = outcomes.find_map(Result::transpose).transpose()?;
            let failure = failure.map(|problem| problem.render(self.file, &self.lines));
            verdicts.push(Verdict { name: escaped(name.as_bytes()), failure });
        }
        Ok(())
    }
}

fn cases(text: &str, rules: &RuleSet) -> Result<Vec<Case>, Problem> {
    let (mut cases, mut sent) = (Vec::new(), 0);
    for document in file::parse(text)? {
        for Spanned { value: case, referenced: at, .. } in document.tests {
            let wanted = case.domain.as_ref().or(document.domain.as_ref());
            let domain = choose_domain(rules, wanted.map(|it| &*it.value)).map_err(|known| {
                let at = wanted.map_or(at, |it| it.referenced);
                Problem::new(at, format!("set `domain` to one that the rules have: {known}"))
            })?;
            let last = case.steps.last().ok_or(Problem::new(at, "this test has no steps"))?;
            if let Some(idle) = only_prepares(&last.value) {
                let message = format!("no step follows this {idle}, so it tests nothing");
                return Err(Problem::new(last.referenced, message));
            }
            let (mut now, mut calls) = (case.start.map_or(ORIGIN, |start| start.0), Vec::new());
            for Spanned { value: step, referenced: at, .. } in case.steps {
                let step =
                    Calls::of(step, at, &domain, &mut now).map_err(|it| Problem::new(at, it))?;
                sent += step.as_ref().map_or(0, Calls::descriptors_sent);
                if sent > MAX_SENT {
                    let message = "a file may send at most 100 million descriptors";
                    return Err(Problem::new(at, message));
                }
                if now >= MAX_TIME {
                    return Err(Problem::new(at, "this takes the clock past the year 2199"));
                }
                calls.extend(step);
            }
            cases.push(Case { name: case.name, calls });
        }
    }
    Ok(cases)
}

/// What a step is called if it can only matter to a later one.
fn only_prepares(step: &Step) -> Option<&'static str> {
    match step {
        Step { send: None, wait: Some(_), .. } => Some("wait"),
        Step { expect: Some(expect), .. } if expect.has_remaining() => None,
        Step { release, .. } => release.as_ref().map(|_| "release"),
    }
}

impl Calls {
    /// Moves `now` to the end of the step. A wait makes no calls.
    fn of(
        step: Step,
        at: Location,
        domain: &str,
        now: &mut Micros,
    ) -> Result<Option<Self>, String> {
        if let Some(wait) = step.wait {
            if step != (Step { wait: Some(wait), ..Step::default() }) {
                return Err("`wait` is a step of its own, with no other field".into());
            }
            *now += wait.0;
            return Ok(None);
        }
        let Sent(sent) = step.send.as_ref().ok_or("a step needs `send` or `wait`")?;
        if !(1..=MAX_DESCRIPTORS).contains(&sent.len()) {
            return Err(format!("`send` takes from 1 to {MAX_DESCRIPTORS} descriptors"));
        }
        let descriptors: Vec<_> =
            sent.iter().map(|it| descriptor(it, &step)).collect::<Result<_, _>>()?;
        let (times, every) = (step.times.unwrap_or(1), step.every.map_or(0, |every| every.0));
        let expect = step.expect.unwrap_or_default();
        if times == 0 {
            return Err("`times: 0` sends nothing, so this step cannot fail".into());
        }
        let why_wrong = match (&step.acquire, &step.release) {
            (_, None) => expect.why_idle(descriptors.iter().all(|it| it.refund)),
            (Some(_), Some(_)) => Some("a step has `acquire` or `release`, not both"),
            (None, Some(_)) => (descriptors.iter().any(|it| it.refund || it.cost.is_some()))
                .then_some("a release charges nothing, so it has no `cost`, `look` or `refund`"),
        };
        if let Some(why) = why_wrong {
            return Err(why.into());
        }
        let lease = (step.acquire.map(|id| Lease { header: LeaseCall::Acquire, id }))
            .or(step.release.map(|id| Lease { header: LeaseCall::Release, id }));
        let timeout = step.timeout.map(|timeout| timeout.0).filter(|&timeout| timeout > 0);
        let domain = domain.to_owned().into();
        let request = Request { domain, descriptors, timeout, ..Request::default() };
        let start = *now;
        *now = start.saturating_add(every.saturating_mul(times - 1));
        Ok(Some(Self { at, request, lease, start, times, every, expect }))
    }

    fn descriptors_sent(&self) -> u64 {
        self.times.min(MAX_SENT + 1) * self.request.descriptors.len() as u64
    }

    fn run(&self, limiter: &mut Offline) -> anyhow::Result<Option<Problem>> {
        let (mut answers, mut request) = (Answers::default(), self.request.clone());
        for call in 0..self.times {
            request.lease = self.lease.as_ref().map(|lease| lease.of_call(call));
            limiter.decide(self.start + call * self.every, &request, |it| answers.add(it))?;
        }
        let why =
            |it: &Descriptor| why_unmatched(limiter.rules(), &self.request.domain, &it.entries);
        let reasons: Option<Vec<_>> = self.request.descriptors.iter().map(why).collect();
        answers.unmatched = reasons.map(|reasons| reasons.join("\n"));
        Ok(self.expect.failure(&answers, self.at))
    }
}

fn descriptor(sent: &SentDescriptor, step: &Step) -> Result<Descriptor, &'static str> {
    let (cost, look, refund) = match (sent.cost, sent.look, sent.refund) {
        (None, None, None) => (step.cost, step.look, step.refund),
        own => own,
    };
    let (is_look, refund) = (look == Some(true), refund == Some(true));
    if is_look && (refund || cost.is_some()) {
        return Err("a look has no `cost` and is no `refund`");
    }
    let cost = if is_look { Some(0) } else { cost };
    Ok(Descriptor { cost, refund, ..sent.descriptor.0.clone().into() })
}
