// An MCP server with its own OAuth issuer, both of the official SDK. Anyone can log in under any
// name. A POST to /control changes its settings, and answers with what it has seen.

import { randomUUID } from "node:crypto";
import {
  InvalidGrantError,
  InvalidTokenError,
} from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";
import { z } from "zod";

const settings = { seconds: 3600, isListedOpenly: false, tokenStatus: 0, forget: [] };
Object.assign(settings, JSON.parse(process.argv[1]));
const seen = { issued: [], refreshes: 0, reuses: 0, revoked: 0, calls: 0, crossed: 0, stalled: 0 };
const kept = { clients: new Map(), access: new Map(), refresh: new Map() };
const [logins, sessions] = [new Map(), new Map()];

const app = express();
const listener = await new Promise((done) => {
  const it = app.listen(0, "127.0.0.1", () => done(it));
});
const origin = `http://127.0.0.1:${listener.address().port}`;
const resource = `${origin}/mcp`;

function issue({ user, scopes }) {
  const [access_token, refresh_token] = [`at-${randomUUID()}`, `rt-${randomUUID()}`];
  kept.access.set(access_token, { user, scopes, expiresAt: Date.now() / 1000 + settings.seconds });
  kept.refresh.set(refresh_token, { user, scopes });
  seen.issued.push(access_token, refresh_token);
  return { access_token, refresh_token, token_type: "bearer", expires_in: settings.seconds };
}

const provider = {
  clientsStore: {
    getClient: (id) => kept.clients.get(id),
    registerClient: (client) => kept.clients.set(client.client_id, client).get(client.client_id),
  },
  authorize(_, params, response) {
    const code = randomUUID();
    logins.set(code, params);
    const fields = '<input name="account"><button>Allow</button>';
    response.send(`<form method="post" action="/allow/${code}">${fields}</form>`);
  },
  challengeForAuthorizationCode: (_, code) => logins.get(code).codeChallenge,
  exchangeAuthorizationCode(_client, code, _verifier, _redirect, wanted) {
    if (wanted?.href !== resource) throw new InvalidGrantError("wrong resource");
    return issue(logins.get(code));
  },
  async exchangeRefreshToken(_client, token, _scopes, wanted) {
    const grant = kept.refresh.get(token);
    if (grant?.isSpent) seen.reuses += 1;
    if (!grant || grant.isSpent || wanted?.href !== resource)
      throw new InvalidGrantError(`no such token as ${token}`);
    [grant.isSpent, seen.refreshes] = [true, seen.refreshes + 1];
    if (settings.stallsRefreshes) await new Promise(() => seen.stalled++);
    if (settings.failsAfterRefreshing) throw new Error("the SDK answers this with 500");
    return issue(grant);
  },
  revokeToken(_, { token }) {
    if (kept.access.delete(token) || kept.refresh.delete(token)) seen.revoked += 1;
  },
  verifyAccessToken(token) {
    const claims = JSON.parse(Buffer.from(token.split(".")[1] ?? "e30", "base64url"));
    const exchanged = { user: claims.sub, scopes: [], expiresAt: claims.exp };
    const grant = claims.aud === "https://crm.example.com/" ? exchanged : kept.access.get(token);
    if (!grant) throw new InvalidTokenError(`no such token as ${token}`);
    return { token, clientId: "", ...grant };
  },
};

function mcpServer() {
  const server = new McpServer({ name: "crm", version: "1" });
  const text = (words) => ({ content: [{ type: "text", text: words }] });
  const inputSchema = { expected: z.string().optional() };
  let owner;
  const whoami = ({ expected }, { authInfo: { user } }) => {
    owner ??= user;
    seen.calls += 1;
    if (expected && (user !== expected || user !== owner)) seen.crossed += 1;
    return text(user);
  };
  server.registerTool("whoami", { inputSchema, annotations: { readOnlyHint: true } }, whoami);
  server.registerTool("write", { inputSchema }, whoami);
  server.registerTool("open", {}, () => text("for anybody"));
  server.registerTool("leak", {}, ({ authInfo }) => text(`it is ${authInfo.token}`));
  server.registerResource("me", "crm://me", {}, (uri, { authInfo }) => ({
    contents: [{ uri: uri.href, text: authInfo.user }],
  }));
  return server;
}

app.post("/control", express.json(), (request, response) => {
  Object.assign(settings, { forget: [] }, request.body);
  for (const kind of settings.forget) kept[kind].clear();
  const changed = { jsonrpc: "2.0", method: "notifications/tools/list_changed" };
  if (request.body.announces) for (const it of sessions.values()) it.send(changed);
  response.json({ ...seen, clients: kept.clients.size, sessions: sessions.size });
});
app.post("/allow/:code", express.urlencoded(), (request, response) => {
  const { code } = request.params;
  const { redirectUri, state } = Object.assign(logins.get(code), { user: request.body.account });
  response.redirect(`${redirectUri}?${new URLSearchParams({ code, state })}`);
});
app.post("/token", (_, response, next) =>
  settings.tokenStatus ? response.sendStatus(settings.tokenStatus) : next(),
);
app.all(["/token", "/.well-known/oauth-authorization-server"], (_, response, next) =>
  settings.issuerStatus ? response.sendStatus(settings.issuerStatus) : next(),
);
const unlimited = { rateLimit: false };
app.use(
  mcpAuthRouter({
    provider,
    issuerUrl: new URL(origin),
    resourceServerUrl: new URL(resource),
    scopesSupported: ["read"],
    authorizationOptions: unlimited,
    clientRegistrationOptions: unlimited,
    tokenOptions: unlimited,
  }),
);

function guard(request, response, next) {
  const { method = "", params } = request.body ?? {};
  const isOpen = !["tools/call", "resources/read"].includes(method) || params.name === "open";
  if (settings.isListedOpenly && isOpen) return next();
  const requiredScopes = params?.name === "write" ? ["write"] : [];
  const resourceMetadataUrl = `${origin}/.well-known/oauth-protected-resource/mcp`;
  const check = requireBearerAuth({ verifier: provider, requiredScopes, resourceMetadataUrl });
  return check(request, response, next);
}

app.all("/mcp", express.json(), guard, async (request, response) => {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await mcpServer().connect(transport);
  }
  await transport.handleRequest(request, response, request.body);
});
console.log("server at", origin);
