// Draws the gateway's state.

import { find, make, showRows } from "./page.js";

/**
 * @typedef {{name: string, workspace: string, pinned: boolean, offers: Record<string, number>}} Tool
 * @typedef {{name: string, state: string, reason: string | null, folder: string | null}} Bundle
 * @typedef {{name: string, instance: string, workspace: string, node: string, since: string,
 *   running: number, queued: number, draining: boolean, problem: string | null,
 *   bundles: Bundle[]}} Provider
 * @typedef {{time: string, subject: string, workspace: string, chat: string, tool: string,
 *   provider: string | null, code: string, attempts: number, ms: Record<string, number>,
 *   trace_id: string | null, sampled: boolean}} Call
 * @typedef {{time: string, who: string, what: string, why: string}} Happening
 * @typedef {[calls: number, failures: number, seconds: number]} Totals
 * @typedef {{node: string, etcd_problem: string | null, calls: Call[], timeline: Happening[],
 *   totals: Record<string, Totals>}} Activity
 * @typedef {{node_id: string, address: string, linked: boolean, problem: string}} Peer
 * @typedef {{version: string, node: string, nodes: Peer[], keys: string[], warnings: string[],
 *   trace_url: string | null, tools: Tool[], providers: Provider[], activity: Activity[]}} State
 */

const MAX_ROWS = 300;
const WINDOW_MS = 60_000;
const PARTS = ["held", "gateway", "hop", "queue", "provider"];

/** The totals of the last minute's polls, oldest first. @type {{at: number, nodes: Map<string, Map<string, Totals>>}[]} */
const history = [];

/** @type {(text: string | number, className?: string) => HTMLElement} */
const cell = (text, className = "") => make("td", className, String(text));
/** @type {(time: string) => HTMLElement} */
const clock = (time) =>
  Object.assign(cell(new Date(time).toLocaleTimeString("en-GB"), "quiet"), { title: time });
/** @type {(ms: number) => string} */
const duration = (ms) =>
  ms < 1000 ? `${ms.toFixed(ms < 10 ? 2 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
/** @type {(a: {time: string}, b: {time: string}) => number} */
const latestFirst = (a, b) => b.time.localeCompare(a.time);

/** @param {State} state */
export function remember(state) {
  const nodes = new Map(state.activity.map((it) => [it.node, new Map(Object.entries(it.totals))]));
  history.push({ at: performance.now(), nodes });
  while (performance.now() - history[0].at > WINDOW_MS) history.shift();
}

/**
 * Its calls a minute lately, and its failures and mean time over the nodes' lives.
 * @param {string} tool
 */
function usage(tool) {
  const [first, last] = [history[0], history[history.length - 1]];
  let [recent, calls, failures, seconds] = [0, 0, 0, 0];
  for (const [node, totals] of last.nodes) {
    const now = totals.get(tool) ?? [0, 0, 0];
    const earlier = history
      .find((it) => it.nodes.has(node))
      ?.nodes.get(node)
      ?.get(tool);
    recent += now[0] - (earlier?.[0] ?? 0);
    [calls, failures, seconds] = [calls + now[0], failures + now[1], seconds + now[2]];
  }
  const rate = Math.round((recent * WINDOW_MS) / Math.max(last.at - first.at, 1));
  const figures = calls
    ? [rate, `${((100 * failures) / calls).toFixed(1)}%`, duration((1000 * seconds) / calls)]
    : ["–", "–", "–"];
  return figures.map((figure) => cell(figure, calls ? "number" : "number quiet"));
}

/** @param {Tool} tool */
function stateOf({ pinned, offers }) {
  const troubles = ["standby", "pending", "rejected"].filter((it) => offers[it]);
  if (!offers.active && !pinned) return cell(troubles.join(", "), offers.rejected ? "bad" : "warn");
  const others = troubles.map((it) => `, ${offers[it]} ${it}`).join("");
  if (!offers.active) return cell(`pinned, no backend${others}`, "bad");
  return cell(`served${pinned ? ", pinned" : ""}${others}`, others ? "warn" : "good");
}

/** @type {(name: string, workspace: string) => HTMLElement} */
function toolButton(name, workspace) {
  const button = Object.assign(make("button", "name clipped", name), { title: name });
  Object.assign(button.dataset, { tool: name, workspace });
  return make("td", "", button);
}

/** @param {Call} call */
function bar({ ms }) {
  const names = PARTS.filter((name) => name in ms);
  const parts = names.map((name) => {
    const part = make("span", name);
    part.style.flexGrow = String((1000 * ms[name]) / ms.total);
    return part;
  });
  const title = names.map((name) => `${name} ${duration(ms[name])}`).join(", ");
  return make(
    "td",
    "",
    Object.assign(make("span", "bar", ...parts), { title, role: "img", ariaLabel: title }),
  );
}

/** @type {(call: Call, template: string | null) => HTMLElement} */
function traceLink({ trace_id: id, sampled }, template) {
  if (!id || !sampled) return cell("–", "quiet");
  if (!template) return Object.assign(cell(id.slice(0, 8), "code quiet"), { title: id });
  const link = { href: template.replaceAll("{trace_id}", id), target: "_blank", rel: "noreferrer" };
  return make("td", "", Object.assign(make("a", "code", id.slice(0, 8)), link));
}

/** @param {State} state */
export function draw(state) {
  find("#warnings-section", HTMLElement).hidden = state.warnings.length === 0;
  showRows(
    "#warnings",
    state.warnings.map((it) => [it, [cell(it, "prose warn")]]),
    "",
  );

  const filter = find("#name", HTMLInputElement).value.trim().toLowerCase();
  const tools = state.tools.filter((it) => it.name.toLowerCase().includes(filter));
  /** @type {[string, HTMLElement[]][]} */
  const rows = tools
    .slice(0, MAX_ROWS)
    .map((it) => [
      `${it.name} ${it.workspace}`,
      [
        toolButton(it.name, it.workspace),
        cell(it.workspace),
        stateOf(it),
        cell(it.offers.active ?? 0, "number"),
        ...usage(it.name),
      ],
    ]);
  if (tools.length > MAX_ROWS)
    rows.push(["more", [cell(`${tools.length - MAX_ROWS} more: filter by name`, "quiet")]]);
  showRows("#tools", rows, "No tool is listed under that name. Press Enter to learn why.");

  const calls = state.activity
    .flatMap((it) => it.calls)
    .sort(latestFirst)
    .slice(0, 100);
  showRows(
    "#calls",
    calls.map((it) => [
      `${it.time} ${it.tool}`,
      [
        clock(it.time),
        toolButton(it.tool, it.workspace),
        Object.assign(cell(it.subject), {
          title: `Workspace ${it.workspace}, chat ${it.chat || "none"}, provider ${it.provider ?? "none"}`,
        }),
        cell(
          it.attempts > 1 ? `${it.code} (try ${it.attempts})` : it.code,
          it.code === "OK" ? "good" : "bad",
        ),
        cell(duration(it.ms.total), "number"),
        bar(it),
        traceLink(it, state.trace_url),
      ],
    ]),
    "No call has ended yet.",
  );

  const nodeName = (/** @type {string} */ id) =>
    state.nodes.find((it) => it.node_id === id)?.address ?? id;
  showRows(
    "#providers",
    state.providers.slice(0, MAX_ROWS).map((it) => {
      const bundles = it.bundles.map(({ name, state, reason, folder }) =>
        make(
          "div",
          state === "active" ? "" : "warn",
          `${name}: ${state}${folder ? ` on ${folder}` : ""}${reason ? `. ${reason}` : ""}`,
        ),
      );
      if (it.problem) bundles.push(make("div", "warn", `failing: ${it.problem}`));
      return [
        `${it.node} ${it.instance} ${it.since}`,
        [
          make(
            "td",
            "",
            Object.assign(make("span", "clipped", it.name), { title: it.name }),
            make("span", "code quiet", ` ${it.instance.slice(0, 8)}`),
          ),
          cell(it.workspace),
          cell(nodeName(it.node)),
          clock(it.since),
          cell(it.running, "number"),
          cell(it.queued, it.queued ? "number warn" : "number"),
          make("td", "prose", ...(it.draining ? ["draining"] : bundles)),
        ],
      ];
    }),
    "No provider is attached. Start one with toolgate provide.",
  );

  showRows(
    "#nodes",
    state.nodes.map((it) => {
      const told = state.activity.find(({ node }) => node === it.node_id);
      const problem = [
        it.problem,
        told?.etcd_problem && `etcd: ${told.etcd_problem}`,
        it.linked && !told && "it did not answer, so its calls are missing here",
      ]
        .filter(Boolean)
        .join("; ");
      const link = it.node_id === state.node ? "this node" : it.linked ? "linked" : "not linked";
      return [
        it.address,
        [
          cell(it.node_id || "–", "code"),
          cell(it.address),
          cell(problem ? `${link}: ${problem}` : link, problem ? "prose bad" : "good"),
        ],
      ];
    }),
    `One process, ${state.node}, with no cluster.`,
  );

  const timeline = state.activity.flatMap(({ node, timeline }) =>
    timeline.map((it) => ({ ...it, node })),
  );
  showRows(
    "#timeline",
    timeline
      .sort(latestFirst)
      .slice(0, MAX_ROWS)
      .map((it) => [
        `${it.time} ${it.node} ${it.who}`,
        [
          clock(it.time),
          cell(nodeName(it.node)),
          make(
            "td",
            "prose",
            `${it.who} `,
            make("span", it.why ? "warn" : "good", it.what),
            it.why ? `: ${it.why}` : "",
          ),
        ],
      ]),
    "Nobody has come or gone yet.",
  );
}
