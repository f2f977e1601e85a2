// The settings in force. There may be a million, so the server searches and pages them.

import { change, latestOnly } from "./api.js";
import { attempt, button, byId, element, input, liveList, onTyped, setText, toast } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {import("./api.js").Setting} Setting */

const PAGE_SIZE = 25;
const fetchPage = latestOnly("clients/list");

/**
 * The cursor of each page after the first, up to the one that is shown.
 * @type {string[]}
 */
let cursors = [];
/** @type {string | null} */
let next = null;

/**
 * @param {Setting} setting
 * @param {() => unknown} [afterRemoval]
 */
export function settingRow(setting, afterRemoval) {
  const [descriptor, detail] = [element("code"), element("div", "quiet")];
  const remove = button("Remove", async () => {
    await change("clients/remove", { ids: [setting.id] });
    toast(`Removed the ${setting.kind} of ${setting.domain} ${setting.descriptor}`);
    // The button is about to go, and the keyboard should not lose its place.
    byId("settings-title").focus({ preventScroll: true });
    await Promise.all([loadSettings(), afterRemoval?.()]);
  });
  const update = (/** @type {Setting} */ latest) => {
    const facts = [latest.domain, latest.summary, latest.reason, latest.is_imported && "imported"];
    setText(descriptor, latest.descriptor);
    setText(detail, facts.filter(Boolean).join(" · "));
  };
  update(setting);
  const kind = element("span", setting.kind === "block" ? "badge bad" : "badge good", setting.kind);
  return { node: element("li", "", element("div", "subject", descriptor, kind, detail), remove), update };
}

const showSettings = liveList(byId("settings"), (/** @type {Setting} */ { id }) => id, settingRow);

/** @returns {Promise<void>} */
export async function loadSettings(wanted = cursors) {
  const search = input("settings-search").value;
  /** @type {{settings: Setting[], next: string | null, totals: Record<string, number>, warning?: string} | null} */
  const page = await fetchPage({ search, after: wanted.at(-1), page_size: PAGE_SIZE });
  if (!page) return;
  if (wanted.length && !page.settings.length) {
    await loadSettings(wanted.slice(0, -1));
    return;
  }
  if (wanted !== cursors) byId("settings").scrollTop = 0;
  [cursors, next] = [wanted, page.next];
  showSettings(page.settings);
  const totals = Object.entries(page.totals).flatMap(([kind, count]) => (count ? counted(count, kind) : []));
  const inForce = totals.length ? `${page.settings.length ? "" : "None found. "}In force: ${totals.join(", ")}.` : "";
  const none = "None in force. Explain a descriptor to lift it, block it, set its limit or grant it calls.";
  setText(byId("settings-note"), `${page.warning ?? ""} ${inForce}`.trim() || none);
  byId("settings-note").classList.toggle("bad", Boolean(page.warning));
  byId("settings-previous").hidden = !cursors.length;
  byId("settings-next").hidden = !next;
}

/** A search may read every setting, so it is not repeated each second. */
export const refreshSettings = () => (input("settings-search").value ? undefined : loadSettings());

onTyped("settings-search", () => loadSettings([]));
byId("settings-previous").addEventListener("click", () => attempt(() => loadSettings(cursors.slice(0, -1))));
byId("settings-next").addEventListener("click", () => attempt(() => next && loadSettings([...cursors, next])));
