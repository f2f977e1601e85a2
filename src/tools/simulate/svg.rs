//! A picture of arrivals against departures, with one panel for each scenario.

use std::fmt::{Display, Formatter, Result};

use indicatif::HumanCount;

use super::report::{Report, ScenarioReport};
use super::timeline::{Bin, Call, round_spans};
use crate::algorithm::{Micros, SECOND};
use crate::descriptor::text::escaped;
use crate::rules::durations::in_words;

const WIDTH: f64 = 800.0;
const MARGIN: f64 = 24.0;
const PLOT_LEFT: f64 = 104.0;
const PLOT_WIDTH: f64 = WIDTH - PLOT_LEFT - 40.0;
const LEGEND_HEIGHT: f64 = 44.0;
const PANEL_HEIGHT: f64 = 260.0;
/// Within a panel.
const PLOT_TOP: f64 = 56.0;
const PLOT_BOTTOM: f64 = 224.0;
const ARRIVAL_LINE: f64 = 128.0;
const DEPARTURE_LINE: f64 = 170.0;
const DOT_PITCH: f64 = 9.0;

/// The picture paints its own background, so it reads on a page of either colour.
const STYLE: &str = "\
svg{--paper:#fff;--ink:#1f2328;--soft:#59636e;--grid:#d8dee4;--pass:#0969da;--stop:#d1452b}
@media(prefers-color-scheme:dark){
svg{--paper:#0d1117;--ink:#e6edf3;--soft:#9198a1;--grid:#30363d;--pass:#58a6ff;--stop:#ff8565}}
text{font:12px system-ui,sans-serif;fill:var(--soft,#59636e)}
.title{font-size:15px;font-weight:600;fill:var(--ink,#1f2328)}
.paper{fill:var(--paper,#fff);stroke:var(--grid,#d8dee4)}
.grid{stroke:var(--grid,#d8dee4)}
.allowed{fill:var(--pass,#0969da)}
.refused{fill:none;stroke:var(--stop,#d1452b);stroke-width:1.6;stroke-linecap:round}
.wait{stroke:var(--pass,#0969da);opacity:.6}
.arrived{fill:var(--soft,#59636e);opacity:.3}
.over{fill:var(--stop,#d1452b);opacity:.6}
.departed{fill:none;stroke:var(--pass,#0969da);stroke-width:1.6;stroke-linejoin:round}";

/// Displays as an SVG document. All panels share their scales.
pub(crate) struct Picture<'a> {
    scenarios: &'a [ScenarioReport],
    bin_width: Micros,
    end: Micros,
    /// The count at the top of a chart of bins.
    ceiling: u64,
    has_calls: bool,
}

impl<'a> Picture<'a> {
    pub(crate) fn of(report: &'a Report) -> Self {
        let timelines = || report.scenarios.iter().map(|scenario| &scenario.timeline);
        let last = timelines().map(|it| it.end).max().unwrap_or(0);
        let narrowest = timelines().map(|it| it.bin_width).max().unwrap_or(SECOND);
        // Bins that hold only a call or two would show noise, not a rate.
        let most_bins = (report.traffic.rows / 8).max(30);
        let bin_width = round_spans().find(|&it| it >= narrowest && last / it < most_bins);
        let bin_width = bin_width.unwrap_or(narrowest);
        let bins = timelines().flat_map(|it| it.bins_of(bin_width));
        let peak = bins.map(|bin| bin.arrived.max(bin.departed)).max().unwrap_or(0).max(2);
        let has_calls = timelines().all(|it| it.calls.is_some());
        let end = match last {
            0 if has_calls => SECOND,
            _ if has_calls => last,
            _ => (last / bin_width + 1) * bin_width,
        };
        let ceiling = peak.next_multiple_of(2 * 10u64.pow((peak / 4).max(1).ilog10()));
        Self { scenarios: &report.scenarios, bin_width, end, ceiling, has_calls }
    }

    fn x(&self, time: Micros) -> f64 {
        PLOT_LEFT + PLOT_WIDTH * time as f64 / self.end as f64
    }

    fn legend(&self, out: &mut Formatter<'_>) -> Result {
        let y = 26.0;
        let x = |place: u8| MARGIN + 6.0 + 96.0 * f64::from(place);
        let swatch =
            |class, x: f64| format!(r#"<path class="{class}" d="M{} 21h10v10h-10z"/>"#, x - 5.0);
        let stroke = |class, x: f64| format!(r#"<path class="{class}" d="M{} {y}h12"/>"#, x - 6.0);
        let items = if self.has_calls {
            [
                (dot(x(0), y), "allowed".to_owned()),
                (cross(x(1), y), "refused".into()),
                (stroke("wait", x(2)), "from a call's arrival to its departure".into()),
            ]
        } else {
            [
                (swatch("arrived", x(0)), "arrived".to_owned()),
                (swatch("over", x(1)), "refused".into()),
                (
                    stroke("departed", x(2)),
                    format!("departed, all in calls per {}", in_words(self.bin_width)),
                ),
            ]
        };
        (0..).zip(items).try_for_each(|(place, (mark, words))| {
            writeln!(out, "{mark}")?;
            label(out, x(place) + 12.0, y, "start", words)
        })
    }

    fn panel(&self, out: &mut Formatter<'_>, scenario: &ScenarioReport) -> Result {
        let ScenarioReport { name, limit, total, timeline, .. } = scenario;
        writeln!(out, r#"<text class="title" x="{MARGIN}" y="20">{}</text>"#, xml(name))?;
        label(out, MARGIN, 35.0, "start", xml(limit.as_deref().unwrap_or_default()))?;
        let (allowed, refused) = (HumanCount(total.allowed), HumanCount(total.refused));
        let wait = match total.max_delay_us {
            0 => "no waiting".to_owned(),
            delay => format!("longest wait {}", in_words(delay)),
        };
        let summary = format!("{allowed} allowed, {refused} refused, {wait}");
        label(out, WIDTH - MARGIN, 35.0, "end", summary)?;

        let step = round_spans().find(|step| self.end / step <= 12).unwrap_or(self.end);
        for time in (0..=self.end / step).map(|tick| tick * step) {
            let x = self.x(time);
            writeln!(out, r#"<path class="grid" d="M{x:.1} {PLOT_TOP}V{PLOT_BOTTOM}"/>"#)?;
            label(out, x, PLOT_BOTTOM + 12.0, "middle", in_words(time))?;
        }
        match &timeline.calls {
            Some(calls) => self.calls(out, calls),
            None => self.bins(out, &timeline.bins_of(self.bin_width)),
        }
    }

    /// Arrivals pile up above one line, and departures hang below another.
    fn calls(&self, out: &mut Formatter<'_>, calls: &[Call]) -> Result {
        level(out, ARRIVAL_LINE, "arrivals")?;
        level(out, DEPARTURE_LINE, "departures")?;
        let mut departures: Vec<_> = calls.iter().filter_map(|call| call.departure).collect();
        departures.sort_unstable();
        let arrivals: Vec<_> = calls.iter().map(|call| call.arrival).collect();
        for (call, (x, rise)) in calls.iter().zip(self.pile(&arrivals, ARRIVAL_LINE - PLOT_TOP)) {
            let y = ARRIVAL_LINE - rise;
            let Some(departure) = call.departure else {
                writeln!(out, "{}", cross(x, y))?;
                continue;
            };
            let path = format!("M{x:.1} {ARRIVAL_LINE}L{:.1} {DEPARTURE_LINE}", self.x(departure));
            writeln!(out, r#"<path class="wait" d="{path}"/>{}"#, dot(x, y))?;
        }
        let mut departures = self.pile(&departures, PLOT_BOTTOM - DEPARTURE_LINE);
        departures.try_for_each(|(x, drop)| writeln!(out, "{}", dot(x, DEPARTURE_LINE + drop)))
    }

    /// For sorted `times`, each mark's x and its distance from the line. Marks that would overlap
    /// are piled, and squeezed to fit `room`.
    fn pile(&self, times: &[Micros], room: f64) -> impl Iterator<Item = (f64, f64)> {
        let mut last_on_level: Vec<f64> = Vec::new();
        let mut marks = Vec::new();
        for x in times.iter().map(|&time| self.x(time)) {
            let free = last_on_level.iter().position(|last| x - last >= DOT_PITCH - 1.0);
            let level = free.unwrap_or(last_on_level.len());
            last_on_level.resize(last_on_level.len().max(level + 1), x);
            last_on_level[level] = x;
            marks.push((x, level as f64));
        }
        let pitch = DOT_PITCH.min(room / last_on_level.len() as f64);
        marks.into_iter().map(move |(x, level)| (x, level * pitch))
    }

    fn bins(&self, out: &mut Formatter<'_>, bins: &[Bin]) -> Result {
        let y = |count: u64| {
            PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * count as f64 / self.ceiling as f64
        };
        for count in [0, self.ceiling / 2, self.ceiling] {
            level(out, y(count), HumanCount(count))?;
        }
        let edge = |index: usize| self.x(index as u64 * self.bin_width);
        let steps = |height: fn(&Bin) -> u64| {
            let step = |(index, bin)| format!("V{:.1}H{:.1}", y(height(bin)), edge(index + 1));
            let steps: String = bins.iter().enumerate().map(step).collect();
            format!("M{PLOT_LEFT} {PLOT_BOTTOM}{steps}V{PLOT_BOTTOM}")
        };
        let (arrived, allowed) = (steps(|bin| bin.arrived), steps(|bin| bin.arrived - bin.refused));
        writeln!(out, r#"<path class="arrived" d="{arrived}"/>"#)?;
        writeln!(out, r#"<path class="over" fill-rule="evenodd" d="{arrived}{allowed}"/>"#)?;
        writeln!(out, r#"<path class="departed" d="{}"/>"#, steps(|bin| bin.departed))
    }
}

impl Display for Picture<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let top_of = |panel: usize| LEGEND_HEIGHT + PANEL_HEIGHT * panel as f64;
        let height = top_of(self.scenarios.len());
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>Arrivals and departures</title>
<style>
{STYLE}
</style>
<rect class="paper" x=".5" y=".5" width="{}" height="{}" rx="8"/>"#,
            WIDTH - 1.0,
            height - 1.0
        )?;
        self.legend(out)?;
        for (index, scenario) in self.scenarios.iter().enumerate() {
            writeln!(out, r#"<g transform="translate(0 {})">"#, top_of(index))?;
            self.panel(out, scenario)?;
            writeln!(out, "</g>")?;
        }
        writeln!(out, "</svg>")
    }
}

/// Text centred on the height `y`.
fn label(out: &mut Formatter<'_>, x: f64, y: f64, anchor: &str, text: impl Display) -> Result {
    writeln!(out, r#"<text x="{x:.1}" y="{:.1}" text-anchor="{anchor}">{text}</text>"#, y + 4.0)
}

/// A named horizontal line across the plot.
fn level(out: &mut Formatter<'_>, y: f64, name: impl Display) -> Result {
    writeln!(out, r#"<path class="grid" d="M{PLOT_LEFT} {y:.1}h{PLOT_WIDTH}"/>"#)?;
    label(out, PLOT_LEFT - 12.0, y, "end", name)
}

fn dot(x: f64, y: f64) -> String {
    format!(r#"<circle class="allowed" cx="{x:.1}" cy="{y:.1}" r="3.6"/>"#)
}

fn cross(x: f64, y: f64) -> String {
    format!(r#"<path class="refused" d="M{:.1} {:.1}l6 6m0-6l-6 6"/>"#, x - 3.0, y - 3.0)
}

/// Safe as the content of an element.
fn xml(text: &str) -> String {
    let text = escaped(text.as_bytes()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
