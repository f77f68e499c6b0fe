// The TypeScript SDK's client against the suite's provider. tests/sdks/clients.rs sets the scene.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, GatewayError } from "toolgate";

async function use() {
  const client = new Client({ chat: "c" });
  const [add] = await client.listTools();
  assert.deepEqual([add.hints.readOnly, add.inputSchema.required], [true, ["a", "b"]]);
  assert.deepEqual((await client.findTools("two numbers"))[0], add);
  assert.equal((await client.call("add", { a: 1, b: 2 }, { expectDigest: add.digest })).text, "3");
  assert.equal((await client.call("large", { bytes: 6 << 20 })).text.length, 6 << 20);
  for (const [tool, ...expected] of [
    ["add", "UNKNOWN_TOOL", false],
    ["fail", "SUITE_FAILED", true],
  ]) {
    const { error } = await new Client({ deny: ["add"] }).call(tool);
    assert.deepEqual([error.code, error.mayHaveRun], expected);
  }
  await assert.rejects(new Client({ allow: ["a b"] }).call("add"), { status: "INVALID_ARGUMENT" });
  const traceparent = `00-${"a".repeat(32)}-${"b".repeat(16)}-00`;
  assert.match(
    (await client.call("facts", {}, { meta: { k: 1 }, traceparent })).text,
    /"c","00-a{32}.*{"k":1}/,
  );

  const heard = [];
  await client.call(
    "report",
    {},
    { onProgress: (it) => heard.push(it.done), onLog: (it) => heard.unshift(it.data) },
  );
  assert.deepEqual([heard[0], heard.at(-1)], ["loud", 1000]);
  const asked = (onQuestion) => client.call("ask", {}, { onQuestion });
  assert.equal(
    (await asked(() => ({ action: "accept", content: { name: "ada" } }))).text,
    "Hello, ada",
  );
  assert.equal((await asked(() => Promise.reject(new Error("no")))).error.code, "QUESTION_FAILED");
  assert.equal(
    (await client.call("echo", { text: "", wait_ms: 2000 }, { timeoutMs: 200 })).error.code,
    "TOOL_TIMEOUT",
  );

  const lists = [client.listPrompts(), client.listResources(), client.listResourceTemplates()];
  assert.deepEqual(
    (await Promise.all(lists)).map((it) => it.length),
    [1, 1, 1],
  );
  assert.match(await client.instructions(), /For the suite/);
  assert.equal((await client.getPrompt("greet", { name: "ada" }))[0].content.text, "Greet ada.");
  assert.equal((await client.readResource("suite://motto"))[0].text, "Be exact.");
  assert.deepEqual(await client.complete("greet", "name", "a"), ["ada"]);
  for await (const change of client.watchContext(["suite://motto"])) {
    if (change.kind === "resources") await client.call("touch");
    if (change.uri === "suite://motto") break;
  }
  for await (const revision of client.watchTools()) return assert.ok(revision);
}

async function outlive(path) {
  const [client, leaving] = [new Client(), new AbortController()];
  const cancelled = client.call("hold", { path }, { signal: leaving.signal });
  while (statSync(path).size === 0) await sleep(10);
  leaving.abort();
  await assert.rejects(cancelled, { name: "AbortError" });
  await once(process.stdin, "data");
  const { error } = await client.call("hold", { path });
  assert.deepEqual([error.code, error.mayHaveRun], ["OUTCOME_UNKNOWN", true]);
  await assert.rejects(client.call("hold", { path }), GatewayError);
  console.log("did not run");
  await once(process.stdin, "data");
  assert.equal((await client.call("add", { a: 1, b: 2 })).text, "3");
  process.stdin.destroy();
}

async function repeat(path) {
  const client = new Client();
  console.log("calling", (await client.listTools()).length);
  const calls = async () => {
    while (!existsSync(`${path}.go`)) {
      assert.equal((await client.call("echo", { text: "a", wait_ms: 3 })).orThrow().text, "a");
    }
  };
  await Promise.all([calls(), calls(), calls(), calls()]);
}

await { use, outlive, repeat }[process.argv[2]](process.argv[3]);
