// Signs a person in through the gateway's OIDC issuer, and keeps their token fresh.

import { request } from "./page.js";

const RENEW_AHEAD_MS = 30_000;
const redirect = () => location.origin + location.pathname;

/** @type {(path: string, message: object) => Promise<Record<string, string>>} */
async function send(path, message) {
  const response = await request(path, {}, JSON.stringify(message));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {object} message */
async function getTokens(message) {
  const tokens = await send("login/finish", message);
  const lifetime = Number(tokens.expires_in) * 1000;
  sessionStorage.setItem("token", tokens.access_token);
  if (tokens.refresh_token) sessionStorage.setItem("refresh", tokens.refresh_token);
  const renewAt = Date.now() + lifetime - Math.min(RENEW_AHEAD_MS, lifetime / 2);
  sessionStorage.setItem("renew-at", String(renewAt));
}

/** @returns {Promise<boolean>} */
export async function isOffered() {
  return (await (await request("login", {})).json()).is_offered;
}

export async function beginLogin() {
  const { url, state, verifier } = await send("login/begin", { redirect_uri: redirect() });
  sessionStorage.setItem("login", JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

/** Does nothing unless the issuer has just sent the browser here. */
export async function finishLogin() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { state, verifier, hash = "" } = JSON.parse(sessionStorage.getItem("login") ?? "{}");
  sessionStorage.removeItem("login");
  history.replaceState(null, "", location.pathname + hash);
  if (answer.get("state") !== state) throw new Error("this tab did not begin that sign-in");
  const code = answer.get("code");
  if (!code) throw new Error(answer.get("error_description") ?? answer.get("error") ?? "no code");
  sessionStorage.clear();
  await getTokens({ redirect_uri: redirect(), code, verifier });
}

/** If it fails, the old token serves until it expires, and the page then asks to sign in. */
export async function renewIfDue() {
  const token = sessionStorage.getItem("refresh");
  if (!token || Date.now() < Number(sessionStorage.getItem("renew-at"))) return;
  sessionStorage.setItem("renew-at", String(Date.now() + RENEW_AHEAD_MS / 3));
  await getTokens({ refresh_token: token }).catch(() => {});
}
