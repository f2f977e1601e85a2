//! Arrivals and departures over time, in constant memory. Times count from the first row.

use crate::algorithm::{MILLISECOND, Micros, SECOND};

/// Up to this many calls are drawn one by one.
const MAX_CALLS: usize = 80;
const MAX_BINS: u64 = 300;
const MINUTE: Micros = 60 * SECOND;
const HOUR: Micros = 60 * MINUTE;

/// Round spans, each a multiple of the one before, so that bins merge exactly.
pub(crate) fn round_spans() -> impl Iterator<Item = Micros> {
    let up_to_a_day = [
        [1, 5, 10, 50, 100, 500].map(|count| count * MILLISECOND).to_vec(),
        [1, 5, 10, 30].map(|count| count * SECOND).to_vec(),
        [1, 5, 10, 30].map(|count| count * MINUTE).to_vec(),
        [1, 3, 6, 12].map(|count| count * HOUR).to_vec(),
    ];
    let days = std::iter::successors(Some(24 * HOUR), |span| span.checked_mul(2));
    up_to_a_day.into_iter().flatten().chain(days)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub arrival: Micros,
    /// `None` if it was refused.
    pub departure: Option<Micros>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bin {
    pub arrived: u64,
    pub refused: u64,
    pub departed: u64,
}

#[derive(Debug)]
pub(super) struct Timeline {
    /// `None` once there are too many to draw.
    pub calls: Option<Vec<Call>>,
    pub bins: Vec<Bin>,
    pub bin_width: Micros,
    /// The last arrival or departure.
    pub end: Micros,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { calls: Some(Vec::new()), bins: Vec::new(), bin_width: MILLISECOND, end: 0 }
    }
}

impl Timeline {
    pub(super) fn record(&mut self, arrival: Micros, delay: Option<Micros>) {
        let departure = delay.map(|delay| arrival + delay);
        self.calls.take_if(|calls| calls.len() == MAX_CALLS);
        if let Some(calls) = &mut self.calls {
            calls.push(Call { arrival, departure });
        }
        self.end = self.end.max(departure.unwrap_or(arrival));
        if self.end >= self.bin_width * MAX_BINS {
            let width = round_spans().find(|width| self.end / width < MAX_BINS);
            self.bin_width =
                width.inspect(|&width| self.bins = self.bins_of(width)).unwrap_or(self.bin_width);
        }
        self.bins.resize((self.end / self.bin_width) as usize + 1, Bin::default());
        let bin = &mut self.bins[(arrival / self.bin_width) as usize];
        bin.arrived += 1;
        match departure {
            Some(time) => self.bins[(time / self.bin_width) as usize].departed += 1,
            None => bin.refused += 1,
        }
    }

    /// The bins merged to `width`, which is one of the round spans and at least their own.
    pub(crate) fn bins_of(&self, width: Micros) -> Vec<Bin> {
        let merge = |bins: &[Bin]| Bin {
            arrived: bins.iter().map(|bin| bin.arrived).sum(),
            refused: bins.iter().map(|bin| bin.refused).sum(),
            departed: bins.iter().map(|bin| bin.departed).sum(),
        };
        self.bins.chunks((width / self.bin_width) as usize).map(merge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_widen_without_losing_or_moving_a_call() {
        let mut timeline = Timeline::default();
        for call in 0..20_000 {
            timeline.record(call * 10 * MILLISECOND, (call % 4 == 0).then_some(0));
        }
        assert!(timeline.calls.is_none());
        assert_eq!(timeline.bin_width, SECOND);
        assert_eq!(timeline.bins, [Bin { arrived: 100, refused: 75, departed: 25 }; 200]);
    }
}
