// Goes through the console with the keyboard. tests/observing/console.rs sets the scene.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const { url, admin, reader, markup, files, trace, pictures } = JSON.parse(process.argv[1]);
const executablePath = execSync("command -v chromium").toString().trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
const complaints = [];
page.on("pageerror", (error) => complaints.push(error));
page.on("dialog", () => complaints.push("a script ran"));
page.on(
  "request",
  (it) => /^data:/.test(it.url()) || it.url().startsWith(url) || complaints.push(it.url()),
);

const sees = (where, hasText) => page.locator(where, { hasText }).first().waitFor();
const picture = (name) => page.screenshot({ path: `${pictures}/console-${name}.png` });
async function tabTo(selector) {
  for (let presses = 0; presses < 200; presses += 1) {
    if (await page.evaluate((it) => document.activeElement.matches(it), selector)) return;
    await page.keyboard.press("Tab");
  }
  assert.fail(`the keyboard never reaches ${selector}`);
}
async function enter(selector, text) {
  await tabTo(selector);
  await page.keyboard.press("Control+A");
  await page.keyboard.type(text);
}
async function tryTool(name, text) {
  await tabTo(`#tools [data-tool="${name}"]`);
  await page.keyboard.press("Enter");
  await sees("dialog[open]", name);
  await enter("#arguments", text);
  await tabTo("#try button");
  await page.keyboard.press("Enter");
  await sees("#result", "It succeeded.");
}

assert.equal((await page.goto(url)).status(), 401);
for (const [key, outcome] of [
  [reader, "needs the role approver"],
  [admin, "Live"],
]) {
  await sees("#sign-in", "for admins");
  await enter("#token", `${key}\n`);
  await sees("#status", outcome);
}
for (const row of [
  /^grep.*served1/,
  /^lsp.*pinned, no backend/,
  /^waiting.*standby/,
  /^compact.*rejected/,
]) {
  await sees("#tools tr", row);
}
assert.equal(await page.locator("#nodes tbody tr").count(), 2);
assert.equal(
  await page.locator("#calls a").getAttribute("href"),
  `http://127.0.0.1:1/trace/${trace}`,
);

await tryTool("read_image", '{"path": "a.png"}');
await page.waitForFunction(() => document.querySelector("#result img").naturalWidth === 48);
await picture("try");
await page.keyboard.press("Escape");
await sees("#calls tr", "read_image");
assert.match(await page.locator("#calls .bar").first().getAttribute("title"), /hop [0-9.]*[1-9]/);
assert.ok(await page.evaluate(() => document.activeElement.matches('[data-tool="read_image"]')));

await tryTool("hostile", "{}");
for (const where of ["#description", "#result", "#providers", "#timeline", "#calls", "#tools"])
  await sees(where, markup);
assert.equal(await page.locator("#injected").count(), 0);
await page.keyboard.press("Escape");
await picture("light");
await page.emulateMedia({ colorScheme: "dark" });
await picture("dark");

await enter("#view-as", "reader");
await page.waitForFunction(() => document.querySelectorAll("#tools tbody tr").length === 2);
await enter("#name", "grep\n");
await sees("#findings", "It is restricted");
await page.keyboard.press("Escape");
await enter("#name", "read_file");

process.kill(files, "SIGKILL");
await sees("#tools", "No tool is listed");
await sees("#timeline", /"files".*left: its connection closed/);
assert.deepEqual(complaints, []);
await browser.close();
console.log("done");
