// One name: why it is or is not callable, who offers it, its definition, and a form to try it.

import { partsText } from "./calls.js";
import { count, counted, duration } from "./format.js";
import { ask, make, set } from "./page.js";
import { meanTime } from "./tools.js";
import { trial } from "./trial.js";
import {
  badge,
  card,
  control,
  facts,
  filters,
  link,
  note,
  parameter,
  route,
  table,
  viewAs,
} from "./view.js";

/**
 * @typedef {{description: string, input: string, output: string, digest: string, read_only: boolean}} Definition
 * @typedef {{provider: string, instance: string, node: string, bundle: string, state: string}} Offer
 * @typedef {{workspace: string, why: {callable: boolean, findings: {fact: string, remedy: string}[]},
 *   definition: Definition | null, offers: Offer[], drifts: string[], keys: string[],
 *   totals: import("./tools.js").Totals}} Report
 */

/** @type {Record<string, string>} */
const DIFF_LINES = { "+": "added", "-": "removed", "@": "quiet" };

/** @param {string} text */
const diff = (text) =>
  make(
    "pre",
    "diff",
    ...text
      .trimEnd()
      .split("\n")
      .map((it) => make("div", DIFF_LINES[it[0]] ?? "", it)),
  );

/** @type {(title: string, json: string) => HTMLElement[]} */
const schema = (title, json) =>
  json
    ? [
        make(
          "details",
          "note",
          make("summary", "", title),
          make("pre", "", JSON.stringify(JSON.parse(json), null, 2)),
        ),
      ]
    : [];

/** @type {(name: string, report: Report) => HTMLElement[]} */
function draw(name, { workspace, why, definition, offers, drifts, totals }) {
  const findings = why.findings.map(({ fact, remedy }) =>
    make("li", "", fact, " ", make("span", "quiet", remedy)),
  );
  const whose = parameter("key") ? `the key ${parameter("key")}` : "you";
  const verdict = make(
    "p",
    "note",
    why.callable ? badge("can be called", "good") : badge("cannot be called", "bad"),
    ` by ${whose}, in the workspace ${workspace}`,
  );
  const calls = link(counted(totals.calls, "call"), "calls", { tool: name, workspace, exact: "1" });
  const mean = Object.fromEntries(
    Object.entries(totals.parts).map(([part, sum]) => [part, sum / totals.served]),
  );
  return [
    card(
      "State",
      set(verdict, { id: "verdict" }),
      set(make("ul", "findings", ...findings), { id: "findings" }),
    ),
    ...(drifts.length ? [card("Drift from its pin", ...drifts.map(diff))] : []),
    make(
      "div",
      "columns",
      card(
        "Offered by",
        table(
          "offers",
          ["Provider", "Bundle", "State"],
          offers.map((it) => [
            `${it.node} ${it.instance} ${it.bundle} ${it.state}`,
            [
              [
                link(it.provider, "providers", { q: it.provider }),
                make("span", "quiet", ` ${it.instance.slice(0, 8)}${it.node && ` at ${it.node}`}`),
              ],
              it.bundle,
              badge(it.state, it.state === "active" ? "good" : "warn"),
            ],
          ]),
          "No attached provider offers it here.",
        ),
        make("p", "note", link("Its timeline", "availability", { q: name })),
      ),
      card(
        "In the last hour",
        facts([
          [
            "Calls",
            make(
              "span",
              "",
              calls,
              `, of which ${count(totals.failures)} failed. Those made while it was absent are not counted.`,
            ),
          ],
          [
            "Mean time",
            totals.served > 0 && `${meanTime(totals)}: ${partsText({ ...mean, held: 0 })}`,
          ],
          ["Longest", totals.served > 0 && duration(totals.longest)],
        ]),
      ),
    ),
    ...(definition
      ? [
          card(
            "Definition",
            set(note(definition.description, "text"), { id: "description" }),
            ...schema("Input schema", definition.input),
            ...schema("Output schema", definition.output),
          ),
        ]
      : []),
  ];
}

/** @returns {import("./view.js").View<Report>} */
export function tool() {
  const name = parameter("name");
  const [keys, form] = [viewAs(), trial(`tool ${name}`)];
  return {
    title: name || "Tool",
    controls: [
      filters(
        control("Workspace", "workspace", "the key's own"),
        keys.element,
        control("Chat", "chat", "none"),
        control("Model", "model", "the default"),
      ),
    ],
    after: [form.element],
    clear: form.withdraw,
    load: () => ask("console/tool", { query: route().query }),
    draw(report) {
      const { definition, workspace } = report;
      keys.offer(report.keys);
      if (!definition) form.withdraw();
      else
        form.offer({
          schema: definition.input,
          workspace,
          verb: "Call",
          caution: definition.read_only ? "" : "It may change things.",
          mode: name === "run_code" ? "code" : "",
          // With the digest, only the definition that is shown can run.
          request: (json) => [
            "tools/call",
            `{"name":${JSON.stringify(name)},"_meta":{"toolgate/digest":${JSON.stringify(definition.digest)}},"arguments":${json}}`,
          ],
        });
      return draw(name, report);
    },
  };
}
