// The loaded rules, searched and paged by the server.

import { latestOnly } from "./api.js";
import { attempt, byId, element, find, input, onTyped, setText } from "./dom.js";
import { counted, whole } from "./format.js";

/** @typedef {import("./api.js").Rule} Rule */

const fetchRules = latestOnly("rules");
const previous = find("rules-previous", HTMLButtonElement);
const next = find("rules-next", HTMLButtonElement);
let [offset, pageSize] = [0, 0];

/** @param {import("./api.js").Limit} limit */
export function limitInWords({ name, description }) {
  return element("div", "", name ? element("strong", "", `${name}: `) : "", description);
}

/** @param {Rule} rule */
function row(rule) {
  const path = element("td", "", element("code", "", rule.path));
  if (rule.shadow_mode) path.append(element("span", "badge", "shadow"));
  if (rule.quota_mode) path.append(element("span", "badge", "quota"));
  const limits = rule.limits.length
    ? element("td", "", ...rule.limits.map(limitInWords))
    : element("td", "quiet", rule.unlimited ? "unlimited" : "no limit at this level");
  const [domain, origin] = [element("td", "", rule.domain), element("td", "quiet", rule.origin)];
  return element("tr", "", domain, path, limits, origin);
}

/** @returns {Promise<void>} */
export async function refreshRules(from = offset) {
  /** @type {{matching: number, page_size: number, rules: Rule[]} | null} */
  const page = await fetchRules({ search: input("rules-search").value, offset: from });
  if (!page) return;
  if (from > 0 && !page.rules.length) {
    await refreshRules(0);
    return;
  }
  [offset, pageSize] = [from, page.page_size];
  const end = offset + page.rules.length;
  byId("rules").replaceChildren(...page.rules.map(row));
  const range = `${whole(offset + 1)} to ${whole(end)} of ${counted(page.matching, "rule")}`;
  setText(byId("rules-note"), page.matching ? range : "No rules found.");
  previous.disabled = offset === 0;
  next.disabled = end >= page.matching;
  previous.hidden = next.hidden = previous.disabled && next.disabled;
  input("domain").value ||= page.rules[0]?.domain ?? "";
}

onTyped("rules-search", () => refreshRules(0));
previous.addEventListener("click", () => attempt(() => refreshRules(offset - pageSize)));
next.addEventListener("click", () => attempt(() => refreshRules(offset + pageSize)));
