// Polls the gateway, and wires up the page.

import { drawApprovals, listApprovals, showApprovalsProblem } from "./approvals.js";
import { finishLogin, offerSignIn, renewIfDue, wireSignIn } from "./login.js";
import { find, make, request } from "./page.js";
import { draw, remember } from "./tables.js";
import { openTool } from "./tool.js";

const POLL_MS = 1000;

const [main, signIn] = [find("main", HTMLElement), find("#sign-in", HTMLFormElement)];
const [viewAs, pause] = [find("#view-as", HTMLSelectElement), find("#pause", HTMLButtonElement)];
const [name, signOut] = [find("#name", HTMLInputElement), find("#sign-out", HTMLButtonElement)];
/** @type {import("./tables.js").State | undefined} */
let state;
/** Undefined until the gateway has answered. @type {boolean | undefined} */
let isAdmin;
let isListing = false;

/** @type {(text: string, tone: string) => void} */
function say(text, tone) {
  const status = find("#status", HTMLElement);
  if (status.textContent !== text) status.textContent = text;
  status.className = tone;
}

/** @param {string[]} keys */
function offerKeys(keys) {
  for (const option of [...viewAs.options].slice(1))
    if (!keys.includes(option.value)) option.remove();
  const known = [...viewAs.options].map((it) => it.value);
  viewAs.append(...keys.filter((it) => !known.includes(it)).map((it) => make("option", "", it)));
}

/** @param {string} why */
async function askToSignIn(why) {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  say(why, "warn");
  await offerSignIn();
}

async function refreshApprovals() {
  const response = await listApprovals({ without_arguments: "true" });
  if (response.ok) {
    const page = await response.json();
    signOut.textContent = `Sign out ${page.you}`;
    await drawApprovals(page);
  } else if (![401, 403].includes(response.status)) showApprovalsProblem(await response.text());
  return response;
}

/** The rest of the page must go on while the database hangs. */
async function refreshApprovalsAside() {
  if (isListing) return;
  isListing = true;
  await refreshApprovals().catch(() => showApprovalsProblem("no answer came"));
  isListing = false;
}

/** @param {boolean} admin */
function showPage(admin) {
  [isAdmin, main.hidden, signIn.hidden] = [admin, false, true];
  signOut.hidden = !sessionStorage.getItem("token");
  document.body.classList.toggle("approver", !admin);
}

async function refreshAsApprover() {
  const response = await refreshApprovals();
  if ([401, 403].includes(response.status)) return askToSignIn(await response.text());
  showPage(false);
  say("Live", "good");
}

async function refresh() {
  const key = viewAs.value;
  try {
    await renewIfDue();
    if (isAdmin === false) return await refreshAsApprover();
    const response = await request(`console/state?${new URLSearchParams({ key })}`, {});
    if (response.status === 403) return await refreshAsApprover();
    if (response.status === 401)
      return askToSignIn(sessionStorage.getItem("token") ? await response.text() : "Signed out");
    // The key has left the settings.
    if (response.status === 400) viewAs.value = "";
    if (!response.ok) throw new Error(await response.text());
    /** @type {import("./tables.js").State} */
    const now = await response.json();
    if (key !== viewAs.value) return;
    state = now;
    showPage(true);
    offerKeys(now.keys);
    remember(now);
    draw(now);
    say(`Live, version ${now.version}`, "good");
    refreshApprovalsAside();
  } catch (error) {
    say(`No answer, so this is out of date (${error})`, "bad");
  }
}

/** @param {Error} error */
const failToSignIn = (error) => askToSignIn(`The sign-in failed: ${error.message}`);

wireSignIn(() => {
  isAdmin = undefined;
  refresh();
}, failToSignIn);
find("#find", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (name.value.trim()) openTool(name.value.trim(), "*");
});
main.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.tool !== undefined)
    openTool(target.dataset.tool, target.dataset.workspace ?? "*");
});
name.addEventListener("input", () => state && draw(state));
viewAs.addEventListener("change", refresh);
pause.addEventListener("click", () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
  if (pause.ariaPressed === "true") say("Paused", "warn");
});

await finishLogin().catch(failToSignIn);
for (;;) {
  if (pause.ariaPressed !== "true" && signIn.hidden && !document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
