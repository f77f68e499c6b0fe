// A form made from a JSON Schema. It gives JSON as text, so that a long number stays as typed.

import { make, sentence, set } from "./page.js";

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

/** @type {(name: string, schema: Schema, isRequired: boolean) => {label: HTMLElement, read: () => string[],
 *   write: (value: unknown) => void}} */
function field(name, schema, isRequired) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  const isText = !choices && schema.type === "string";
  const isNumber = schema.type === "integer" || schema.type === "number";
  const options = choices?.map(
    (it) => new Option(typeof it === "string" ? it : JSON.stringify(it), JSON.stringify(it)),
  );
  /** @type {Input} */
  const input = options
    ? make(
        "select",
        "",
        new Option(schema.default == null ? "" : `(${JSON.stringify(schema.default)})`, ""),
        ...options,
      )
    : isNumber
      ? make("input", "")
      : set(make("textarea", ""), { rows: 1 });
  set(input, { "data-field": name, spellcheck: "false", autocapitalize: "off" });
  if (!options && schema.default != null)
    set(input, {
      placeholder:
        typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default),
    });
  const kind = choices
    ? ""
    : isText || isNumber
      ? String(schema.type)
      : `${schema.type ?? "any value"}, as JSON`;
  const about = [kind, isRequired && "required"].filter(Boolean).join(", ");
  const heading = make("span", "", make("span", "code", name), make("span", "quiet", ` ${about}`));
  function read() {
    if (!input.value && !(isRequired && isText)) return [];
    if (isNumber && !/^\s*-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?\s*$/i.test(input.value))
      throw new Error(`the value of ${name} is not a number`);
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
    write(value) {
      input.value = value === undefined ? "" : isText ? String(value) : JSON.stringify(value);
    },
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
  const problem = set(make("span", "bad"), { role: "status" });
  /** Throws unless the fields can say just what the JSON says. */
  function toFields() {
    const given = JSON.parse(raw.value);
    for (const [at, it] of fields.entries()) it.write(given[properties[at][0]]);
    const text = (/** @type {object} */ it) => JSON.stringify(Object.entries(it).sort());
    if (/\d{16}/.test(raw.value) || text(JSON.parse(fromFields())) !== text(given))
      throw new Error();
  }
  let untouched = "";
  // Fields would leave something out, or round a long number among the choices.
  const isCombined =
    !properties.length && ["$ref", "allOf", "anyOf", "oneOf"].some((it) => it in root);
  const isRounded = properties.some(([, it]) =>
    plain(it, root).enum?.some(
      (one) => typeof one === "number" && Math.abs(one) > Number.MAX_SAFE_INTEGER,
    ),
  );
  if (isCombined || isRounded || properties.length > MAX_FIELDS)
    [asJson.checked, asJson.disabled, byField.hidden, whole.hidden, raw.value] = [
      true,
      true,
      true,
      false,
      "{}",
    ];
  asJson.addEventListener("change", () => {
    problem.textContent = "";
    try {
      if (asJson.checked) raw.value = untouched = fromFields();
      else if (raw.value !== untouched) toFields();
    } catch (error) {
      asJson.checked = !asJson.checked;
      problem.textContent = asJson.checked ? "The fields cannot hold this JSON." : sentence(error);
    }
    [byField.hidden, whole.hidden] = [asJson.checked, !asJson.checked];
  });
  return {
    elements: [
      byField,
      whole,
      make("p", "fields", make("label", "check", asJson, " Write it as JSON"), problem),
    ],
    read: () => (asJson.checked ? checked(raw.value, "what you wrote") : fromFields()),
  };
}
