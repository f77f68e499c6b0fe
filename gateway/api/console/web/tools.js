// The list of tools.

import { count, duration } from "./format.js";
import { ask, make } from "./page.js";
import {
  badge,
  card,
  control,
  filters,
  link,
  pager,
  parameter,
  route,
  table,
  toolLink,
  viewAs,
} from "./view.js";

/**
 * @typedef {{calls: number, failures: number, served: number, longest: number,
 *   parts: Record<string, number>}} Totals
 * @typedef {{name: string, workspace: string, summary: string, pinned: boolean,
 *   offers: Record<string, number>, providers: string[], totals: Totals}} Tool
 */

const MAX_PROVIDERS = 3;

/** Without waits for people. @param {Totals} totals */
export const meanTime = ({ served, parts: { gateway, hop, queue, provider } }) =>
  served ? duration((gateway + hop + queue + provider) / served) : "–";

/** @param {"tools" | "extras"} current */
export function tabs(current) {
  const all = Object.entries({ tools: "Tools", extras: "Prompts and resources" });
  return make(
    "p",
    "tabs",
    ...all.map(([page, text]) =>
      Object.assign(link(text, page), { ariaCurrent: page === current ? "true" : null }),
    ),
  );
}

/** @param {Tool} tool */
function state({ pinned, offers }) {
  const waiting = ["standby", "pending", "rejected"].filter((it) => offers[it]);
  const replicas = offers.active > 1 ? ` ×${offers.active}` : "";
  return [
    offers.active ? badge(`served${replicas}`, "good") : "",
    pinned
      ? badge(offers.active ? "pinned" : "pinned, no backend", offers.active ? "quiet" : "bad")
      : "",
    ...waiting.map((it) => badge(it, it === "rejected" ? "bad" : "warn")),
  ];
}

/** @type {(tool: Tool) => [string, (Node | string | (Node | string)[])[]]} */
function row(it) {
  const more = it.providers.length - MAX_PROVIDERS;
  const providers = it.providers
    .slice(0, MAX_PROVIDERS)
    .map((q) => make("div", "", link(q, "providers", { q })));
  const workspace = it.workspace === "*" ? parameter("workspace") : it.workspace;
  return [
    `${it.name} ${it.workspace}`,
    [
      [toolLink(it.name, workspace, { key: parameter("key") }), make("div", "quiet", it.summary)],
      it.workspace === "*" ? "every one" : it.workspace,
      state(it),
      [...providers, more > 0 ? `and ${more} more` : ""],
      count(it.totals.calls),
      make("span", it.totals.failures ? "bad" : "", count(it.totals.failures)),
      meanTime(it.totals),
    ],
  ];
}

/** @returns {import("./view.js").View<{tools: Tool[], matched: number, page: number, keys: string[]}>} */
export function tools() {
  const keys = viewAs();
  return {
    title: "Tools",
    controls: [
      tabs("tools"),
      filters(
        control("Search", "q", "any words"),
        control("Provider", "provider", "any"),
        control("Workspace", "workspace", "any"),
        keys.element,
      ),
    ],
    load: () => ask("console/tools", { query: route().query }),
    draw(data) {
      keys.offer(data.keys);
      const name = parameter("q").trim();
      const isUnlisted = /^\S+$/.test(name) && !data.tools.some((it) => it.name === name);
      const why = link(`Why is there no tool named ${name}?`, "tool", {
        name,
        key: parameter("key"),
        workspace: parameter("workspace"),
      });
      return [
        card(
          "With the last hour's calls",
          table(
            "tools",
            [
              "Tool:wide",
              "Workspace",
              "State",
              "Provider",
              "Calls:number",
              "Failed:number",
              "Mean time:number",
            ],
            data.tools.map(row),
            "No tool matches.",
          ),
          pager(data.matched, data.page),
          ...(isUnlisted ? [make("p", "note", why)] : []),
        ),
      ];
    },
  };
}
