// What the TypeScript SDK does beyond the suite. tests/sdks/providers.rs sets the scene.

import { appendFileSync, existsSync } from "node:fs";
import { Client, Media, Provider, Question, ToolError } from "toolgate";

const provider = new Provider("p")
  .prompt("first", {}, () => "")
  .resource("p://first", {}, () => "");
const input = { type: "object" };

provider.tool("change", {}, () => {
  provider.tool("added", {}, () => "new");
  provider.removeTool("change").removePrompt("first").removeResource("p://first");
});
provider.tool("inner", { input }, async ({ raises }) => {
  const result = await new Client().call("absent");
  return raises ? result.orThrow() : result;
});
provider.tool("note", { input }, ({ path }) => {
  appendFileSync(path, "began\n");
  while (!existsSync(`${path}.go`))
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
});

provider.tool("odd", { input }, ({ kind }, { ask }) => {
  if (kind === "broken") throw Object.assign(new ToolError("A", ""), { message: {} });
  ask(Question.roots());
  return [new Media(Uint8Array.of(1), "image/png"), "caption"];
});

await provider.run();
