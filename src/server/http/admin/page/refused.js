// The clients that are refused most, and those that only a shadow mode let through.

import { latestOnly } from "./api.js";
import { offerButton } from "./dialog.js";
import { button, byId, element, input, liveList, onTyped, revealable, setText } from "./dom.js";
import { explainClient } from "./explain.js";
import { ago, brief, counted } from "./format.js";

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {string} domain
 * @property {string} rule
 * @property {string} reason
 * @property {string} descriptor
 * @property {string} masked
 * @property {string | null} shared_as
 * @property {boolean} is_cut
 * @property {boolean} is_lifted
 * @property {number} refusals
 * @property {number} last_refused_ms_ago
 */

/** @type {Record<string, string | undefined>} */
const REASONS = { limit: "", concurrent: "too many in flight" };

const fetchRefused = latestOnly("refused");

/** @param {Row} row */
function clientRow({ id, domain, descriptor, masked, shared_as: sharedAs, is_cut: isCut }) {
  const [detail, count] = [element("div", "quiet"), element("span", "count")];
  const lifted = element("span", "badge good", "lifted");
  // A descriptor can still be explained once its row has gone, and an id cannot.
  const explain = button("Explain", () => explainClient({ domain, descriptor, id: isCut ? id : undefined }, masked));
  const offer = (/** @type {"lift" | "block"} */ kind) =>
    offerButton(kind, { domain, descriptor, id }, sharedAs ?? masked, refreshRefused);
  const name = sharedAs ? [element("code", "", sharedAs)] : revealable(masked, descriptor);
  const subject = element("div", "subject", ...name, lifted, detail);
  count.title = "Refusals";
  return {
    node: element("li", "", subject, count, explain, offer("lift"), offer("block")),
    update(/** @type {Row} */ row) {
      const reason = REASONS[row.reason] ?? row.reason.replace("_", " ");
      const facts = [domain, row.rule, reason, ago(row.last_refused_ms_ago), isCut && "only the start is shown"];
      setText(detail, facts.filter(Boolean).join(" · "));
      setText(count, `${brief(row.refusals)}×`);
      lifted.hidden = !row.is_lifted;
    },
  };
}

/** @param {string} id */
function clientList(id) {
  const showRows = liveList(byId(id), (/** @type {Row} */ row) => row.id, clientRow);
  return (/** @type {Row[]} */ rows, /** @type {number} */ matching, ifNone = "") => {
    showRows(rows);
    const cut = `The first ${rows.length} of ${counted(matching, "client")}. The filter reaches the rest.`;
    setText(byId(`${id}-note`), matching > rows.length ? cut : matching ? "" : ifNone);
  };
}

const [showRefused, showShadowed] = [clientList("refused"), clientList("shadowed")];

export async function refreshRefused() {
  const search = input("refused-search").value;
  /** @type {{clients: Row[], matching: number, shadow_clients: Row[], shadow_matching: number} | null} */
  const lists = await fetchRefused({ search });
  if (!lists) return;
  const ifNone = search ? "No refused client matches this filter." : "Nobody has been refused lately.";
  showRefused(lists.clients, lists.matching, ifNone);
  showShadowed(lists.shadow_clients, lists.shadow_matching);
  byId("shadowed-card").hidden = !lists.shadow_matching;
}

onTyped("refused-search", refreshRefused);
