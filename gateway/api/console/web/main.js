// Shows the page that the address names, keeps it fresh, and says so when it is not.

import { approvals, whoAmI } from "./approvals.js";
import { availability } from "./availability.js";
import { call } from "./call.js";
import { calls } from "./calls.js";
import { extra, extras } from "./extras.js";
import { clock } from "./format.js";
import { keys } from "./keys.js";
import { finishLogin, offerSignIn, renewIfDue, wireSignIn } from "./login.js";
import { overview } from "./overview.js";
import { Failure, find, sentence, update } from "./page.js";
import { providers } from "./providers.js";
import { tool } from "./tool.js";
import { tools } from "./tools.js";
import { forgetTrials } from "./trial.js";
import { note, route } from "./view.js";

const POLL_MS = 2000;
const TYPING_MS = 150;
/** An answer that is this late leaves the page out of date. */
const LATE_MS = 3000;
const MAX_GONE = 3;

/** @type {Map<string, () => import("./view.js").View<any>>} */
const PAGES = new Map(
  Object.entries({
    overview,
    availability,
    calls,
    call,
    tools,
    tool,
    extras,
    extra,
    providers,
    approvals,
    keys,
  }),
);
const TABS = new Map(
  Object.entries({ call: "calls", tool: "tools", extras: "tools", extra: "tools" }),
);

const [main, nav] = [find("main", HTMLElement), find("nav", HTMLElement)];
const [live, notice] = [find("#live", HTMLElement), find("#notice", HTMLElement)];
const [pause, signOut] = [find("#pause", HTMLButtonElement), find("#sign-out", HTMLButtonElement)];

let view = overview();
/** Rises with each load, so that a late answer is never drawn as a later one's. */
let turn = 0;
/** The address that the live part is of, and when its data came. */
let shown = { hash: "", at: 0 };
let [timer, isSignedOut, isApprover, hasAskedWho] = [0, false, false, false];

const isPaused = () => pause.ariaPressed === "true";
const shownAt = () => clock(shown.at * 1000);

/** @type {(text: string, tone: string) => void} */
function say(text, tone) {
  const status = find("#status", HTMLElement);
  if (status.textContent !== text) status.textContent = text;
  status.className = tone;
}

/** @type {(text: string, isStale?: boolean) => void} */
function warn(text, isStale = false) {
  [notice.textContent, notice.hidden] = [text, !text];
  main.classList.toggle("stale", isStale);
}

/** @param {Node[]} children */
function clear(...children) {
  shown = { hash: location.hash, at: 0 };
  update(live, children);
  view.clear?.();
  warn("");
}

/** @param {string} why */
function markStale(why) {
  if (shown.hash !== location.hash) clear();
  say("Out of date", "bad");
  warn(shown.at ? `${why} This is how things stood at ${shownAt()}.` : why, true);
}

/** @param {string} why */
async function askToSignIn(why) {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  [isSignedOut, nav.hidden, pause.hidden] = [true, true, true];
  forgetTrials();
  mount();
  say(why, "warn");
  await offerSignIn();
}

function reveal() {
  [main.hidden, nav.hidden, pause.hidden] = [false, false, false];
  find("#sign-in", HTMLElement).hidden = true;
  signOut.hidden = !sessionStorage.getItem("token");
  if (signOut.hidden || hasAskedWho) return;
  hasAskedWho = true;
  whoAmI().then(
    (it) => {
      signOut.replaceChildren(`Sign out ${it.you}`);
      setRole(!it.is_admin);
    },
    () => {},
  );
}

/** @param {boolean} approver */
function setRole(approver) {
  isApprover = approver;
  document.body.classList.toggle("approver", approver);
}

/** @param {unknown} error */
async function fail(error) {
  const status = error instanceof Failure ? error.status : -1;
  if (status === 403 && route().page !== "approvals" && !isApprover) {
    setRole(true);
    return location.replace("#/approvals");
  }
  if (status === 401 || status === 403)
    return askToSignIn(sessionStorage.getItem("token") ? sentence(error) : "Signed out");
  if (status === -1) console.error(error);
  if (find("#sign-in", HTMLElement).hidden) main.hidden = false;
  if (status === 0 || status === 429) return markStale(sentence(error));
  reveal();
  if (status >= 500 || (status === 404 && shown.at && shown.hash === location.hash))
    return markStale(sentence(error));
  clear(
    note(
      status === -1 ? "The page cannot show the gateway's answer. Reload it." : sentence(error),
      "bad",
    ),
  );
  say(isPaused() ? "Paused" : "Live", isPaused() ? "warn" : "good");
}

async function refresh() {
  const own = ++turn;
  clearTimeout(timer);
  if (isSignedOut) return;
  const late = setTimeout(
    () => own === turn && markStale("The gateway is slow to answer."),
    LATE_MS,
  );
  try {
    await renewIfDue();
    /** @type {Awaited<ReturnType<typeof view.load>>} */
    const data = await view.load();
    if (own !== turn) return;
    update(live, view.draw(data));
    if (!shown.at && history.state) scrollTo(0, history.state);
    shown = { hash: location.hash, at: Date.now() };
    const missing = data.missing?.join(" and ");
    const gone = (data.gone ?? [])
      .slice(0, MAX_GONE)
      .map(
        (it) =>
          `The node at ${it.address} went at ${clock(it.time)}, and its calls and figures went with it.`,
      );
    warn(
      [
        ...(missing ? [`This leaves out ${missing}, which gave no usable answer.`] : []),
        ...gone,
      ].join(" "),
    );
    say(
      isPaused() ? `Paused at ${shownAt()}` : missing ? "Live, in part" : "Live",
      isPaused() || missing ? "warn" : "good",
    );
    reveal();
  } catch (error) {
    if (own === turn) await fail(error);
  } finally {
    clearTimeout(late);
    if (own === turn && !isPaused() && !document.hidden)
      timer = setTimeout(refresh, view.everyMs ?? POLL_MS);
  }
}

function mount() {
  const { page } = route();
  view = (PAGES.get(page) ?? overview)();
  document.title = `${view.title} · Toolgate`;
  find("#title", HTMLElement).replaceChildren(note(view.title).firstChild ?? "");
  find("#controls", HTMLElement).replaceChildren(...(view.controls ?? []));
  find("#after", HTMLElement).replaceChildren(...(view.after ?? []));
  for (const it of nav.querySelectorAll("a"))
    it.ariaCurrent = it.hash === `#/${TABS.get(page) ?? page}` ? "page" : null;
  clear(note("Loading…"));
}

/** @param {unknown} error */
const failToSignIn = (error) => askToSignIn(`The sign-in failed. ${sentence(error)}`);

wireSignIn(() => {
  [isSignedOut, hasAskedWho] = [false, false];
  setRole(false);
  say("Signing in…", "quiet");
  refresh();
}, failToSignIn);
addEventListener("hashchange", () => {
  if (isApprover && route().page !== "approvals") return location.replace("#/approvals");
  // A request for approval opens over its list.
  if (!location.hash.startsWith("#approval-") || !live.querySelector("#approvals")) {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    mount();
    find("#title", HTMLElement).focus();
  }
  refresh();
});
// For the way back: the browser cannot restore a place in what is not drawn yet.
main.addEventListener("click", () => history.replaceState(scrollY, ""));
addEventListener("filter", () => {
  turn += 1;
  clearTimeout(timer);
  say("Loading…", "quiet");
  timer = setTimeout(refresh, TYPING_MS);
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden || isPaused() || isSignedOut) return;
  say("Loading…", "quiet");
  refresh();
});
live.addEventListener("click", async ({ target, detail }) => {
  if (!(target instanceof HTMLButtonElement) || detail > 1) return;
  await view.act?.(target);
  refresh();
});
pause.addEventListener("click", () => {
  pause.ariaPressed = String(!isPaused());
  if (!isPaused() || !shown.at || shown.hash !== location.hash) return void refresh();
  turn += 1;
  clearTimeout(timer);
  say(`Paused at ${shownAt()}`, "warn");
});

await finishLogin().catch(failToSignIn);
mount();
refresh();
