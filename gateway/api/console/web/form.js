// A form made from a JSON Schema. It gives JSON as text, so that a long number stays as typed.

import { make, set } from "./page.js";

/**
 * @typedef {{type?: string | string[], description?: string, enum?: unknown[], default?: unknown,
 *   anyOf?: Schema[], $ref?: string, $defs?: Record<string, Schema>, required?: string[],
 *   properties?: Record<string, Schema>}} Schema
 * @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Input
 */

const MAX_FIELDS = 100;

/** What a property is when it is not null. @type {(schema: Schema, root: Schema) => Schema} */
function plain(schema, root) {
  const choices = schema.anyOf?.filter((it) => it.type !== "null");
  const only = choices?.length === 1 ? choices[0] : schema;
  const target = { ...root.$defs?.[only.$ref?.replace("#/$defs/", "") ?? ""], ...only, ...schema };
  const types = [target.type ?? []].flat().filter((it) => it !== "null");
  return { ...target, type: types.length === 1 ? types[0] : undefined };
}

/** @type {(text: string, what: string) => string} */
function checked(text, what) {
  try {
    JSON.parse(text);
    return text.trim();
  } catch {
    throw new Error(`${what} is not valid JSON`);
  }
}

/** @type {(name: string, schema: Schema, isRequired: boolean) => {label: HTMLElement, read: () => string[]}} */
function field(name, schema, isRequired) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  const isText = !choices && schema.type === "string";
  const isNumber = schema.type === "integer" || schema.type === "number";
  const options = choices?.map(
    (it) => new Option(typeof it === "string" ? it : JSON.stringify(it), JSON.stringify(it)),
  );
  /** @type {Input} */
  const input = options
    ? make("select", "", new Option("", ""), ...options)
    : isNumber
      ? make("input", "")
      : set(make("textarea", ""), { rows: 1 });
  set(input, { "data-field": name, spellcheck: "false", autocapitalize: "off" });
  if (!options && schema.default != null)
    set(input, { placeholder: isText ? String(schema.default) : JSON.stringify(schema.default) });
  const kind = choices
    ? ""
    : isText || isNumber
      ? String(schema.type)
      : `${schema.type ?? "any value"}, as JSON`;
  const about = [kind, isRequired && "required"].filter(Boolean).join(", ");
  const heading = make("span", "", make("span", "code", name), make("span", "quiet", ` ${about}`));
  function read() {
    if (!input.value && !(isRequired && isText)) return [];
    return [
      `  ${JSON.stringify(name)}: ${isText ? JSON.stringify(input.value) : checked(input.value, `the value of ${name}`)}`,
    ];
  }
  return {
    label: make(
      "label",
      "field",
      heading,
      input,
      make("span", "quiet text", String(schema.description ?? "")),
    ),
    read,
  };
}

/** `read` throws if something is not JSON. @param {string} json */
export function schemaForm(json) {
  /** @type {Schema} */
  const root = JSON.parse(json);
  const properties = Object.entries(root.properties ?? {});
  const fields = properties
    .slice(0, MAX_FIELDS)
    .map(([name, it]) => field(name, plain(it, root), root.required?.includes(name) ?? false));
  const fromFields = () => `{\n${fields.flatMap((it) => it.read()).join(",\n")}\n}`;

  const raw = set(make("textarea", ""), { id: "arguments", rows: 6, spellcheck: "false" });
  const [byField, whole] = [
    make("div", "stack", ...fields.map((it) => it.label)),
    make("label", "field", "Arguments", raw),
  ];
  const asJson = set(make("input", ""), { type: "checkbox", id: "as-json" });
  whole.hidden = true;
  asJson.addEventListener("change", () => {
    [byField.hidden, whole.hidden] = [asJson.checked, !asJson.checked];
    try {
      if (asJson.checked) raw.value = fromFields();
    } catch {
      raw.value ||= "{}";
    }
  });
  return {
    elements: [byField, whole, make("label", "check", asJson, " Write it as JSON")],
    read: () => (asJson.checked ? checked(raw.value, "what you wrote") : fromFields()),
  };
}
