// The clients that are refused most.

import { latestOnly } from "./api.js";
import { offerButton } from "./dialog.js";
import { button, byId, element, liveList, revealable, setText } from "./dom.js";
import { explainClient } from "./explain.js";
import { ago, brief } from "./format.js";

/**
 * @typedef {object} Client
 * @property {string} id
 * @property {string} domain
 * @property {string} rule
 * @property {string} descriptor
 * @property {string} masked
 * @property {boolean} is_cut
 * @property {boolean} is_lifted
 * @property {number} refusals
 * @property {number} last_refused_ms_ago
 */

const fetchRefused = latestOnly("refused");

const showClients = liveList(
  byId("refused"),
  (/** @type {Client} */ client) => client.id,
  ({ id, domain, descriptor, masked, is_cut: isCut }) => {
    const [detail, count] = [element("div", "quiet"), element("span", "count")];
    const lifted = element("span", "badge good", "lifted");
    const explain = button("Explain", () => explainClient({ domain, descriptor }, masked));
    const offer = (/** @type {"lift" | "block"} */ kind) =>
      offerButton(kind, { domain, descriptor, identity: id }, masked, refreshRefused);
    const subject = element("div", "subject", ...revealable(masked, descriptor), lifted, detail);
    explain.disabled = isCut;
    count.title = "Refusals";
    return {
      node: element("li", "", subject, count, explain, offer("lift"), offer("block")),
      update(client) {
        const facts = [domain, client.rule, ago(client.last_refused_ms_ago)];
        setText(detail, [...facts, ...(isCut ? ["too long to keep whole"] : [])].join(" · "));
        setText(count, `${brief(client.refusals)}×`);
        lifted.hidden = !client.is_lifted;
      },
    };
  },
);

export async function refreshRefused() {
  /** @type {{clients: Client[]} | null} */
  const refused = await fetchRefused();
  if (!refused) return;
  showClients(refused.clients);
  setText(byId("refused-note"), refused.clients.length ? "" : "Nobody has been refused lately.");
}
