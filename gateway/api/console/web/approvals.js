// The calls that wait for a decision, and the dialog in which one is decided.

import { clock } from "./format.js";
import { ask, Failure, find, make, sentence, set } from "./page.js";
import { card, note, table } from "./view.js";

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

/** @type {(query: Record<string, string>) => Promise<Page>} */
const list = (query) => ask("approvals", { query });

export const whoAmI = () => list({ without_arguments: "true" });

/** @returns {import("./view.js").View<Page>} */
export function approvals() {
  return {
    title: "Approvals",
    everyMs: 1000,
    async load() {
      const page = await list({ without_arguments: "true" });
      while (page.next && page.approvals.length < MAX_ROWS) {
        const more = await list({ without_arguments: "true", page_token: page.next });
        page.approvals.push(...more.approvals);
        page.next = more.next;
      }
      const isSettled = shown && !form.hidden && !page.approvals.some((it) => it.id === shown);
      if (isSettled || (location.hash.startsWith(LINK) && location.hash !== LINK + shown))
        await openLinked();
      return page;
    },
    draw: (page) => [
      card(
        "Waiting for your decision",
        table(
          "approvals",
          ["Tool", "Caller:exact", "Workspace", "Rule", "Asked:time"],
          page.approvals.map((it) => [
            it.id,
            [
              set(make("a", "code", it.tool), { href: LINK + it.id }),
              who(it),
              it.workspace,
              it.rules.map(({ name }) => name).join(", "),
              clock(it.requested),
            ],
          ]),
          "No call waits for your decision.",
        ),
        ...(page.next ? [note("More are waiting. They are listed as these are decided.")] : []),
      ),
    ],
  };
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
  const answer = await list({ id: id || "none" }).then((it) => it.approvals[0], sentence);
  if (hash !== location.hash) return;
  if (typeof answer === "string") complain(answer);
  else show(answer);
  if (!dialog.open) dialog.showModal();
}

/** @param {boolean} approve */
async function decide(approve) {
  const [id, buttons] = [shown, find("#decide fieldset", HTMLFieldSetElement)];
  const decision = { id, approve, reason: find("#reason", HTMLInputElement).value };
  buttons.disabled = true;
  try {
    /** @type {Approval} */
    const answer = await ask("approvals", { body: decision });
    if (id === shown) show(answer);
  } catch (error) {
    const isUnknown = error instanceof Failure && error.status === 0;
    if (id === shown)
      complain(
        isUnknown
          ? "The gateway did not answer, so this may or may not be decided."
          : sentence(error),
      );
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
  if (location.hash.startsWith(LINK)) history.replaceState(null, "", "#/approvals");
});
