// Builds the page from nodes. Strings only ever become text, because clients choose them.

import { causeOf } from "./api.js";

const TOAST_MS = 5_000;
const TYPING_PAUSE_MS = 200;

/**
 * @template {Element} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${id}`);
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/** @param {string} id */
export const input = (id) => find(id, HTMLInputElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves equal text alone, so that a selection survives and a screen reader stays quiet.
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Leaves equal children alone, for the same reasons.
 * @param {Element} target
 * @param {Element[]} children
 */
export function setChildren(target, children) {
  children.forEach((child, place) => {
    const old = target.children[place];
    if (!old) target.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (target.children.length > children.length) target.lastElementChild?.remove();
}

// The second click of a double click may land on a question, a dialog or a row that the first one
// brought. Only the buttons that turn pages are meant to be pressed that fast.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("button:not(.pager)")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  setText(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(byId("toast"), ""), TOAST_MS);
}

/**
 * Runs what the operator asked for, and tells them if it fails.
 * @param {() => unknown} action
 */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(`Failed: ${causeOf(error)}`);
  }
}

/**
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(label, action, className = "") {
  const made = element("button", className, label);
  made.type = "button";
  made.addEventListener("click", () => attempt(action));
  return made;
}

/**
 * @param {string} id
 * @param {() => unknown} action
 */
export function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(action);
  });
}

/**
 * @param {string} id
 * @param {() => unknown} action
 */
export function onTyped(id, action) {
  let timer = 0;
  byId(id).addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => attempt(action), TYPING_PAUSE_MS);
  });
}

/**
 * A descriptor whose secrets stay out of the document until they are asked for.
 * @param {string} masked
 * @param {string} whole
 */
export function revealable(masked, whole) {
  const text = element("code", "", masked);
  if (masked === whole) return [text];
  const toggle = () => {
    const wasMasked = text.textContent === masked;
    setText(text, wasMasked ? whole : masked);
    setText(reveal, wasMasked ? "Hide" : "Reveal");
  };
  const reveal = button("Reveal", toggle, "link");
  return [text, reveal];
}

/**
 * A list whose rows are updated in place, so that focus and revealed values last.
 * @template Item
 * @param {HTMLElement} list
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => {node: HTMLElement, update: (item: Item) => void}} makeRow
 * @returns {(items: Item[]) => void}
 */
export function liveList(list, keyOf, makeRow) {
  /** @type {Map<string, ReturnType<typeof makeRow>>} */
  let rows = new Map();
  return (items) => {
    const before = rows;
    rows = new Map();
    for (const item of items) {
      const row = before.get(keyOf(item)) ?? makeRow(item);
      row.update(item);
      rows.set(keyOf(item), row);
    }
    for (const [key, { node }] of before) if (!rows.has(key)) node.remove();
    // A row that moved from under the pointer would send a click to another client.
    const holdsStill = list.matches(":has(button:hover, :focus-visible)");
    [...rows.values()].forEach(({ node }, place) => {
      if (holdsStill && !node.isConnected) list.append(node);
      if (!holdsStill && list.children[place] !== node) {
        list.insertBefore(node, list.children[place] ?? null);
      }
    });
  };
}
