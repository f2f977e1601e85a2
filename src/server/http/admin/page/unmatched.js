// The shapes of descriptors that reached no rule.

import { call } from "./api.js";
import { button, byId, element, liveList, setText } from "./dom.js";
import { explainClient } from "./explain.js";
import { ago, brief, counted } from "./format.js";

/**
 * @typedef {object} Shape
 * @property {string} id
 * @property {string} domain
 * @property {string} example
 * @property {boolean} is_verbatim
 * @property {string} summary
 * @property {number} calls
 * @property {number} last_ms_ago
 */

const showShapes = liveList(
  byId("unmatched"),
  (/** @type {Shape} */ { id, example }) => id + example,
  ({ domain, example, is_verbatim: isVerbatim }) => {
    const [summary, detail, count] = [element("div", "finding"), element("div", "quiet"), element("span", "count")];
    const explain = button("Explain", () => explainClient({ domain, descriptor: example }, example));
    const subject = element("div", "subject", element("code", "", example), summary, detail);
    explain.hidden = !isVerbatim;
    count.title = "Calls with these keys";
    return {
      node: element("li", "", subject, count, explain),
      update(shape) {
        setText(summary, shape.summary);
        setText(detail, `${domain} · ${ago(shape.last_ms_ago)}`);
        setText(count, `${brief(shape.calls)}×`);
      },
    };
  },
);

export async function refreshUnmatched() {
  /** @type {{shapes: Shape[], more: number}} */
  const { shapes, more } = await call("unmatched");
  showShapes(shapes);
  const rest = more ? `And ${counted(more, "rarer one")}.` : "";
  setText(byId("unmatched-note"), shapes.length ? rest : "No descriptor has missed the rules lately.");
}
