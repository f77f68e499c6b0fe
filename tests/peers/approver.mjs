// Logs a person in at the issuer, in a browser. tests/govern/people.rs sets the scene.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const { url, person, isConsole, pictures } = JSON.parse(process.argv[1]);
const executablePath = execSync("command -v chromium").toString().trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 1100, height: 700 } });
const complaints = [];
page.on("pageerror", (error) => complaints.push(error));
const sees = (where, hasText) => page.locator(where, { hasText }).first().waitFor();

await page.goto(url);
if (isConsole) await page.click("#single");
await page.fill("[name=login]", person);
await page.keyboard.press("Enter");

if (isConsole) {
  // The link still leads to its request.
  await sees("#facts", "ada@example.com (oidc:ada)");
  await sees("#exact", String.raw`"note": "<b id=injected>\u202egpj.exe"`);
  assert.equal(await page.locator("#injected").count(), 0);
  assert.ok(!page.url().includes("code="));
  await page.screenshot({ path: `${pictures}/console-approval.png` });
  await page.dblclick("#approve");
  await sees("#outcome", "Approved by oidc:grace");
  await page.keyboard.press("Escape");

  await sees("#sign-out", "grace@example.com");
  assert.ok(await page.locator("nav a", { hasText: "Tools" }).isHidden());
  await page.waitForFunction(() => document.querySelectorAll("#approvals a").length === 1);
  await page.click("#approvals a");
  await sees("#exact", '"amount": 2');
  await page.fill("#reason", "Too much.");
  await page.click("#deny");
  await sees("#outcome", "Denied by oidc:grace");
  await page.keyboard.press("Escape");
  await sees("#approvals", "No call waits");

  const first = await page.evaluate(() => sessionStorage.token);
  await page.waitForFunction((it) => sessionStorage.token !== it, first);
  await page.click("#sign-out");
  await sees("#status", "Signed out");
} else {
  await sees("body", "go back to the terminal");
}
assert.deepEqual(complaints, []);
await browser.close();
console.log("done");
