//! Which call is due when. Times count from the start of the run.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Length, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub number: u64,
    /// At a fixed rate this is when the call was due, so that a stall counts against every call
    /// that it delays.
    pub start: Duration,
    pub is_measured: bool,
}

pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    unprocessed: VecDeque<Call>,
    issued: u64,
    measured: u64,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self { plan, unprocessed: VecDeque::new(), issued: 0, measured: 0 }
    }

    /// The next call, due or not. `None` once the run has sent everything.
    pub(super) fn peek(&self, now: Duration) -> Option<Call> {
        if let Some(call) = self.unprocessed.front() {
            return Some(*call);
        }
        let start = match self.plan.rate {
            Some(rate) => Duration::try_from_secs_f64(self.issued as f64 / rate).ok()?,
            None => now,
        };
        let is_over = match self.plan.length {
            Length::Time(length) => start.saturating_sub(self.plan.warmup) >= length,
            Length::Calls(calls) => self.measured >= calls,
        };
        let is_measured = start >= self.plan.warmup;
        (!is_over).then_some(Call { number: self.issued, start, is_measured })
    }

    pub(crate) fn take_due(&mut self, now: Duration) -> Option<Call> {
        let call = self.peek(now).filter(|call| call.start <= now)?;
        if self.unprocessed.pop_front().is_none() {
            self.issued += 1;
            self.measured += u64::from(call.is_measured);
        }
        Some(call)
    }

    pub(crate) fn send_again(&mut self, call: Call) {
        self.unprocessed.push_back(call);
    }

    /// The measured calls that the plan asks for, sent or not.
    pub(crate) fn owed(&self) -> u64 {
        match (self.plan.length, self.plan.rate) {
            (Length::Calls(calls), _) => calls,
            (Length::Time(length), Some(rate)) if self.peek(Duration::ZERO).is_some() => {
                self.measured.max((length.as_secs_f64() * rate) as u64)
            }
            (Length::Time(_), _) => self.measured,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_delayed_by_a_stall_keep_their_scheduled_times() {
        let millis = Duration::from_millis;
        let plan = Plan {
            rate: Some(100.0),
            warmup: millis(10),
            length: Length::Time(millis(30)),
            ..Plan::default()
        };
        let mut schedule = Schedule::new(&plan);
        assert_eq!(schedule.take_due(millis(0)).map(|call| call.is_measured), Some(false));
        assert_eq!(schedule.take_due(millis(9)), None);
        let late = std::iter::from_fn(|| schedule.take_due(millis(500)));
        assert_eq!(late.map(|call| call.start).collect::<Vec<_>>(), [10, 20, 30].map(millis));
        assert_eq!(schedule.owed(), 3);
    }
}
