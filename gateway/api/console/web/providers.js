// Providers and nodes.

import { clock, count } from "./format.js";
import { ask, make } from "./page.js";
import { badge, card, control, filters, link, rest, route, table, toolLink } from "./view.js";

/**
 * @typedef {{name: string, state: string, reason: string | null, folder: string | null, tools: string[], count: number}} Bundle
 * @typedef {{name: string, instance: string, version: string, workspace: string, node: string, since: string,
 *   running: number, queued: number, draining: boolean, problem: string | null, bundles: Bundle[]}} Provider
 * @typedef {{time: number, who: string, what: string, why: string}} ClusterEvent
 * @typedef {{id: string, address: string, version: string, running: number, providers: number,
 *   etcd_problem: string, is_audit_down: boolean, events: ClusterEvent[]}} NodeStatus
 * @typedef {{address: string, linked: boolean, problem: string}} Link
 * @typedef {{providers: Provider[], matched: number, nodes: NodeStatus[], links: Link[],
 *   of_other_release: string[]}} Fleet
 * @typedef {[string, (Node | string | (Node | string)[])[]]} Row
 */

const [MAX_BUNDLES, MAX_EVENTS] = [20, 50];

/** @type {(bundle: Bundle, provider: Provider) => HTMLElement} */
function bundle({ name, state, reason, folder, tools, count: all }, { name: provider, workspace }) {
  const more =
    all > tools.length
      ? [
          link(`all ${count(all)}`, "tools", {
            provider,
            workspace: workspace === "*" ? "" : workspace,
          }),
        ]
      : [];
  return make(
    "div",
    "bundle",
    make(
      "div",
      "",
      badge(state, state === "active" ? "good" : state === "rejected" ? "bad" : "warn"),
      ` ${name}`,
      make("span", "quiet", folder ? ` on ${folder}` : ""),
    ),
    make("div", "warn", reason ?? ""),
    make("div", "names", ...tools.map((it) => toolLink(it, workspace)), ...more),
  );
}

/** @type {(it: Provider) => Row} */
function providerRow(it) {
  const more = it.bundles.length - MAX_BUNDLES;
  return [
    `${it.node} ${it.instance} ${it.since}`,
    [
      [
        link(it.name || "(no name)", "availability", { by: "provider", q: it.name }),
        make("div", "quiet", `${it.instance.slice(0, 8)} ${it.version}`),
        make("div", "quiet", it.node),
      ],
      it.workspace === "*" ? "every one" : it.workspace,
      clock(it.since),
      count(it.running),
      make("span", it.queued ? "warn" : "", count(it.queued)),
      [
        it.draining ? badge("draining", "warn") : "",
        it.problem ? make("div", "text", badge("failing", "bad"), ` ${it.problem}`) : "",
        ...it.bundles.slice(0, MAX_BUNDLES).map((one) => bundle(one, it)),
        more > 0 ? `and ${more} more bundles` : "",
      ],
    ],
  ];
}

/** @type {(link: Link, node: NodeStatus | undefined, isOther: boolean) => Row} */
function nodeRow({ address, linked, problem }, node, isOther) {
  const troubles = [
    problem,
    node?.etcd_problem && `etcd: ${node.etcd_problem}`,
    node?.is_audit_down && "it cannot write its audit log",
  ].filter(Boolean);
  const state = node
    ? badge("answers", troubles.length ? "warn" : "good")
    : isOther
      ? badge("another release", "warn")
      : badge(linked ? "does not answer" : "not linked", "bad");
  const figures = node ? [count(node.providers), count(node.running)] : ["", ""];
  return [
    address,
    [
      address || "this process",
      make("span", "code", node?.id ?? ""),
      node?.version ?? "",
      ...figures,
      [state, ` ${troubles.join("; ")}`],
    ],
  ];
}

/** @param {Fleet} fleet */
function draw({ providers, matched, nodes, links, of_other_release }) {
  const all = links.length ? links : [{ address: "", linked: true, problem: "" }];
  const events = nodes
    .flatMap(({ address, events }) => events.map((it) => ({ ...it, address })))
    .sort((a, b) => b.time - a.time);
  /** @type {Row[]} */
  const eventRows = events
    .slice(0, MAX_EVENTS)
    .map((it) => [
      `${it.address} ${it.time}`,
      [clock(it.time), it.address, `${it.who} ${it.what}${it.why && `: ${it.why}`}`],
    ]);
  return [
    card(
      "Providers",
      table(
        "providers",
        [
          "Provider",
          "Workspace",
          "Attached:time",
          "Running:number",
          "Queued:number",
          "Bundles and tools:wide",
        ],
        providers.map(providerRow),
        "No such provider is attached. Start one with toolgate provide.",
      ),
      ...rest(providers.length, matched),
    ),
    card(
      "Nodes",
      table(
        "nodes",
        ["Address", "Id", "Version", "Providers:number", "Running:number", "State:wide"],
        all.map((it) =>
          nodeRow(
            it,
            nodes.find(({ address }) => address === it.address),
            of_other_release.includes(it.address),
          ),
        ),
        "",
      ),
    ),
    ...(links.length
      ? [
          card(
            "Links between nodes",
            table(
              "events",
              ["Time:time", "Seen by", "What happened:wide"],
              eventRows,
              "Nothing has happened yet.",
            ),
          ),
        ]
      : []),
  ];
}

/** @returns {import("./view.js").View<Fleet>} */
export const providers = () => ({
  title: "Providers and nodes",
  controls: [filters(control("Provider", "q", "name or instance"))],
  load: () => ask("console/providers", { query: route().query }),
  draw,
});
