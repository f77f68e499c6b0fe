// The official client, given only a URL and a client id. It logs in, and prints the tools' names.

import assert from "node:assert/strict";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const redirectUrl = "http://127.0.0.1/callback";
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl] },
  clientInformation: () => ({ client_id: "toolgate" }),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => Object.assign(kept, { tokens }),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => Object.assign(kept, { verifier }),
  redirectToAuthorization: (url) => Object.assign(kept, { url }),
};

async function codeFrom(url) {
  const cookies = [];
  while (!url.href.startsWith(redirectUrl)) {
    const form = url.pathname.startsWith("/interaction/") && { method: "POST", body: "login=olga" };
    const headers = { cookie: cookies.join("; ") };
    const response = await fetch(url, { ...form, headers, redirect: "manual" });
    cookies.push(...response.headers.getSetCookie().map((it) => it.split(";")[0]));
    url = new URL(response.headers.get("location"), url);
  }
  return url.searchParams.get("code");
}

const open = () => new StreamableHTTPClientTransport(new URL(process.argv[1]), { authProvider });
const [client, first] = [new Client({ name: "test", version: "1" }), open()];
await assert.rejects(client.connect(first), UnauthorizedError);
await first.finishAuth(await codeFrom(kept.url));
await client.connect(open());
console.log((await client.listTools()).tools.map((it) => it.name).join(" "));
await client.close();
