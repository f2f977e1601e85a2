// The dialog that makes a setting. Each of its parts names the kinds that it is for.

import { causeOf, change } from "./api.js";
import { button, byId, find, input, onSubmit, setText, toast } from "./dom.js";
import { loadSettings } from "./settings.js";

/** @typedef {import("./api.js").Subject & {identity?: string}} Client */

const VERBS = { lift: "Lift", block: "Block", limit: "Set limit", grant: "Grant" };

const dialog = find("setting-dialog", HTMLDialogElement);
const form = find("setting-form", HTMLFormElement);

/** @type {{fields: object, afterwards: () => unknown} | undefined} */
let offer;

/**
 * A button that opens the dialog.
 * @param {keyof typeof VERBS} kind
 * @param {Client} client
 * @param {string} masked
 * @param {() => unknown} afterwards
 */
export function offerButton(kind, client, masked, afterwards) {
  return button(VERBS[kind], () => {
    offer = { fields: { kind, ...client }, afterwards };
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
  try {
    const { results } = await change("clients/set", { changes: [{ ...offer?.fields, ...typedFields() }] });
    toast(`Done: ${results[0].setting.summary}`);
  } catch (error) {
    setText(byId("setting-error"), causeOf(error));
    return;
  }
  dialog.close();
  await Promise.all([loadSettings(), offer?.afterwards()]);
});
