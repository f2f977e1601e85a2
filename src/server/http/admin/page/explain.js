// Explains one descriptor, shows its buckets, and offers what can be done about it.

import { call, causeOf, latestOnly } from "./api.js";
import { offerButton } from "./dialog.js";
import { button, byId, element, input, onSubmit, revealable, setText, toast } from "./dom.js";
import { whole } from "./format.js";
import { limitInWords } from "./rules.js";
import { settingRow } from "./settings.js";

/**
 * @typedef {import("./api.js").Subject} Subject
 * @typedef {import("./api.js").Rule} Rule
 *
 * @typedef {object} Explanation
 * @property {string} domain
 * @property {string} descriptor
 * @property {string} outcome
 * @property {string} summary
 * @property {{entry: string, by: string, origin: string}[]} steps
 * @property {Rule | null} rule
 * @property {Rule | null} nearest
 * @property {string[]} notes
 * @property {import("./api.js").Setting[]} settings
 */

const panel = byId("explanation");
const fetchExplanation = latestOnly("explain");

/** @param {import("./api.js").Limit} limit */
function limitCard(limit) {
  const most = `Admits at most ${whole(limit.most_in_one_period)} in any ${limit.period}`;
  const card = element("div", "limit", limitInWords(limit), element("div", "quiet", most));
  if (limit.in_rule) card.append(element("div", "quiet", `For this client; the rule has ${limit.in_rule}`));
  if (limit.bucket) {
    const { in_use: used, room, remaining, summary } = limit.bucket;
    const fill = element("div");
    fill.style.width = `${room ? Math.min(100, (100 * used) / room) : 100}%`;
    card.append(element("div", remaining ? "meter" : "meter spent", fill));
    card.append(element("div", remaining ? "quiet" : "quiet bad", summary));
  }
  return card;
}

/**
 * @param {Subject} subject
 * @param {string} masked
 * @param {boolean} hasBuckets
 */
function actions(subject, masked, hasBuckets) {
  const again = () => explain(subject);
  const question = "Really reset?";
  const reset = button("Reset buckets", async () => {
    // A reset cannot be undone, so it takes a second press.
    if (reset.textContent !== question) return setText(reset, question);
    await call("reset", subject);
    toast("Buckets reset");
    return again();
  });
  reset.hidden = !hasBuckets;
  // Entries that match no rule may still be those that a limit is counted per.
  const kinds = /** @type {const} */ (["limit", "grant", "block", "lift"]);
  const offers = kinds.map((kind) => offerButton(kind, subject, masked, again));
  return element("footer", "", button("Look again", again), reset, ...offers);
}

/**
 * @param {Subject} subject
 * @param {Explanation} explanation
 */
function describe(subject, { descriptor, outcome, summary, steps, rule, nearest, notes, settings }) {
  const line = (/** @type {string} */ text) => element("p", "quiet", text);
  /** @type {HTMLElement[]} */
  const parts = [
    element("div", "subject", ...revealable(descriptor, subject.descriptor)),
    element("p", "", element("strong", "", summary)),
  ];
  // A single step that ends in a rule would only repeat the summary.
  if (steps.length > (rule ? 1 : 0)) {
    const lines = steps.map(({ entry, by, origin }) => line(`${entry} matched by ${by} at ${origin}`));
    parts.push(element("div", "", ...lines));
  }
  if (nearest) parts.push(element("p", "", `The nearest rule is ${nearest.path} at ${nearest.origin}.`));
  parts.push(...((rule ?? nearest)?.limits ?? []).map(limitCard), ...notes.map(line));
  const rows = settings.map((setting) => settingRow(setting, () => explain(subject)).node);
  if (rows.length) parts.push(element("ul", "rows", ...rows));
  return outcome === "unknown_domain" ? parts : [...parts, actions(subject, descriptor, outcome === "limited")];
}

/** @param {Subject} subject */
async function explain(subject) {
  try {
    const explanation = await fetchExplanation(subject);
    if (!explanation) return;
    if (panel.contains(document.activeElement)) panel.focus();
    panel.replaceChildren(...describe(subject, explanation));
  } catch (error) {
    panel.replaceChildren(element("p", "error", causeOf(error)));
  }
}

/**
 * @param {Subject} subject
 * @param {string} masked
 */
export async function explainClient(subject, masked) {
  input("domain").value = subject.domain;
  // The form would show a secret.
  input("descriptor").value = masked === subject.descriptor ? masked : "";
  await explain(subject);
  panel.focus();
  panel.scrollIntoView({ block: "nearest" });
}

onSubmit("explain-form", () =>
  explain({ domain: input("domain").value.trim(), descriptor: input("descriptor").value.trim() }),
);
