//! A histogram of durations in plain atomics, so that every exporter can read its buckets.

use std::fmt::Write;

use metrics::HistogramFn;

use super::series::Tally;

/// In seconds. 0.02 is Envoy's default timeout.
pub const BOUNDS: [f64; 14] = [
    0.000_002, 0.000_01, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.02,
    0.05, 0.25, 1.0,
];
const NANOSECONDS: f64 = 1e9;

/// One for each bound, then one for what lies above them all.
pub type Counts = [u64; BOUNDS.len() + 1];

#[derive(Debug, Default)]
pub struct Latencies {
    counts: [Tally; BOUNDS.len() + 1],
    nanoseconds: Tally,
}

impl HistogramFn for Latencies {
    fn record(&self, seconds: f64) {
        self.counts[BOUNDS.iter().take_while(|&&bound| seconds > bound).count()].add(1);
        self.nanoseconds.add((seconds * NANOSECONDS) as u64);
    }
}

impl Latencies {
    pub fn counts(&self) -> Counts {
        self.counts.each_ref().map(Tally::get)
    }

    /// The Prometheus text, in units of which a second has `per_second`. `labels` are ready to print.
    pub fn render(&self, name: &str, help: &str, labels: &[String], per_second: f64) -> String {
        // Dividing last keeps round bounds round.
        let scaled = |nanoseconds: f64| nanoseconds.round() * per_second / NANOSECONDS;
        let bounds = BOUNDS.iter().map(|bound| scaled(bound * NANOSECONDS).to_string());
        let mut text = format!("# HELP {name} {help}\n# TYPE {name} histogram\n");
        let before_bound: String = labels.iter().flat_map(|label| [label, ","]).collect();
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(self.counts()) {
            total += count;
            let _ = writeln!(text, "{name}_bucket{{{before_bound}le=\"{bound}\"}} {total}");
        }
        let labels =
            if labels.is_empty() { "".into() } else { format!("{{{}}}", labels.join(",")) };
        let sum = scaled(self.nanoseconds.get() as f64);
        text + &format!("{name}_sum{labels} {sum}\n{name}_count{labels} {total}\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_include_their_bound_and_add_up() {
        let latencies = Latencies::default();
        [0.005, 0.006, 3.0].into_iter().for_each(|seconds| latencies.record(seconds));
        let text = latencies.render("t", "Time.", &["a=\"b\"".into()], 1_000.0);
        for line in [
            r#"t_bucket{a="b",le="2.5"} 0"#,
            r#"t_bucket{a="b",le="5"} 1"#,
            r#"t_bucket{a="b",le="1000"} 2"#,
            r#"t_bucket{a="b",le="+Inf"} 3"#,
            r#"t_sum{a="b"} 3011"#,
            r#"t_count{a="b"} 3"#,
        ] {
            assert!(text.lines().any(|shown| shown == line), "{line} is not in {text}");
        }
    }
}
