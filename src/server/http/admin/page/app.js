// Keeps the page up to date, and asks for the token when the server wants one.

import { ApiError, causeOf, hasToken, setToken } from "./api.js";
import { byId, input, onSubmit, setText } from "./dom.js";
import { refreshExplanation } from "./explain.js";
import { refreshRefused } from "./refused.js";
import { refreshRules } from "./rules.js";
import { refreshSettings } from "./settings.js";
import { refreshStatus } from "./status.js";
import { refreshTraffic } from "./traffic.js";
import { refreshUnmatched } from "./unmatched.js";

const REFRESH_EVERY_MS = 1_000;

let isPaused = false;
/** Which process had the rules that are shown, and how many times it had loaded some. */
let shownRules = "";

/** @param {string} state */
function showConnection(state, tone = "") {
  setText(byId("connection"), state);
  byId("connection").className = `badge ${tone}`;
}

/** @param {"dashboard" | "sign-in" | "nothing"} view */
function show(view, trouble = "") {
  byId("dashboard").hidden = byId("pause").hidden = view !== "dashboard";
  byId("sign-in").hidden = view !== "sign-in";
  byId("trouble").hidden = !trouble;
  setText(byId("trouble"), trouble);
}

/** @param {unknown} error */
function showFailure(error) {
  const status = error instanceof ApiError ? error.status : 0;
  // The read token is not enough for the page, which can reveal secrets.
  if (status === 401 || (status === 403 && hasToken())) {
    show("sign-in");
    showConnection("Locked");
    setText(byId("sign-in-error"), hasToken() ? `That token is refused, because ${causeOf(error)}.` : "");
    input("token").focus();
  } else if (status === 403) {
    show("nothing", `Access is refused, because ${causeOf(error)}.`);
    showConnection("Locked");
  } else {
    const view = byId("dashboard").hidden ? "nothing" : "dashboard";
    show(view, `Not updating, because ${causeOf(error)}. Trying again.`);
    showConnection("Offline", "bad");
  }
}

async function refresh() {
  try {
    const { instance, rules } = await refreshStatus();
    const latestRules = `${instance} ${rules.loads}`;
    const views = [refreshTraffic, refreshRefused, refreshUnmatched, refreshSettings, refreshExplanation];
    await Promise.all([...views.map((view) => view()), latestRules !== shownRules && refreshRules()]);
    shownRules = latestRules;
    show("dashboard");
    if (!isPaused) showConnection("Live", "good");
  } catch (error) {
    showFailure(error);
  }
}

onSubmit("sign-in", () => {
  setToken(input("token").value);
  input("token").value = "";
  return refresh();
});

byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  setText(byId("pause"), isPaused ? "Resume" : "Pause");
  showConnection(isPaused ? "Paused" : "Connecting");
});

// Each round waits for the last, so a slow server is never asked twice at once.
for (;;) {
  if (!isPaused && !document.hidden && byId("sign-in").hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_EVERY_MS));
}
