// Calls to the admin API, and the shapes of its replies.

/**
 * @typedef {{ok: number, over_limit: number, shadow: number, lifted?: number}} Counts
 * @typedef {{domain: string, descriptor: string, id?: string}} Client The `id` is from the list of refused ones.
 * @typedef {{summary: string, room: number, in_use: number, remaining: number, blocked_for_ms?: number}} Bucket
 *
 * @typedef {object} Setting
 * @property {string} id
 * @property {string} kind
 * @property {string} domain
 * @property {string} descriptor
 * @property {string} summary
 * @property {string | null} reason
 * @property {boolean} is_imported
 *
 * @typedef {object} Limit
 * @property {string | null} name
 * @property {string} description
 * @property {string} bound
 * @property {string} [in_rule]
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

/** @param {Client} client */
export const naming = ({ id, domain, descriptor }) => (id ? { id } : { domain, descriptor });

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
 * A `call` that changes something, and may have done so even if no answer comes.
 * @param {string} route
 * @param {object} body
 */
export function change(route, body) {
  return call(route, body).catch((error) => {
    if (error instanceof ApiError && ![0, 502, 504].includes(error.status)) throw error;
    throw new Error("the outcome is unknown, as the change was not confirmed; repeating it is safe");
  });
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
