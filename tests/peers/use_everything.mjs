// Prints what the official TypeScript client gets of server-everything: STEPS PREFIX (URL | COMMAND ARGS).

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const [steps, prefix, command, ...args] = process.argv.slice(2);
const capabilities = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} };
const client = new Client({ name: "test", version: "1" }, { capabilities });
const seen = { asked: [], read: [] };
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => {
  seen.asked.push(params.message, params.requestedSchema ?? params.url);
  return { action: "accept", ...(params.mode !== "url" && { content: { name: "Ada" } }) };
});
client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => {
  seen.asked.push(params);
  return { role: "assistant", model: "m", content: { type: "text", text: "Hi." } };
});
client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [] }));
const updated = new Promise((resolve) =>
  client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, resolve),
);
await client.connect(
  args.length
    ? new StdioClientTransport({ command, args })
    : new StreamableHTTPClientTransport(new URL(command)),
);

seen.instructions = client.getInstructions();
seen.tools = (await client.listTools()).tools;
seen.prompts = (await client.listPrompts()).prompts;
seen.resources = (await client.listResources()).resources;
seen.templates = (await client.listResourceTemplates()).resourceTemplates;
const links = seen.resources.map((it) => it.uri);
for (const [name, values] of Object.entries(JSON.parse(steps).tools)) {
  seen[name] = await client.callTool({ name: prefix + name, arguments: values });
  links.push(...seen[name].content.filter((it) => it.type === "resource_link").map((it) => it.uri));
}
for (const [name, values] of Object.entries(JSON.parse(steps).prompts)) {
  seen[name] = await client.getPrompt({ name: prefix + name, arguments: values });
}
for (const uri of links) {
  seen.read.push(await client.readResource({ uri }));
}
seen.names = await client.complete({
  ref: { type: "ref/prompt", name: `${prefix}completable-prompt` },
  argument: { name: "department", value: "S" },
});

await client.subscribeResource({ uri: links[0] });
await client.callTool({ name: `${prefix}toggle-subscriber-updates`, arguments: {} });
seen.updated = (await updated).params;
await client.unsubscribeResource({ uri: links[0] });
console.log(JSON.stringify(seen));
await client.close();
