// Calls to the admin API, and the shapes of its replies.

/**
 * @typedef {{ok: number, over_limit: number, shadow: number, lifted?: number}} Counts
 * @typedef {{domain: string, descriptor: string}} Subject
 * @typedef {{id: string, domain: string, descriptor: string, reason: string, left: string}} Lift
 * @typedef {{summary: string, room: number, in_use: number, remaining: number}} Bucket
 *
 * @typedef {object} Limit
 * @property {string | null} name
 * @property {string} description
 * @property {string} period
 * @property {number} most_in_one_period
 * @property {Bucket} [bucket]
 *
 * @typedef {object} Rule
 * @property {string} domain
 * @property {string} path
 * @property {string} origin
 * @property {boolean} unlimited
 * @property {boolean} shadow_mode
 * @property {boolean} quota_mode
 * @property {Limit[]} limits
 */

const TOKEN_KEY = "tollbar-admin-token";
const REPLY_TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 when the server did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string} token */
export function setToken(token) {
  // A header takes one character for each byte.
  sessionStorage.setItem(TOKEN_KEY, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

/**
 * @param {string} route
 * @param {object} [body] Makes it a POST.
 * @returns {Promise<any>}
 */
export async function call(route, body) {
  const headers = new Headers({ "content-type": "application/json" });
  if (hasToken()) headers.set("authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(REPLY_TIMEOUT_MS),
  }).catch(() => {
    throw new ApiError(0, "the server does not answer");
  });
  if (response.ok) return response.json();
  const failure = await response.json().catch(() => ({}));
  throw new ApiError(response.status, failure.error ?? `the server answered ${response.status}`);
}

/**
 * A `call` for one view. It gives `null` if a newer call has begun, whose reply is the one to show.
 * @param {string} route
 */
export function latestOnly(route) {
  let begun = 0;
  return async (/** @type {object | undefined} */ body = undefined) => {
    const turn = ++begun;
    const reply = await call(route, body);
    return turn === begun ? reply : null;
  };
}
