// The TypeScript SDK's provider for the suite in docs/sdk-suite.md.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Declined, Provider, Question, ToolError } from "toolgate";
import { z } from "zod";

const provider = new Provider("suite", { instructions: "For the suite." });
const of = (fields) => ({ input: z.strictObject(fields) });
const raise = (error) => () => {
  throw error;
};

const terms = of({ a: z.int(), b: z.int() });
provider.tool(
  "add",
  { ...terms, description: "Adds two numbers.", readOnly: true },
  ({ a, b }) => a + b,
);
provider.tool("echo", of({ text: z.string(), wait_ms: z.int() }), (it) =>
  sleep(it.wait_ms, it.text),
);
provider.tool("fail", {}, raise(new ToolError("SUITE_FAILED", "It has failed.")));
provider.tool("crash", {}, raise(new Error("boom")));
provider.tool("decline", {}, raise(new Declined("Not here.")));
provider.tool("large", of({ bytes: z.int() }), ({ bytes }) => "x".repeat(bytes));
provider.tool("report", {}, (_, { log, progress }) => {
  log("debug", "quiet");
  log("warning", "loud");
  for (let done = 1; done <= 1000; done++) progress(done, 1000);
  return "reported";
});
provider.tool("hold", of({ path: z.string() }), async ({ path }, { signal }) => {
  appendFileSync(path, "began\n");
  while (!existsSync(`${path}.go`) && !signal.aborted) await sleep(10);
  if (signal.aborted) appendFileSync(path, "cancelled\n");
  return "released";
});
provider.tool("block", of({ seconds: z.int() }), ({ seconds }) => {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, seconds * 1000);
  return "blocked";
});
provider.tool("ask", {}, async (_, { ask }) => {
  const { content } = await ask(Question.form("Who?", z.object({ name: z.string() })));
  return `Hello, ${content.name}`;
});
provider.tool("facts", {}, (_, { caller, traceparent, tracestate, meta }) => {
  return [caller.subject, caller.workspace, caller.chatId, traceparent, tracestate, meta];
});
provider.tool("secret", { secrets: ["notes"] }, (_, { secret }) =>
  [...secret("notes")].reverse().join(""),
);
provider.tool("touch", {}, () => {
  provider.resourceUpdated("suite://motto");
  return "touched";
});

const complete = (_, typed) => ["ada", "bob"].filter((it) => it.startsWith(typed));
provider.prompt("greet", { ...of({ name: z.string() }), complete }, ({ name }) => `Greet ${name}.`);
provider.resource("suite://motto", { mimeType: "text/plain" }, () => "Be exact.");
provider.resource("suite://notes/{id}", {}, ({ id }) => Buffer.from(id));

await provider.run();
