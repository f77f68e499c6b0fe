// The page on which a person keeps their own secrets and logins. A link to a login leads here as
// `#/ID`, and one to a secret as `#NAME`.

import { offerSignIn, renewIfDue, send, wireSignIn } from "./login.js";
import { find, make, request, showRows } from "./page.js";

/**
 * @typedef {object} Secret
 * @property {string} name
 * @property {boolean} is_login
 * @property {string} state
 * @property {string} issuer
 * @property {string[]} scopes
 * @property {string | null} updated
 */

/** @type {Record<string, [words: string, tone: string]>} */
const STATES = {
  ready: ["Ready", "good"],
  missing: ["Missing, and one of your tools needs it", "warn"],
  expired: ["Expired", "bad"],
  lacks_scope: ["Some tools need more scope", "warn"],
  unreadable: ["It can no longer be decrypted", "bad"],
};

const [name, value] = [find("#name", HTMLInputElement), find("#value", HTMLInputElement)];

/** @type {(text: string, tone: string) => void} */
function say(textContent, className) {
  Object.assign(find("#status", HTMLElement), { textContent, className });
}

/** @param {() => Promise<unknown>} work */
async function attempt(work) {
  say("", "");
  try {
    await renewIfDue();
    await work();
  } catch (error) {
    const isOurs = error instanceof Error && error.name === "Error";
    say(isOurs ? `That failed: ${error.message}` : "The gateway does not answer.", "bad");
  }
}

/** @type {(label: string, of: string, work: () => Promise<unknown>) => HTMLElement} */
function button(label, of, work) {
  const it = Object.assign(make("button", "", label), { ariaLabel: `${label} ${of}` });
  it.addEventListener("click", async () => {
    it.disabled = true;
    await attempt(work);
    it.disabled = false;
  });
  return it;
}

/** @param {string} wanted */
async function askForValue(wanted) {
  name.value = wanted;
  value.focus();
}

/** @type {(secret: Secret) => [string, HTMLElement[]]} */
function row({ name, is_login, state, issuer, scopes, updated }) {
  const [words, tone] = STATES[state] ?? [state, ""];
  const facts = [
    is_login ? "Login" : "Secret",
    issuer && `at ${issuer}`,
    scopes.length > 0 && `for ${scopes.join(", ")}`,
    updated && `since ${new Date(updated).toLocaleDateString(undefined, { dateStyle: "medium" })}`,
  ];
  const logIn = async () => location.assign(await send("connections/link", { name }));
  const remove = async () => {
    await send("connections/remove", { name, is_login });
    await show();
    say(`${name} is removed.`, "good");
  };
  const actions = [
    is_login ? button("Log in", name, logIn) : button("Set", name, () => askForValue(name)),
    ...(state === "missing" ? [] : [button("Remove", name, remove)]),
  ];
  const about = make("p", "quiet", facts.filter(Boolean).join(" "));
  return [
    JSON.stringify([name, is_login, issuer]),
    [
      make("td", "prose", make("strong", "", name), about),
      make("td", `prose ${tone}`, words),
      make("td", "", make("div", "fields", ...actions)),
    ],
  ];
}

/** @returns {Promise<boolean>} Whether somebody is signed in. */
async function show() {
  const response = await request("connections/list", {});
  const hasToken = Boolean(sessionStorage.getItem("token"));
  find("#sign-out", HTMLElement).hidden = !hasToken;
  if ([401, 403].includes(response.status)) {
    if (hasToken) say(await response.text(), "bad");
    await offerSignIn();
    return false;
  }
  if (!response.ok) throw new Error(await response.text());
  /** @type {{you: string, secrets: Secret[]}} */
  const { you, secrets } = await response.json();
  [find("main", HTMLElement).hidden, find("#sign-in", HTMLElement).hidden] = [false, true];
  find("#you", HTMLElement).textContent = hasToken ? you : "";
  showRows("#secrets", secrets.map(row), "You have none, and none of your tools needs one.");
  return true;
}

async function start() {
  if (!(await show())) return;
  const wanted = location.hash.slice(1);
  if (wanted.startsWith("/")) {
    location.replace(await send("connections/open", { id: wanted.slice(1) }));
  } else if (wanted) await askForValue(wanted);
}

wireSignIn(
  () => attempt(start),
  (error) => say(`The sign-in failed: ${error.message}`, "bad"),
);
const form = find("#set", HTMLFormElement);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const secret = { name: name.value.trim(), value: value.value };
  attempt(async () => {
    await send("connections/set", secret);
    form.reset();
    await show();
    say(`${secret.name} is saved.`, "good");
  });
});
addEventListener("hashchange", () => attempt(start));
await attempt(start);
