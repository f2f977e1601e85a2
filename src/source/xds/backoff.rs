//! Waits that double, with jitter so that replicas do not return together.

use std::time::Duration;

/// A setting of zero must not make a busy loop.
const SHORTEST: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    step: Duration,
    longest: Duration,
}

impl Backoff {
    pub(super) fn new(initial: Duration, longest: Duration) -> Self {
        let longest = longest.max(SHORTEST);
        Self { step: initial.clamp(SHORTEST, longest), longest }
    }

    /// From half of the current step to all of it.
    pub(crate) fn next_wait(&mut self) -> Duration {
        let half = self.step / 2;
        self.step = self.step.saturating_mul(2).min(self.longest);
        half + half.mul_f64(fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_vary() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let waits = [1, 2, 4, 5, 5].map(Duration::from_secs).map(|step| {
            let wait = backoff.next_wait();
            assert!((step / 2..=step).contains(&wait), "{wait:?} at step {step:?}");
            wait
        });
        assert_ne!(waits[3], waits[4]);
    }

    #[test]
    fn zero_still_waits() {
        assert!(Backoff::new(Duration::ZERO, Duration::ZERO).next_wait() >= SHORTEST / 2);
    }
}
