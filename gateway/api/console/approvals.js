// The calls that wait for a decision, and the dialog in which one is decided.

import { find, make, request, showRows } from "./page.js";

/**
 * @typedef {{id: string, state: string, subject: string, name: string, workspace: string,
 *   chat: string, tool: string, arguments: string, rules: {name: string, message: string}[],
 *   decided_by: string, reason: string, requested: string, expires: string}} Approval
 * @typedef {{approvals: Approval[], next: string, you: string, is_admin: boolean}} Page
 */

const LINK = "#approval-";
const MAX_ROWS = 300;

const dialog = find("#approval", HTMLDialogElement);
const [form, outcome] = [find("#decide", HTMLFormElement), find("#outcome", HTMLElement)];
/** The request that the dialog shows, and so the only one that its buttons decide. */
let shown = "";

/** @type {(it: Approval) => string} */
const who = (it) => (it.name ? `${it.name} (${it.subject})` : it.subject);
/** @type {(time: string) => string} */
const clock = (time) => new Date(time).toLocaleString("en-GB", { timeZoneName: "short" });

/** @type {(query: Record<string, string>) => Promise<Response>} */
export const listApprovals = (query) => request(`approvals?${new URLSearchParams(query)}`, {});

/** @param {Page} page The first, without arguments. */
export async function drawApprovals(page) {
  const all = [...page.approvals];
  for (let { next } = page; next && all.length < MAX_ROWS; ) {
    /** @type {Page} */
    const more = await (
      await listApprovals({ without_arguments: "true", page_token: next })
    ).json();
    all.push(...more.approvals);
    next = more.next;
  }
  showRows(
    "#approvals",
    all.map((it) => [
      it.id,
      [
        make("td", "", Object.assign(make("a", "code", it.tool), { href: LINK + it.id })),
        make("td", "prose exact", who(it)),
        make("td", "", it.workspace),
        make("td", "prose", it.rules.map(({ name }) => name).join(", ")),
        make("td", "quiet", clock(it.requested)),
      ],
    ]),
    "No call waits for your decision.",
  );
  const isSettled = shown && !form.hidden && !all.some((it) => it.id === shown);
  if (isSettled || (!dialog.open && location.hash.startsWith(LINK))) await openLinked();
}

/** @param {string} problem */
export function showApprovalsProblem(problem) {
  showRows("#approvals", [], `The requests cannot be read: ${problem}`);
}

/** @param {Approval} it */
function show(it) {
  const facts = [
    ["Caller", who(it)],
    ["Tool", it.tool],
    ["Workspace", it.workspace],
    ["Asked in chat", it.chat],
    ...it.rules.map(({ name, message }) => ["Rule", message ? `${name}: ${message}` : name]),
    ["Asked", clock(it.requested)],
    ["Stands until", ["pending", "approved"].includes(it.state) ? clock(it.expires) : ""],
    ["Reason", it.reason],
  ].filter(([, value]) => value);
  const rows = facts.flatMap(([name, value]) => [make("dt", "quiet", name), make("dd", "", value)]);
  find("#facts", HTMLElement).replaceChildren(...rows);
  find("#exact", HTMLElement).textContent = it.arguments;
  const by = it.decided_by ? ` by ${it.decided_by}` : "";
  /** @type {Record<string, string>} */
  const states = {
    approved: `Approved${by}. It runs once.`,
    used: `Approved${by}, and its call has used that.`,
    denied: `Denied${by}.`,
    expired: "It has expired, and the call did not run.",
  };
  outcome.textContent = states[it.state] ?? "";
  outcome.className = ["approved", "used"].includes(it.state) ? "good" : "warn";
  [shown, form.hidden] = [it.id, it.state !== "pending"];
}

/** @param {string} problem */
function complain(problem) {
  [outcome.textContent, outcome.className] = [problem, "bad"];
}

async function openLinked() {
  const { hash } = location;
  if (!hash.startsWith(LINK)) return dialog.close();
  const id = hash.slice(LINK.length);
  if (id !== shown) {
    [shown, form.hidden, outcome.textContent] = ["", true, ""];
    for (const part of ["#facts", "#exact"]) find(part, HTMLElement).replaceChildren();
    form.reset();
  }
  const response = await listApprovals({ id: id || "none" });
  if (response.status === 401) return;
  const answer = response.ok ? (await response.json()).approvals[0] : await response.text();
  if (hash !== location.hash) return;
  if (response.ok) show(answer);
  else complain(answer);
  if (!dialog.open) dialog.showModal();
}

/** @param {boolean} approve */
async function decide(approve) {
  const [id, buttons] = [shown, find("#decide fieldset", HTMLFieldSetElement)];
  const decision = { id, approve, reason: find("#reason", HTMLInputElement).value };
  buttons.disabled = true;
  try {
    const response = await request("approvals", {}, JSON.stringify(decision));
    const answer = response.ok ? await response.json() : await response.text();
    if (id !== shown) return;
    if (response.ok) show(answer);
    else complain(answer);
  } catch {
    complain("The gateway did not answer, so this may or may not be decided.");
  } finally {
    buttons.disabled = false;
    find("#dismiss", HTMLButtonElement).focus();
  }
}

// Enter in the reason decides nothing.
form.addEventListener("submit", (event) => event.preventDefault());
find("#approve", HTMLButtonElement).addEventListener("click", () => decide(true));
find("#deny", HTMLButtonElement).addEventListener("click", () => decide(false));
find("#dismiss", HTMLButtonElement).addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  shown = "";
  if (location.hash.startsWith(LINK)) history.replaceState(null, "", location.pathname);
});
addEventListener("hashchange", () => openLinked().catch(() => {}));
