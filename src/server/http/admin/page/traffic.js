// A small chart for each of the rules that matter most now.

import { latestOnly } from "./api.js";
import { SPAN_MS, Timeline, newChart } from "./chart.js";
import { byId, element, input, liveList, onTyped, setText } from "./dom.js";
import { brief, counted } from "./format.js";

/**
 * @typedef {object} Row
 * @property {string} domain
 * @property {string} rule
 * @property {string} path
 * @property {import("./api.js").Counts} decisions
 * @property {number} refused_elsewhere
 */

const fetchTraffic = latestOnly("traffic");
const keyOf = (/** @type {Row} */ row) => JSON.stringify([row.domain, row.rule, row.path]);

/**
 * They outlast their rows, so that filtering loses no history.
 * @type {Map<string, Timeline>}
 */
const timelines = new Map();

/** @param {Row} row */
function timelineOf(row) {
  const timeline = timelines.get(keyOf(row)) ?? new Timeline();
  timelines.set(keyOf(row), timeline);
  return timeline;
}

const showRows = liveList(byId("traffic"), keyOf, ({ domain, rule, path }) => {
  const place = element("div", "quiet", rule === path ? domain : `${domain} · ${path}`);
  const elsewhere = element("div", "quiet");
  const name = element("td", "", element("code", "", rule), place, elsewhere);
  const [allowed, refused] = [element("td", "number"), element("td", "number")];
  const chart = newChart();
  chart.setAttribute("aria-hidden", "true");
  return {
    node: element("tr", "", name, element("td", "", chart), allowed, refused),
    update(row) {
      const timeline = timelineOf(row);
      const { rates } = timeline;
      timeline.draw(chart);
      setText(allowed, rates ? brief(rates.allowed + rates.excused) : "–");
      setText(refused, rates ? brief(rates.refused) : "–");
      setText(elsewhere, rates?.elsewhere ? `${brief(rates.elsewhere)}/s refused by another limit` : "");
      refused.classList.toggle("bad", Boolean(rates?.refused));
    },
  };
});

export async function refreshTraffic() {
  const search = input("traffic-search").value;
  /** @type {{time_ms: number, matching: number, rules: Row[]} | null} */
  const traffic = await fetchTraffic({ search });
  if (!traffic) return;
  const { time_ms: time, matching, rules } = traffic;
  for (const row of rules) timelineOf(row).add(time, row.decisions, row.refused_elsewhere);
  for (const [key, timeline] of timelines) if (timeline.time < time - SPAN_MS) timelines.delete(key);
  showRows(rules);

  let note = "";
  if (matching > rules.length) {
    note = `The most refused and busiest ${rules.length} of ${counted(matching, "rule")} with calls.`;
  } else if (!matching) {
    note = search ? "No rule with calls matches this filter." : "No call has reached a rule yet.";
  }
  setText(byId("traffic-note"), note);
}

onTyped("traffic-search", refreshTraffic);
