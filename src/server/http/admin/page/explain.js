// Explains one client, keeps that up to date, and offers what can be done about it.

import { causeOf, change, latestOnly, naming } from "./api.js";
import { offerButton } from "./dialog.js";
import { button, byId, element, input, liveList, onSubmit, revealable, setChildren, setText, toast } from "./dom.js";
import { limitInWords } from "./rules.js";
import { settingRow } from "./settings.js";

/**
 * @typedef {import("./api.js").Client} Client
 * @typedef {import("./api.js").Limit} Limit
 * @typedef {import("./api.js").Rule} Rule
 *
 * @typedef {object} Explanation
 * @property {string} domain
 * @property {string} descriptor
 * @property {string} outcome
 * @property {string} summary
 * @property {string | null} standing
 * @property {string | null} headline
 * @property {{summary: string} | null} last_refusal
 * @property {{entry: string, by: string, origin: string}[]} steps
 * @property {Limit | null} sent_limit
 * @property {Rule | null} rule
 * @property {Rule | null} nearest
 * @property {string[]} notes
 * @property {import("./api.js").Setting[]} settings
 */

/** @type {Record<string, string | undefined>} */
const TONES = { blocked: "bad", refused: "bad", just_refused: "bad", lifted: "good" };

const panel = byId("explanation");
const fetchExplanation = latestOnly("explain");

/** @type {{client: Client, card?: ReturnType<typeof newCard>} | undefined} */
let shown;

/** @param {Limit} limit */
function limitCard(limit) {
  const card = element("div", "limit", limitInWords(limit), element("div", "quiet", `Admits ${limit.bound}`));
  if (limit.in_rule) card.append(element("div", "quiet", `For this client; the rule has ${limit.in_rule}`));
  if (limit.bucket) {
    const { in_use: used, room, remaining, summary, blocked_for_ms: blockedFor } = limit.bucket;
    const hasRoom = remaining > 0 && !blockedFor;
    const fill = element("div");
    fill.style.width = `${room ? Math.min(100, (100 * used) / room) : 100}%`;
    card.append(element("div", hasRoom ? "meter" : "meter spent", fill));
    card.append(element("div", hasRoom ? "quiet" : "quiet bad", summary));
  }
  return card;
}

/** @param {Explanation} explanation */
function details({ headline, summary, last_refusal: refusal, steps, sent_limit: sent, rule, nearest, notes }) {
  const line = (/** @type {string} */ text) => element("p", "quiet", text);
  /** @type {HTMLElement[]} */
  const parts = [refusal?.summary, headline && summary].flatMap((text) => (text ? element("p", "", text) : []));
  // A single step that ends in a rule would only repeat the summary.
  if (steps.length > (rule ? 1 : 0)) {
    const lines = steps.map(({ entry, by, origin }) => line(`${entry} matched by ${by} at ${origin}`));
    parts.push(element("div", "", ...lines));
  }
  if (sent) parts.push(limitCard({ ...sent, name: "Sent by Envoy" }));
  if (nearest) parts.push(element("p", "", `The nearest rule is ${nearest.path} at ${nearest.origin}.`));
  return [...parts, ...((rule ?? nearest)?.limits ?? []).map(limitCard), ...notes.map(line)];
}

/**
 * A reset cannot be undone, so it takes a second press.
 * @param {Client} client
 */
function resetButton(client) {
  const [label, question] = ["Reset buckets", "Really reset?"];
  const reset = button(label, async () => {
    if (reset.textContent === label) return setText(reset, question);
    setText(reset, label);
    await change("reset", naming(client));
    toast("Buckets reset");
    return refreshExplanation();
  });
  reset.addEventListener("blur", () => setText(reset, label));
  return reset;
}

/**
 * Its buttons last through updates, and end with their client.
 * @param {Client} client
 * @param {string} masked
 */
function newCard(client, masked) {
  const subject = element("div", "subject", ...revealable(masked, client.id ? masked : client.descriptor));
  const [headline, body, settings] = [element("p"), element("div", "details"), element("ul", "rows")];
  const row = (/** @type {import("./api.js").Setting} */ setting) => settingRow(setting, refreshExplanation);
  const showSettings = liveList(settings, ({ id }) => id, row);
  const reset = resetButton(client);
  // Entries that match no rule may still be those that a limit is counted per.
  const kinds = /** @type {const} */ (["limit", "grant", "block", "lift"]);
  const offers = kinds.map((kind) => offerButton(kind, client, masked, refreshExplanation));
  const actions = element("footer", "", reset, ...offers);
  headline.role = "status";
  panel.replaceChildren(subject, headline, body, settings, actions);
  return (/** @type {Explanation} */ latest) => {
    setText(headline, latest.headline ?? latest.summary);
    headline.className = `headline ${TONES[latest.standing ?? ""] ?? ""}`;
    setChildren(body, details(latest));
    showSettings(latest.settings);
    reset.hidden = latest.outcome !== "limited" && !latest.sent_limit;
    actions.hidden = latest.outcome === "unknown_domain";
  };
}

export async function refreshExplanation() {
  const asked = shown;
  if (!asked) return;
  try {
    /** @type {Explanation | null} */
    const explanation = await fetchExplanation(naming(asked.client));
    if (explanation) (asked.card ??= newCard(asked.client, explanation.descriptor))(explanation);
  } catch (error) {
    if (asked !== shown) return;
    asked.card = undefined;
    setChildren(panel, [element("p", "error", `Cannot explain this: ${causeOf(error)}.`)]);
  }
}

/**
 * @param {Client} client
 * @param {string} masked
 */
export async function explainClient(client, masked) {
  input("domain").value = client.domain;
  // The form would show a secret, or only the start of a value.
  input("descriptor").value = masked === client.descriptor && !client.id ? masked : "";
  shown = { client };
  await refreshExplanation();
  panel.focus();
}

onSubmit("explain-form", () => {
  shown = { client: { domain: input("domain").value.trim(), descriptor: input("descriptor").value.trim() } };
  return refreshExplanation();
});
