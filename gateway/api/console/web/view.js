// What pages are made of.

import { count } from "./format.js";
import { find, make, set } from "./page.js";

/**
 * One page. `load` is called again and again, and `draw` makes its answer into the live part.
 * `controls` stand above that part and `after` below it, and neither is drawn again.
 * @template T
 * @typedef {object} View
 * @property {string} title
 * @property {Node[]} [controls]
 * @property {Node[]} [after]
 * @property {number} [everyMs]
 * @property {() => Promise<T & {missing?: string[], gone?: {address: string, time: number}[]}>} load
 * @property {(data: T) => Node[]} draw
 * @property {() => void} [clear] The live part has been emptied.
 * @property {(button: HTMLButtonElement) => Promise<void>} [act] For a button of the live part.
 */

/** @typedef {Node | string} Child */

/** The address has the page and all that it shows, as in `#/calls?failed=true`. */
export function route() {
  const [, page = "overview", query] = /^#\/(\w+)(?:\?(.*))?$/.exec(location.hash) ?? [];
  return {
    page: location.hash.startsWith("#approval-") ? "approvals" : page,
    query: new URLSearchParams(query),
  };
}

/** @param {string} name */
export const parameter = (name) => route().query.get(name) ?? "";

/** @type {(page: string, query?: Record<string, string>) => string} */
export function address(page, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${page}${given.size ? `?${given}` : ""}`;
}

/** @type {(text: string, page: string, query?: Record<string, string>, className?: string) => HTMLElement} */
export const link = (text, page, query, className = "") =>
  set(make("a", className, text), { href: address(page, query) });

/** @type {(name: string, workspace: string, more?: Record<string, string>) => HTMLElement} */
export const toolLink = (name, workspace, more) =>
  link(name, "tool", { ...more, name, workspace: workspace === "*" ? "" : workspace }, "code");

/** @type {(text: string, data: Record<string, string>, label?: string) => HTMLElement} */
export function button(text, data, label) {
  const it = set(make("button", "", text), {
    type: "button",
    ...(label && { "aria-label": label }),
  });
  Object.assign(it.dataset, data);
  return it;
}

/** @type {(text: string, tone: string) => HTMLElement} */
export const badge = (text, tone) => make("span", `badge ${tone}`, text);

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  set(make("section", "", make("h2", "", title), ...children), {
    "data-key": title,
    "aria-label": title,
  });

/** @type {(text: string, tone?: string) => HTMLElement} */
export const note = (text, tone = "quiet") => make("p", `note ${tone}`, text);

/** Those without a value are left out. @param {[name: string, value: Child | false | undefined][]} all */
export const facts = (all) =>
  make(
    "dl",
    "facts",
    ...all.flatMap(([name, value]) =>
      value ? [make("dt", "quiet", name), make("dd", "", value)] : [],
    ),
  );

/**
 * A column's class follows its name, as in "Calls:number". On a phone each row is a list.
 * @param {string} id
 * @param {string[]} columns
 * @param {[key: string, cells: (Child | Child[])[]][]} rows
 * @param {string} ifNone
 */
export function table(id, columns, rows, ifNone) {
  if (rows.length === 0) return set(note(ifNone), { id });
  const parts = columns.map((it) => it.split(":"));
  const head = parts.map(([name, kind = ""]) => set(make("th", kind, name), { scope: "col" }));
  const body = rows.map(([key, cells]) => {
    const made = parts.map(([name, kind = ""], at) => {
      const children = [cells[at]].flat().filter((it) => it !== "");
      return set(make("td", kind, ...(children.length ? [make("div", "", ...children)] : [])), {
        "data-label": name,
      });
    });
    return set(make("tr", "", ...made), { "data-key": key });
  });
  return set(
    make("table", "rows", make("thead", "", make("tr", "", ...head)), make("tbody", "", ...body)),
    { id },
  );
}

/** @type {(shown: number, matched: number) => HTMLElement[]} */
export const rest = (shown, matched) =>
  matched > shown
    ? [note(`These are ${count(shown)} of ${count(matched)}. A filter finds the others.`)]
    : [];

/** @type {(matched: number, size: number) => HTMLElement} */
export function pager(matched, size) {
  const { page, query } = route();
  const skip = Number(query.get("skip"));
  /** @type {(text: string, at: number) => HTMLElement} */
  const to = (text, at) =>
    link(text, page, { ...Object.fromEntries(query), skip: at > 0 ? String(at) : "" });
  const range =
    matched > skip
      ? `${count(skip + 1)} to ${count(Math.min(matched, skip + size))} of ${count(matched)}`
      : "";
  return make(
    "p",
    "note fields quiet",
    range,
    ...(skip ? [to("Previous", skip - size)] : []),
    ...(skip + size < matched ? [to("Next", skip + size)] : []),
  );
}

/**
 * A control that shows, and sets, one parameter of the address.
 * @param {string} label
 * @param {string} name
 * @param {string | string[][]} hintOrChoices A placeholder, or each choice's value and text.
 */
export function control(label, name, hintOrChoices) {
  const input =
    typeof hintOrChoices === "string"
      ? set(make("input", ""), {
          type: "search",
          placeholder: hintOrChoices,
          spellcheck: "false",
          autocapitalize: "off",
        })
      : make("select", "", ...hintOrChoices.map(([value, text]) => new Option(text, value)));
  [input.name, input.value] = [name, parameter(name)];
  if (input instanceof HTMLSelectElement && input.selectedIndex < 0)
    input.add(new Option(parameter(name), parameter(name), false, true));
  input.addEventListener("input", () => {
    const { page, query } = route();
    history.replaceState(
      null,
      "",
      address(page, { ...Object.fromEntries(query), skip: "", exact: "", [name]: input.value }),
    );
    dispatchEvent(new Event("filter"));
  });
  return make("label", "", make("span", "", label), input);
}

/** @type {(...controls: Node[]) => HTMLElement} */
export const filters = (...controls) => make("div", "filters", ...controls);

/** The choice of a key to look through. */
export function viewAs() {
  const element = control("View as", "key", [["", "yourself"]]);
  const select = /** @type {HTMLSelectElement} */ (element.lastChild);
  /** @param {string[]} keys */
  function offer(keys) {
    const known = new Set([...select.options].map((it) => it.value));
    for (const it of keys) if (!known.has(it)) select.add(new Option(it));
    element.hidden = select.length === 1;
  }
  offer([]);
  return { element, offer };
}

/** @type {(question: string, consequence: string, verb: string) => Promise<boolean>} */
export function confirmed(question, consequence, verb) {
  const dialog = find("#confirm", HTMLDialogElement);
  for (const [id, text] of Object.entries({ question, consequence, agree: verb }))
    find(`#${id}`, HTMLElement).replaceChildren(make("span", "", text));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }),
  );
}

const REPEAT_MS = 700;

/**
 * Does a form's work once, however its button is pressed. The work may be over before the second
 * half of a double click.
 * @param {HTMLFormElement} form
 * @param {() => Promise<void>} work
 */
export function submitOnce(form, work) {
  const submit = /** @type {HTMLButtonElement} */ (form.querySelector("[type=submit]"));
  submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  form.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLTextAreaElement;
    if (event.repeat && event.key === "Enter" && !isTyping) event.preventDefault();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // Not `disabled`, which would take the focus away.
    if (submit.ariaDisabled === "true") return;
    submit.ariaDisabled = "true";
    await Promise.allSettled([work(), new Promise((resolve) => setTimeout(resolve, REPEAT_MS))]);
    submit.ariaDisabled = "false";
  });
}
