// The calls that are running, and those that have ended.

import { legend, stretch, track } from "./charts.js";
import { clock, duration } from "./format.js";
import { ask, Failure, make, sentence, set } from "./page.js";
import {
  badge,
  button,
  card,
  confirmed,
  control,
  filters,
  link,
  rest,
  route,
  table,
} from "./view.js";

/**
 * @typedef {{part: string, name: string, start: number, length: number, miss: string}} Step
 * @typedef {{id: string, address: string, time: number, state: string, method: string, tool: string,
 *   subject: string, workspace: string, chat: string, provider: string, instance: string,
 *   code: string, message: string, attempts: number, total: number, parts: Record<string, number>,
 *   trace_id: string, parent: string, token_id: string, steps: Step[], rules: string[],
 *   approval: string, decided_by: string, arguments: string, result: string}} Call
 * @typedef {{calls: Call[], matched: number}} List
 */

const PARTS = ["held", "gateway", "hop", "queue", "provider"];
const MAX_MESSAGE = 160;

const partsLegend = () => legend(PARTS.map((it) => [it, it]));

/** @param {Record<string, number>} parts */
export const partsText = (parts) =>
  PARTS.filter((it) => parts[it])
    .map((it) => `${it} ${duration(parts[it])}`)
    .join(", ");

/** @param {Call} it */
function partsBar({ parts, total }) {
  let start = 0;
  const stretches = PARTS.filter((it) => parts[it]).map((it) => {
    start += parts[it];
    return stretch(it, (start - parts[it]) / total, parts[it] / total, partsText(parts));
  });
  return track(partsText(parts), stretches);
}

/** @param {Call} it */
export function outcome({ code, state }) {
  if (!code) return badge(state, "warn");
  return badge(code, code === "OK" ? "good" : code === "APPROVAL_PENDING" ? "warn" : "bad");
}

/** @param {Call} it */
export const cancelButton = ({ id, tool, subject, time }) =>
  button(
    "Cancel",
    { id, tool, subject, started: clock(time) },
    `Cancel ${subject}'s call of ${tool}`,
  );

/** A page's part in cancelling: where it says what came of it, and what its buttons do. */
export function cancelling() {
  const said = set(make("p", ""), { role: "status", id: "cancelled" });
  /** @param {HTMLButtonElement} pressed */
  async function act({ dataset: { id, tool, subject, started } }) {
    const consequence = `It is the call ${id}, from ${started}. Its caller gets CANCELLED. What the tool has done so far is not undone.`;
    if (!(await confirmed(`Cancel ${subject}'s call of ${tool}?`, consequence, "Cancel the call")))
      return;
    const text = await ask("console/cancel", { body: { id } }).then(
      () => `The call of ${tool} was cancelled.`,
      (error) =>
        error instanceof Failure && !error.status
          ? "No answer came, so it may still be running."
          : sentence(error),
    );
    said.replaceChildren(make("span", "", text));
  }
  return { said, act };
}

/** @param {Call} it */
const name = (it) => [
  link(it.tool || "(no name)", "call", { id: it.id }, "code"),
  make("span", "quiet", ` ${it.method}${it.parent && " (inner)"}`),
];
/** @param {Call} it */
const caller = (it) => [it.subject, make("span", "quiet", ` in ${it.workspace}`)];
/** What is typed is any part of a name, unless it is a glob. A link from another page is exact. @param {URLSearchParams} query */
function asGlobs(query) {
  for (const name of ["tool", "caller", "code"]) {
    const text = query.get(name)?.trim();
    if (text && query.has("exact")) query.set(name, text.replace(/[*?[\]]/g, "[$&]"));
    else if (text) query.set(name, /[*?[]/.test(text) ? text : `*${text}*`);
  }
  return query;
}

/** @param {string} text */
const clipped = (text) => (text.length > MAX_MESSAGE ? `${text.slice(0, MAX_MESSAGE)}…` : text);

/** @returns {import("./view.js").View<{running: List, ended: List}>} */
export function calls() {
  const { said, act } = cancelling();
  const durations = [1e4, 1e5, 1e6, 1e7].map((it) => [String(it), `${duration(it)} or more`]);
  return {
    title: "Calls",
    everyMs: 1000,
    controls: [
      filters(
        control("Tool", "tool", "a part, or a glob"),
        control("Caller", "caller", "a part, or a glob"),
        control("Workspace", "workspace", "any"),
        control("Code", "code", "any"),
        control("Outcome", "failed", [
          ["", "any"],
          ["true", "failed"],
        ]),
        control("Took", "min_micros", [["", "any time"], ...durations]),
      ),
      said,
    ],
    act,
    load: () => ask("console/calls", { query: asGlobs(route().query) }),
    draw: ({ running, ended }) => [
      card(
        "Running now",
        table(
          "running",
          ["Tool", "Caller", "State", "Provider", "Age:number", "Action"],
          running.calls.map((it) => [
            it.id,
            [name(it), caller(it), outcome(it), it.provider, duration(it.total), cancelButton(it)],
          ]),
          route().query.size ? "No such call is running." : "No call is running.",
        ),
        ...rest(running.calls.length, running.matched),
      ),
      card(
        "Recent",
        partsLegend(),
        table(
          "calls",
          ["Tool", "Started:time", "Caller", "Outcome:wide", "Took:number", "Where:bar"],
          ended.calls.map((it) => [
            it.id,
            [
              name(it),
              clock(it.time),
              caller(it),
              [outcome(it), it.attempts > 1 ? ` at try ${it.attempts} ` : " ", clipped(it.message)],
              duration(it.total),
              partsBar(it),
            ],
          ]),
          "The nodes have no such call.",
        ),
        ...rest(ended.calls.length, ended.matched),
      ),
    ],
  };
}
