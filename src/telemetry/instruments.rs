//! Counters and histograms that can be read back, so that Prometheus, StatsD and the admin page
//! all show the same numbers.

use std::sync::atomic::Ordering::Relaxed;

use metrics::CounterFn;
use metrics::atomics::AtomicU64;

/// In seconds. 0.02 is Envoy's default timeout.
pub(crate) const LATENCY_BOUNDS: &[f64] = &[
    0.000_002, 0.000_01, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.02,
    0.05, 0.25, 1.0,
];
/// A histogram sums in billionths, because atomic additions take whole numbers.
const PARTS: f64 = 1e9;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        if amount > 0 {
            self.0.increment(amount);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug)]
pub struct Histogram {
    pub bounds: &'static [f64],
    /// One for each bound, then one for what lies above them all.
    counts: Box<[Counter]>,
    sum: Counter,
}

impl Histogram {
    pub fn new(bounds: &'static [f64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| Counter::default()).collect();
        Self { bounds, counts, sum: Counter::default() }
    }

    #[inline]
    pub fn record(&self, value: f64) {
        self.counts[self.bounds.iter().take_while(|&&bound| value > bound).count()].add(1);
        self.sum.add((value * PARTS) as u64);
    }

    pub fn counts(&self) -> Vec<u64> {
        self.counts.iter().map(Counter::get).collect()
    }

    pub fn sum(&self) -> f64 {
        self.sum.get() as f64 / PARTS
    }
}
