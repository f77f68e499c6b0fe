// Prompts and resources: their list, and the page of one.

import { ask, make } from "./page.js";
import { tabs } from "./tools.js";
import { trial } from "./trial.js";
import {
  card,
  control,
  facts,
  filters,
  link,
  note,
  pager,
  parameter,
  route,
  table,
  viewAs,
} from "./view.js";

/**
 * @typedef {{name: string, description?: string, uri?: string, uriTemplate?: string, mimeType?: string,
 *   arguments?: {name: string, description?: string, required?: boolean}[]}} Item
 * @typedef {{items: {kind: string, item: Item}[], matched: number, page: number, workspace: string, keys: string[]}} List
 */

/** @param {Item} item */
const keyOf = (item) => item.uri ?? item.uriTemplate ?? item.name;

/** @returns {import("./view.js").View<List>} */
export function extras() {
  const keys = viewAs();
  return {
    title: "Tools",
    controls: [
      tabs("extras"),
      filters(
        control("Search", "q", "any words"),
        control("Workspace", "workspace", "the key's own"),
        keys.element,
      ),
    ],
    load: () => ask("console/extras", { query: route().query }),
    draw({ items, matched, page, workspace, keys: names }) {
      keys.offer(names);
      const to = (/** @type {string} */ name) =>
        link(name, "extra", { name, workspace, key: parameter("key") }, "code");
      return [
        card(
          `In the workspace ${workspace}`,
          table(
            "extras",
            ["Name or URI", "Kind", "Description:wide"],
            items.map(({ kind, item }) => [
              `${kind} ${keyOf(item)}`,
              [to(keyOf(item)), kind, item.description?.slice(0, 300) ?? ""],
            ]),
            "No prompt or resource matches.",
          ),
          pager(matched, page),
        ),
      ];
    },
  };
}

/** @type {(kind: string, item: Item, workspace: string) => import("./trial.js").Target} */
function targetOf(kind, item, workspace) {
  if (kind === "prompt") {
    const all = item.arguments ?? [];
    const properties = Object.fromEntries(
      all.map(({ name, description }) => [name, { type: "string", description }]),
    );
    const schema = JSON.stringify({
      properties,
      required: all.filter((it) => it.required).map((it) => it.name),
    });
    return {
      schema,
      workspace,
      verb: "Get",
      request: (json) => [
        "prompts/get",
        `{"name":${JSON.stringify(item.name)},"arguments":${json}}`,
      ],
    };
  }
  const uri = { type: "string", description: `One that fits ${item.uriTemplate}` };
  const schema = JSON.stringify(item.uri ? {} : { properties: { uri }, required: ["uri"] });
  return {
    schema,
    workspace,
    verb: "Read",
    request: (json) => ["resources/read", item.uri ? JSON.stringify({ uri: item.uri }) : json],
  };
}

/** @returns {import("./view.js").View<List>} */
export function extra() {
  const name = parameter("name");
  const form = trial(`extra ${name}`);
  return {
    title: name || "Resource",
    after: [form.element],
    clear: form.withdraw,
    load: () => ask("console/extras", { query: route().query }),
    draw({ items, workspace }) {
      if (items.length === 0) {
        form.withdraw();
        return [
          card(
            "Definition",
            note(`The workspace ${workspace} has nothing of that name now.`, "bad"),
          ),
        ];
      }
      const [{ kind, item }] = items;
      form.offer(targetOf(kind, item, workspace));
      const description = item.description && make("span", "text", item.description);
      return [
        card(
          "Definition",
          facts([
            ["Kind", kind],
            ["Name", item.name],
            ["Media type", item.mimeType],
            ["Description", description],
          ]),
        ),
      ];
    },
  };
}
