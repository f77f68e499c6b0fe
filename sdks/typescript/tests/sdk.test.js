// What becomes of a handler. The suite in tests/sdks covers what needs a gateway.

import assert from "node:assert/strict";
import { test } from "node:test";
import { type } from "arktype";
import { z } from "zod";
import { Media, Provider, ToolError, ToolResult } from "../dist/index.js";
import { resolve } from "../dist/options.js";
import { Outbox } from "../dist/outbox.js";
import { resultFromWire, resultToWire } from "../dist/results.js";
import { Template } from "../dist/templates.js";
import { Tool } from "../dist/tools.js";

const run = async (options, handler, input = "") =>
  resultFromWire(resultToWire(await new Tool("t", options, handler).run(input)));

test("each library's schema is offered and applied", async () => {
  for (const input of [z.object({ a: z.number() }), type({ a: "number" })]) {
    const schema = JSON.parse(new Tool("t", { input }, () => {}).offer.tool.inputSchemaJson);
    assert.deepEqual(schema, {
      type: "object",
      properties: { a: { type: "number" } },
      required: ["a"],
    });
    assert.equal((await run({ input }, (it) => it.a, '{"a": 1}')).structured, 1);
    await assert.rejects(
      run({ input }, () => {}, '{"a": "1"}'),
      { code: "INVALID_ARGS", message: /a: / },
    );
  }
});

test("each kind of value has its result", async () => {
  const picture = new Media(Uint8Array.of(1), "image/png");
  const failure = Object.assign(new ToolError("MCP_TOOL_ERROR", "a"), { isOfOtherCall: true });
  const whole = { content: [{ type: "x" }], meta: { a: 1 } };
  for (const [value, expected] of [
    [undefined, {}],
    ["a", { content: ["a"] }],
    [picture, { content: [picture] }],
    [false, { content: ["false"], structured: false }],
    [new ToolResult(whole), whole],
    [{ content: [] }, { content: ['{"content":[]}'], structured: { content: [] } }],
    [{ content: [{ type: "text", text: "a" }] }, { content: ["a"] }],
    [
      { content: [{ type: "text", text: "a" }], isError: true },
      { content: ["a"], error: failure },
    ],
  ]) {
    assert.deepEqual(await run({}, () => value), new ToolResult(expected));
  }
  await assert.rejects(
    run({ output: z.number() }, () => "1"),
    { code: "INVALID_RESULT" },
  );
  await assert.rejects(
    run({}, () => 1n),
    { code: "INVALID_RESULT" },
  );
  await assert.rejects(
    run({}, () => ({ a: new Map() })),
    /has no Map/,
  );
});

test("mistakes are named when the tool is defined", () => {
  const provider = new Provider("p").tool("t", {}, () => {});
  for (const [name, options, words] of [
    ["t", {}, /already/],
    ["a b", {}, /letters/],
    ["u", { inputSchema: z.object({}) }, /no option "inputSchema"/],
    ["u", { input: { a: z.number() } }, /wrap them/],
    ["u", { input: { "~standard": {} } }, /cannot give a JSON Schema/],
    ["u", { input: z.string() }, /input schema of u: it must be an object's/],
    ["u", { output: z.date() }, /output schema of u: Date/],
  ]) {
    assert.throws(() => provider.tool(name, options, () => {}), words);
  }
  assert.throws(() => new ToolError("No such city"), /a code, and then a message/);
  assert.throws(() => new Media("aGk=", "image/png"), /takes bytes/);
});

test("a URI gives its variables", () => {
  for (const [template, uri, expected] of [
    ["a://{x}/y", "a://1%202/y", { x: "1 2" }],
    ["a://{x}/y", "a://1/2/y", undefined],
    ["a.b://{+x}", "a.b://1/2", { x: "1/2" }],
    ["a://{x}{?p,q}", "a://1?q=2&r=3", { x: "1", q: "2" }],
  ]) {
    assert.deepEqual(new Template(template).match(uri), expected);
  }
});

test("the usual spellings name one gateway", () => {
  const urls = (gateway) => resolve({ gateway }).targets.map((it) => it.url);
  assert.deepEqual(urls(["g:1, http://g:1/mcp/", "https://[::1]"]), [
    "http://g:1",
    "http://g:1",
    "https://[::1]",
  ]);
  for (const [url, words] of [
    ["7400", /no host/],
    ["g:99999", /malformed/],
    ["a:secret@g", /^(?!.*secret).*user name/],
  ]) {
    assert.throws(() => urls(url), words);
  }
});

function sent(...runs) {
  const outbox = new Outbox();
  for (const [kind, count] of runs) {
    for (let at = 0; at < count; at++) outbox.put(kind, Buffer.from(kind[0]));
  }
  let order = "";
  for (let next = outbox.take(); next; next = outbox.take()) order += next;
  return order;
}

test("small results pass a large one without starving it, and it passes no log", () => {
  assert.equal(sent(["large", 2], ["message", 130]), `${`${"m".repeat(64)}l`.repeat(2)}mm`);
  assert.equal(sent(["report", 100], ["large", 1], ["message", 1]), `${"r".repeat(100)}lm`);
  assert.equal(sent(["large", 2048], ["report", 20_000]).replaceAll("l", "").length, 16_321);
});
