// API keys: their list, and making, rotating and revoking one.

import { clock } from "./format.js";
import { ask, Failure, make, sentence, set } from "./page.js";
import {
  badge,
  button,
  card,
  confirmed,
  control,
  filters,
  link,
  note,
  parameter,
  rest,
  submitOnce,
  table,
} from "./view.js";

/**
 * @typedef {{name: string, role: string, state: string, workspaces: string[], allow: string[] | null,
 *   deny: string[], expires: string | null, last_use: string | null, overlap_end: string | null}} Key
 */

const MAX_ROWS = 100;
const OVERLAP = "1h";

/** @type {(it: Key) => [string, (Node | string | (Node | string)[])[]]} */
function row({ name, role, state, workspaces, allow, deny, expires, last_use, overlap_end }) {
  const works = state === "active" || state === "settings";
  const tools = `${allow ? allow.join(", ") || "none" : "all"}${deny.length ? `, except ${deny.join(", ")}` : ""}`;
  const actions = state === "active" ? ["Rotate", "Revoke"] : [];
  return [
    name,
    [
      name,
      role || "caller",
      [
        badge(state === "settings" ? "in the settings" : state, works ? "good" : "quiet"),
        overlap_end ? ` The earlier secret works until ${clock(overlap_end)}.` : "",
      ],
      workspaces.join(", ") || (["admin", "approver"].includes(role) ? "any" : "default"),
      works && role !== "provider" ? link(tools, "tools", { key: name }) : tools,
      expires ? clock(expires) : "never",
      last_use ? clock(last_use) : state === "settings" ? "not recorded" : "never",
      actions.map((verb) => button(verb, { verb, name }, `${verb} ${name}`)),
    ],
  ];
}

/** @returns {import("./view.js").View<{keys: Key[], is_open?: boolean}>} */
export function keys() {
  const said = set(make("div", ""), { role: "status", id: "changed", tabindex: -1 });
  /** @param {{action: string, name: string} & Record<string, unknown>} body */
  async function change(body) {
    try {
      /** @type {string} */
      const secret = await ask("keys", { body });
      const text = secret
        ? `This is the secret of ${body.name}. Copy it now: it is never shown again.`
        : `${body.name} is revoked.`;
      said.replaceChildren(make("p", "good", text), secret && make("pre", "secret", secret));
    } catch (error) {
      const isUnknown = error instanceof Failure && !error.status;
      said.replaceChildren(
        make(
          "p",
          "bad",
          isUnknown ? "No answer came, so it may or may not be done." : sentence(error),
        ),
      );
    }
    said.focus();
  }

  /** @type {(label: string, name: string, placeholder: string) => HTMLElement} */
  const input = (label, name, placeholder) =>
    make(
      "label",
      "",
      make("span", "", label),
      set(make("input", ""), {
        name,
        placeholder,
        autocomplete: "off",
        ...(!placeholder && { required: "" }),
      }),
    );
  const roles = set(
    make("select", "", ...["caller", "approver", "provider", "admin"].map((it) => new Option(it))),
    { name: "role" },
  );
  const form = make(
    "form",
    "filters note",
    input("Name", "name", ""),
    make("label", "", make("span", "", "Role"), roles),
    input("Workspace", "workspace", "the role's default"),
    input("Allowed tools", "allow", "all, or read_*, grep"),
    input("Expires after", "expires", "never, or 90days"),
    set(make("button", "primary", "Create"), { type: "submit" }),
  );
  submitOnce(set(form, { id: "create" }), async () => {
    const given = Object.fromEntries(
      [...new FormData(form)].map(([name, it]) => [name, String(it).trim()]),
    );
    await change({
      ...given,
      action: "create",
      name: given.name,
      allow: given.allow ? given.allow.split(/[\s,]+/).filter(Boolean) : null,
    });
  });
  const creating = card("A new key", form);
  creating.hidden = true;

  return {
    title: "Keys",
    controls: [filters(control("Name", "q", "any part of it")), said],
    after: [creating],
    load: () => ask("keys"),
    async act({ dataset: { verb = "", name = "" } }) {
      const consequence =
        verb === "Rotate"
          ? "It gets a new secret. The present one works for another hour."
          : "It stops working at once, with its tokens and streams. This cannot be undone.";
      if (await confirmed(`${verb} the key ${name}?`, consequence, verb))
        await change({ action: verb.toLowerCase(), name, overlap: OVERLAP });
    },
    draw({ keys, is_open = false }) {
      creating.hidden = is_open;
      if (is_open)
        return [
          card(
            "API keys",
            note(
              "This gateway has no credentials. Make the first key with toolgate token --name ops --role admin.",
            ),
          ),
        ];
      const matching = keys.filter((it) =>
        it.name.toLowerCase().includes(parameter("q").trim().toLowerCase()),
      );
      const rows = matching.slice(0, MAX_ROWS).map(row);
      const columns = [
        "Name",
        "Role",
        "State",
        "Workspaces",
        "Tools",
        "Expires:time",
        "Last used:time",
        "Actions",
      ];
      return [
        card(
          "API keys",
          table("keys", columns, rows, "No key has such a name."),
          ...rest(rows.length, matching.length),
        ),
      ];
    },
  };
}
