// A real OpenID provider, in which anyone can log in as one of three people.

import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const GROUPS = { ada: ["support", "cafeteria"], grace: ["leads"], olga: ["ops"] };
const FORM = '<form method="post"><input name="login"><button>Log in</button></form>';

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const client = {
  client_id: "toolgate",
  // Such a client's loopback redirects may have any port (RFC 8252).
  application_type: "native",
  token_endpoint_auth_method: "none",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: ["http://127.0.0.1/callback", "http://127.0.0.1/"],
};
const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: [
    client,
    {
      ...client,
      client_id: "exchanger",
      client_secret: "hunter2 of the client",
      token_endpoint_auth_method: "client_secret_basic",
      grant_types: ["authorization_code", "refresh_token", "client_credentials", EXCHANGE],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: () => ({ scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
  ttl: { AccessToken: Number(process.argv[1]) },
  issueRefreshToken: () => true,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, { accountId }) => ({
    groups: GROUPS[accountId],
    email: `${accountId}@example.com`,
  }),
});
provider.on("grant.success", ({ oidc }) => console.log("granted", oidc.params.grant_type));

async function exchange(context) {
  const { client, params } = context.oidc;
  const { sub } = JSON.parse(Buffer.from(params.subject_token.split(".")[1], "base64url"));
  const target = { scope: "", accessTokenFormat: "jwt" };
  const resourceServer = new provider.ResourceServer(params.resource, target);
  const token = new provider.AccessToken({ accountId: sub, client, resourceServer });
  context.body = {
    access_token: await token.save(),
    issued_token_type: params.subject_token_type,
    token_type: "Bearer",
    expires_in: token.expiration,
  };
}
provider.registerGrantType(EXCHANGE, exchange, ["subject_token", "subject_token_type", "resource"]);

async function logIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") return response.setHeader("content-type", "text/html").end(FORM);
  const accountId = new URLSearchParams(await text(request)).get("login");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope("openid");
  grant.addResourceScope(params.resource, "tools");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
server.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? logIn : serve)(request, response),
);
console.log("issuer at", issuer);
