// Signs a person in with a key or through the gateway's OIDC issuer, and keeps their token fresh.

import { ask, find, request } from "./page.js";

const RENEW_AHEAD_MS = 30_000;
// The issuer knows only the console's address, whichever page begins.
const redirect = () => new URL(".", location.href).href;

/**
 * @template [T=string]
 * @param {string} path
 * @param {object} message
 * @returns {Promise<T>}
 */
export const send = (path, message) => ask(path, { body: message });

/** @param {object} message */
async function getTokens(message) {
  /** @type {Record<string, string>} */
  const tokens = await send("login/finish", message);
  const lifetime = Number(tokens.expires_in) * 1000;
  sessionStorage.setItem("token", tokens.access_token);
  if (tokens.refresh_token) sessionStorage.setItem("refresh", tokens.refresh_token);
  const renewAt = Date.now() + lifetime - Math.min(RENEW_AHEAD_MS, lifetime / 2);
  sessionStorage.setItem("renew-at", String(renewAt));
}

/** Shows the form in place of the page. */
export async function offerSignIn() {
  [find("main", HTMLElement).hidden, find("#sign-in", HTMLElement).hidden] = [true, false];
  find("#sign-out", HTMLElement).hidden = !sessionStorage.getItem("token");
  const about = await request("login", {}).then(
    (it) => it.json(),
    () => ({}),
  );
  find("#single", HTMLElement).hidden = !about.is_offered;
  find(about.is_offered ? "#single" : "#token", HTMLElement).focus();
}

/**
 * @param {() => void} onKey
 * @param {(error: Error) => void} onFailure
 */
export function wireSignIn(onKey, onFailure) {
  const form = find("#sign-in form", HTMLFormElement);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.clear();
    sessionStorage.setItem("token", find("#token", HTMLInputElement).value.trim());
    form.reset();
    onKey();
  });
  find("#single", HTMLElement).addEventListener("click", () => beginLogin().catch(onFailure));
  find("#sign-out", HTMLElement).addEventListener("click", () => {
    sessionStorage.clear();
    location.reload();
  });
}

async function beginLogin() {
  /** @type {Record<string, string>} */
  const { url, state, verifier } = await send("login/begin", { redirect_uri: redirect() });
  const { pathname, hash } = location;
  sessionStorage.setItem("login", JSON.stringify({ state, verifier, pathname, hash }));
  location.assign(url);
}

/** Does nothing unless the issuer has just sent the browser here. */
export async function finishLogin() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const begun = JSON.parse(sessionStorage.getItem("login") ?? "{}");
  const { state, verifier, pathname, hash = "" } = begun;
  sessionStorage.removeItem("login");
  history.replaceState(null, "", location.pathname + hash);
  if (answer.get("state") !== state) throw new Error("this tab did not begin that sign-in");
  const code = answer.get("code");
  if (!code) throw new Error(answer.get("error_description") ?? answer.get("error") ?? "no code");
  sessionStorage.clear();
  await getTokens({ redirect_uri: redirect(), code, verifier });
  if (pathname !== location.pathname) location.replace(pathname + hash);
}

/** If it fails, the old token serves until it expires, and the page then asks to sign in. */
export async function renewIfDue() {
  const token = sessionStorage.getItem("refresh");
  if (!token || Date.now() < Number(sessionStorage.getItem("renew-at"))) return;
  sessionStorage.setItem("renew-at", String(Date.now() + RENEW_AHEAD_MS / 3));
  await getTokens({ refresh_token: token }).catch(() => {});
}
