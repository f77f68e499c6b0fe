// What every part of the console shares. All text goes in through text nodes, and so stays text.

/**
 * @template {HTMLElement} T
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.map((it) => (typeof it === "string" ? spelled(it) : it)));
  return element;
}

/** Such a mark would reverse the words that follow it. @param {string} text */
const spelled = (text) =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (it) => `\\u${it.charCodeAt(0).toString(16)}`);

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | number>} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @type {(old: Node, wanted: Node) => void} */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element && wanted instanceof Element)) {
    old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames())
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The page's policy allows a style only through its object.
    if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...wanted.childNodes]);
}

/** @type {(parent: Element, wanted: Node[]) => void} */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  const kindOf = (/** @type {Node} */ it) => `${it.nodeName} ${keyOf(it)}`;
  for (const it of parent.childNodes)
    spare.get(kindOf(it))?.push(it) ?? spare.set(kindOf(it), [it]);
  const kept = wanted.map((it) => spare.get(kindOf(it))?.shift());
  for (const it of [...spare.values()].flat()) it.remove();
  let place = parent.firstChild;
  wanted.forEach((node, at) => {
    const old = kept[at];
    if (old) patch(old, node);
    if (old === place) place = old.nextSibling;
    else parent.insertBefore(old ?? node, place);
  });
}

/**
 * Changes only what differs, so that an update takes away neither focus nor selection. An element
 * keeps its identity by its `data-key`. If the focused one goes, its neighbour takes over.
 * @param {HTMLElement} parent
 * @param {Node[]} children
 */
export function update(parent, children) {
  const focused = document.activeElement;
  const focusable = () => [...parent.querySelectorAll("a, button, summary")];
  const place = focused && parent.contains(focused) ? focusable().indexOf(focused) : -1;
  patchChildren(parent, children);
  if (place < 0 || document.activeElement === focused) return;
  const all = focusable();
  const heir = focused?.isConnected
    ? focused
    : (all[place] ?? all.at(-1) ?? document.querySelector("#title"));
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * @param {string} table
 * @param {[key: string, cells: HTMLElement[]][]} rows
 * @param {string} ifNone
 */
export function showRows(table, rows, ifNone) {
  const made = rows.map(([key, cells]) => set(make("tr", "", ...cells), { "data-key": key }));
  const none = make("tr", "", set(make("td", "quiet", ifNone), { colspan: 9 }));
  update(find(`${table} tbody`, HTMLTableSectionElement), made.length ? made : [none]);
}

/** An answer other than a success, or none. Its message is for the user. */
export class Failure extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message.trim());
    this.status = status;
  }
}

/**
 * With a `body` it is a POST.
 * @template T
 * @param {string} path
 * @param {{query?: URLSearchParams | Record<string, string>, body?: object}} [parts]
 * @returns {Promise<T>}
 */
export async function ask(path, { query, body } = {}) {
  const silence = () => Promise.reject(new Failure(0, "The gateway does not answer."));
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  const response = await request(url, {}, body && JSON.stringify(body)).catch(silence);
  if (response.ok) return response.json().catch(silence);
  // A proxy's own page says nothing that helps.
  if (!response.headers.get("content-type")?.startsWith("text/plain") && response.status >= 500)
    return silence();
  throw new Failure(response.status, await response.text().catch(silence));
}

/** @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

/**
 * @param {string} path
 * @param {Record<string, string>} headers Those that are empty are left out.
 * @param {string} [body]
 */
export function request(path, headers, body) {
  const token = sessionStorage.getItem("token");
  const all = Object.entries({ ...headers, authorization: token ? `Bearer ${token}` : "" });
  // A header is bytes, and the gateway reads them as UTF-8.
  const bytes = (/** @type {string} */ text) =>
    String.fromCharCode(...new TextEncoder().encode(text));
  const sent = Object.fromEntries(
    all.filter(([, value]) => value).map(([name, value]) => [name, bytes(value)]),
  );
  return fetch(
    path,
    body === undefined
      ? { headers: sent, signal: AbortSignal.timeout(10_000) }
      : { method: "POST", headers: sent, body },
  );
}
