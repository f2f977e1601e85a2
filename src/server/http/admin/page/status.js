// The figures at the top, the chart of all requests, and the reload error.

import { call } from "./api.js";
import { Timeline } from "./chart.js";
import { byId, element, find, liveList, setText } from "./dom.js";
import { brief, counted, whole } from "./format.js";

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} instance
 * @property {number} time_ms
 * @property {boolean} shadow
 * @property {import("./api.js").Counts} requests
 * @property {{count: number, domains: number, loads: number, reload_error: string | null}} rules
 * @property {"memory" | "up" | "slow" | "down"} store
 * @property {{cause: string, cure: string} | null} store_problem
 * @property {{keys: number, max_keys: number, evicted: number, evicted_exhausted: number}} table
 * @property {number} held
 * @property {number} max_held
 *
 * @typedef {{title: string, figure: string, detail: string, isBad?: boolean}} Tile
 */

const STORES = {
  memory: { figure: "Memory", detail: "this process only" },
  up: { figure: "Connected", detail: "shared by all replicas" },
  slow: { figure: "Slow", detail: "some calls are decided without it", isBad: true },
  down: { figure: "Down", detail: "the failure policy applies", isBad: true },
};

const requests = new Timeline();

const showTiles = liveList(
  byId("tiles"),
  (/** @type {Tile} */ tile) => tile.title,
  ({ title }) => {
    const [figure, detail] = [element("dd", "figure"), element("dd", "quiet")];
    return {
      node: element("div", "card", element("dt", "", title), figure, detail),
      update(tile) {
        setText(figure, tile.figure);
        setText(detail, tile.detail);
        figure.classList.toggle("bad", tile.isBad === true);
      },
    };
  },
);

/**
 * @param {Status} status
 * @returns {Tile[]}
 */
function tiles({ requests: totals, rules, table, ...status }) {
  const { rates } = requests;
  const evicted = table.evicted ? `, ${brief(table.evicted)} evicted` : "";
  const problem = status.store_problem;
  const storeProblem = problem && { detail: `${problem.cause}. To fix it: ${problem.cure}.`, isBad: true };
  return [
    {
      title: "Allowed",
      figure: rates ? `${brief(rates.allowed + rates.excused)}/s` : "–",
      detail: `${brief(totals.ok + totals.shadow)} since start`,
    },
    {
      title: "Refused",
      figure: rates ? `${brief(rates.refused)}/s` : "–",
      detail: `${brief(totals.over_limit)} since start`,
      isBad: Boolean(rates?.refused),
    },
    {
      title: "Rules",
      figure: rules.loads ? whole(rules.count) : "None yet",
      detail: `in ${counted(rules.domains, "domain")}`,
      isBad: rules.reload_error !== null || !rules.loads,
    },
    { title: "Store", ...STORES[status.store], ...storeProblem },
    {
      title: "Buckets in memory",
      figure: brief(table.keys),
      detail: `of ${brief(table.max_keys)}${evicted}`,
      isBad: table.evicted_exhausted > 0,
    },
    {
      title: "Calls held for pacing",
      figure: whole(status.held),
      detail: `of ${whole(status.max_held)}`,
      isBad: status.held > 0 && status.held >= status.max_held,
    },
  ];
}

export async function refreshStatus() {
  /** @type {Status} */
  const status = await call("status");
  requests.add(status.time_ms, status.requests);
  const top = requests.draw(find("requests", SVGSVGElement));
  byId("scale").replaceChildren(...[top, top / 2, 0].map((rate) => element("span", "", brief(rate))));
  showTiles(tiles(status));
  setText(byId("version"), `${status.version} on ${location.host}`);
  setText(byId("reload-error"), status.rules.reload_error ?? "");
  byId("reload").hidden = status.rules.reload_error === null;
  byId("shadow").hidden = byId("shadow-legend").hidden = !status.shadow;
  return status;
}
