// Makes a real request at `/mcp`, with the user's own credential, and shows what it gives.

import { schemaForm } from "./form.js";
import { clock } from "./format.js";
import { make, request, sentence, set } from "./page.js";
import { card, note, parameter, submitOnce } from "./view.js";

/**
 * @typedef {{type?: string, text?: string, data?: string, blob?: string, mimeType?: string, resource?: Block}} Block
 * @typedef {{isError?: boolean, content?: Block[], contents?: Block[], structuredContent?: unknown,
 *   messages?: {role: string, content: Block}[]}} Result
 * @typedef {object} Target
 * @property {string} schema
 * @property {string} workspace The one that the page describes, and so the one that is called.
 * @property {string} verb
 * @property {string} [caution]
 * @property {string} [mode]
 * @property {(json: string) => [method: string, params: string]} request
 */

const MAX_KEPT = 20;
const MAX_TEXT = 200_000;

/** @type {(block: Block) => HTMLElement} */
function shown(block) {
  const { mimeType = "", data, blob, text } = block.resource ?? block;
  const src = `data:${mimeType};base64,${data ?? blob}`;
  if ((data ?? blob) && /^image\/[\w+.-]+$/.test(mimeType))
    return set(make("img", ""), { src, alt: "The image that it gave" });
  if ((data ?? blob) && /^audio\/[\w+.-]+$/.test(mimeType))
    return set(make("audio", ""), { src, controls: "" });
  const whole = text ?? JSON.stringify(block, null, 2);
  return make(
    "pre",
    "",
    whole.length > MAX_TEXT
      ? `${whole.slice(0, MAX_TEXT)}\n[The rest is too long to show here.]`
      : whole,
  );
}

/** @type {(target: Target, json: string) => Promise<HTMLElement[]>} */
async function send({ request: toRequest, workspace, mode = "" }, json) {
  const [method, params] = toRequest(json);
  const headers = {
    "content-type": "application/json",
    accept: "application/json",
    "mcp-protocol-version": "2025-11-25",
    "toolgate-workspace": workspace,
    "toolgate-chat": parameter("chat"),
    "toolgate-model": parameter("model"),
    "toolgate-mode": mode,
  };
  const unknown = () => Promise.reject(new Error("No answer came, so it may or may not have run."));
  const response = await request(
    "mcp",
    headers,
    `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`,
  ).catch(unknown);
  if (!response.headers.get("content-type")?.includes("json"))
    return response.status >= 500
      ? unknown()
      : Promise.reject(new Error((await response.text()).trim()));
  /** @type {{result?: Result, error?: {message: string}}} */
  const { result, error } = await response.json().catch(unknown);
  if (!result) throw new Error(error?.message ?? "It was refused.");
  const when = `in ${workspace}, at ${clock(Date.now() * 1000)}.`;
  const structured = JSON.stringify(result.structuredContent, null, 2);
  return [
    result.isError
      ? make("p", "bad", `It failed ${when}`)
      : make("p", "good", `It succeeded ${when}`),
    ...(result.content ?? result.contents ?? []).map(shown),
    ...(result.messages ?? []).flatMap((it) => [make("p", "quiet", it.role), shown(it.content)]),
    ...(structured
      ? [make("details", "", make("summary", "", "Structured result"), shown({ text: structured }))]
      : []),
  ];
}

/** A page finds its form as it was left, with any call that is still running. @type {Map<string, ReturnType<typeof newTrial>>} */
const trials = new Map();
// Until a page has been drawn for a new workspace, its button would call in the old one.
addEventListener("filter", () => {
  for (const it of trials.values()) it.disarm();
});

export const forgetTrials = () => trials.clear();

/** @param {string} key */
export function trial(key) {
  const it = trials.get(key) ?? newTrial();
  trials.delete(key);
  trials.set(key, it);
  for (const oldest of [...trials.keys()].slice(0, -MAX_KEPT)) trials.delete(oldest);
  return it;
}

function newTrial() {
  const [fields, caution] = [make("div", "stack"), make("span", "quiet")];
  const submit = set(make("button", "primary"), { type: "submit" });
  const form = set(make("form", "stack note", fields, make("p", "fields", submit, caution)), {
    id: "try",
  });
  const result = set(make("div", "note"), { id: "result", role: "status" });
  const absent = note("It cannot be tried now. What you have typed is kept.");
  const element = card("Try it", absent, form, result);
  element.hidden = true;
  /** @type {Target | undefined} */
  let target;
  let [schema, read] = ["", () => "{}"];

  submitOnce(form, async () => {
    if (!target) return;
    try {
      const json = read();
      result.replaceChildren(make("p", "quiet", "Waiting for the answer…"));
      result.replaceChildren(...(await send(target, json)));
    } catch (error) {
      result.replaceChildren(make("p", "bad text", sentence(error)));
    }
  });
  function withdraw() {
    [target, form.hidden, absent.hidden] = [undefined, true, false];
  }
  function disarm() {
    target = undefined;
  }
  /** @param {Target} next */
  function offer(next) {
    if (schema !== next.schema) {
      if (schema)
        result.replaceChildren(
          make("p", "warn", "Its definition has changed, and so has this form."),
        );
      const made = schemaForm(next.schema);
      [schema, read] = [next.schema, made.read];
      fields.replaceChildren(...made.elements);
    }
    const label = `${next.verb} in ${next.workspace}`;
    if (submit.textContent !== label) submit.textContent = label;
    caution.textContent = `It really runs, with your own credential. ${next.caution ?? ""}`;
    [target, element.hidden, form.hidden, absent.hidden] = [next, false, false, true];
  }
  return { element, offer, withdraw, disarm };
}
