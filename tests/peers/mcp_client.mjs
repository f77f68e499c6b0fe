// The official TypeScript client against a gateway. Its arguments are a URL, or a command.

import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const transport = args.length
  ? new StdioClientTransport({ command, args })
  : new StreamableHTTPClientTransport(new URL(command));
const client = new Client({ name: "test", version: "1" });
const changed = new Promise((resolve) =>
  client.setNotificationHandler(ToolListChangedNotificationSchema, resolve),
);
await client.connect(transport);
console.log("speaking", transport.protocolVersion);
await client.ping();

const names = async () => (await client.listTools()).tools.map((tool) => tool.name);
assert.ok((await names()).includes("odd"));

// Having listed, the client checks each result against its tool's output schema.
const found = await client.callTool({ name: "grep", arguments: { pattern: "needle" } });
assert.equal(found.content[0].text, "notes.txt:2:a needle");
assert.equal(found.structuredContent.matches[0].line, 2);
for (const [name, code] of [
  ["nothing", "UNKNOWN_TOOL"],
  ["grep", "INVALID_ARGS"],
]) {
  const refused = await client.callTool({ name });
  assert.ok(refused.isError && refused.content[0].text.startsWith(`${code}: `));
  assert.equal(refused._meta["toolgate/error"].code, code);
}
assert.deepEqual((await client.callTool({ name: "odd" })).content, [
  { type: "image", data: "cG5n", mimeType: "image/png" },
  { type: "text", text: "[1]" },
]);

const reports = [];
const onprogress = (report) => reports.push(report) === 2 && console.log("saw progress");
const worked = await client.callTool({ name: "work" }, undefined, { onprogress });
assert.equal(worked.content[0].text, "worked");
assert.deepEqual(reports, [
  { progress: 1, total: 10, message: "one" },
  { progress: 2, total: 10, message: "two" },
]);

const abort = new AbortController();
const cancelling = { signal: abort.signal, onprogress: () => abort.abort() };
await assert.rejects(client.callTool({ name: "work" }, undefined, cancelling));

console.log("listening");
await changed;
assert.ok((await names()).includes("newcomer"));
await transport.terminateSession?.();
await client.close();
