// Numbers as people read them.

const exact = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} count */
export const whole = (count) => exact.format(count);

/** @param {number} amount */
export function brief(amount) {
  if (amount >= 10_000) return compact.format(amount);
  return exact.format(amount < 10 ? Math.round(amount * 10) / 10 : Math.round(amount));
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export function ago(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 3) return "just now";
  return seconds < 60 ? `${seconds} s ago` : `${Math.floor(seconds / 60)} min ago`;
}
