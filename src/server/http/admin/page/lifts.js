// The lifts in force, and the dialog that adds one.

import { call, causeOf, latestOnly } from "./api.js";
import { button, byId, element, find, input, liveList, onSubmit, setText, toast } from "./dom.js";

/** @typedef {import("./api.js").Lift} Lift */

const dialog = find("lift-dialog", HTMLDialogElement);
const fetchLifts = latestOnly("lifts");

/** @type {{target: object, afterwards: () => unknown} | undefined} */
let offer;

const showLifts = liveList(
  byId("lifts"),
  (/** @type {Lift} */ lift) => lift.id,
  ({ id, descriptor }) => {
    const [detail, left] = [element("div", "quiet"), element("span", "count")];
    const revoke = button("Revoke", async () => {
      await call("revoke", { id });
      toast("Lift revoked");
      // The button is about to go, and the keyboard should not lose its place.
      byId("lifts-title").focus();
      await refreshLifts();
    });
    const subject = element("div", "subject", element("code", "", descriptor), detail);
    return {
      node: element("li", "", subject, left, revoke),
      update(lift) {
        setText(detail, [lift.domain, lift.reason].filter(Boolean).join(" · "));
        setText(left, `${lift.left} left`);
      },
    };
  },
);

export async function refreshLifts() {
  /** @type {{lifts: Lift[]} | null} */
  const list = await fetchLifts();
  if (!list) return;
  showLifts(list.lifts);
  const none = "None in force. A lift stops refusing one descriptor for a stated time.";
  setText(byId("lifts-note"), list.lifts.length ? "" : none);
}

/**
 * @param {import("./api.js").Subject | {id: string}} target
 * @param {string} label With secrets masked.
 * @param {() => unknown} afterwards
 */
export function offerLift(target, label, afterwards) {
  offer = { target, afterwards };
  find("lift-form", HTMLFormElement).reset();
  setText(byId("lift-subject"), label);
  setText(byId("lift-error"), "");
  dialog.showModal();
  input("lift-for").select();
}

byId("lift-cancel").addEventListener("click", () => dialog.close());

onSubmit("lift-form", async () => {
  const terms = { for: input("lift-for").value, reason: input("lift-reason").value };
  try {
    /** @type {Lift} */
    const lift = await call("lift", { ...offer?.target, ...terms });
    toast(`Lifted for ${lift.left}`);
  } catch (error) {
    setText(byId("lift-error"), causeOf(error));
    return;
  }
  dialog.close();
  await Promise.all([refreshLifts(), offer?.afterwards()]);
});
