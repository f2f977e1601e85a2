// The dialog that makes a setting. Each of its parts names the kinds that it is for.

import { call, causeOf, change, naming } from "./api.js";
import { button, byId, find, input, onSubmit, setText, toast } from "./dom.js";
import { loadSettings } from "./settings.js";

/** @typedef {import("./api.js").Client} Client */

const VERBS = { lift: "Lift", block: "Block", limit: "Set limit", grant: "Grant" };

/** @type {Record<string, string | undefined>} */
const SUCCESSION = { limit: "Setting the same limit again replaces it.", grant: "A new grant is added to that." };

const dialog = find("setting-dialog", HTMLDialogElement);
const form = find("setting-form", HTMLFormElement);

/** @type {{kind: string, client: Client, afterwards: () => unknown} | undefined} */
let offer;

/**
 * What the client has of this kind already, in words.
 * @param {string} kind
 * @param {Client} client
 */
async function inForce(kind, client) {
  try {
    /** @type {{settings: import("./api.js").Setting[]}} */
    const { settings } = await call("explain", naming(client));
    const same = settings.filter((setting) => setting.kind === kind);
    const listed = same.map(({ summary, reason }) => (reason ? `${summary} (${reason})` : summary)).join("; ");
    return listed && `In force now: ${listed}. ${SUCCESSION[kind] ?? "A new one replaces it."}`;
  } catch {
    return `Any ${kind} that is in force could not be looked up.`;
  }
}

/**
 * A button that opens the dialog.
 * @param {keyof typeof VERBS} kind
 * @param {Client} client
 * @param {string} masked
 * @param {() => unknown} afterwards
 */
export function offerButton(kind, client, masked, afterwards) {
  return button(VERBS[kind], async () => {
    setText(byId("setting-current"), await inForce(kind, client));
    offer = { kind, client, afterwards };
    form.reset();
    for (const part of form.querySelectorAll("[data-kinds]")) {
      const isUnused = !part.getAttribute("data-kinds")?.split(" ").includes(kind);
      part.toggleAttribute("hidden", isUnused);
      part.querySelector("input")?.toggleAttribute("disabled", isUnused);
    }
    // It stays while the dialog is open, so that a second try counts once.
    input("setting-grant-id").value = Math.random().toString(36).slice(2);
    input("setting-for").value = kind === "limit" ? "" : "15m";
    for (const id of ["setting-title", "setting-submit"]) setText(byId(id), VERBS[kind]);
    setText(byId("setting-subject"), `${client.domain} ${masked}`);
    setText(byId("setting-error"), "");
    dialog.showModal();
    if (document.activeElement instanceof HTMLInputElement) document.activeElement.select();
  });
}

function typedFields() {
  const filled = [...form.querySelectorAll("input")].filter((it) => !it.disabled && it.value.trim());
  return Object.fromEntries(filled.map((it) => [it.name, it.type === "number" ? it.valueAsNumber : it.value.trim()]));
}

byId("setting-cancel").addEventListener("click", () => dialog.close());

onSubmit("setting-form", async () => {
  if (!offer) return;
  const { kind, client, afterwards } = offer;
  try {
    const changes = [{ kind, domain: client.domain, descriptor: client.descriptor, ...typedFields() }];
    const { results } = await change("clients/set", { changes, refused_id: client.id });
    toast(`Done: ${results[0].setting.summary}`);
  } catch (error) {
    setText(byId("setting-error"), causeOf(error));
    return;
  }
  dialog.close();
  await Promise.all([loadSettings(), afterwards()]);
});
