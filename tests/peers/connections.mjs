// Opens a link in a browser, as one person. The tests in tests/secrets and tests/cluster set the scene.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const { url, person, key, account, refusal, secret, pictures } = JSON.parse(process.argv[1]);
const executablePath = execSync("command -v chromium").toString().trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 900, height: 520 } });
const complaints = [];
page.on("pageerror", (error) => complaints.push(error));
const sees = (where, hasText) => page.locator(where, { hasText }).first().waitFor();
const enter = async (field, text) => {
  await page.fill(field, text);
  await page.keyboard.press("Enter");
};

await page.goto(url);
if (key) await enter("#token", key);
else {
  await page.click("#single");
  await enter("[name=login]", person);
}

if (refusal) await sees("#status", refusal);
if (secret) {
  await sees("#secrets", "Missing");
  await enter("#value", secret);
  await sees("#status", "is saved");
  await page.getByRole("button", { name: "Log in crm" }).click();
}
if (account) {
  await enter("[name=account]", account);
  await sees("h1", "You are logged in to crm");
  await page.click("a");
  await sees("#secrets", "for read");
}
if (secret) {
  assert.ok(!(await page.content()).includes(secret));
  await page.screenshot({ path: `${pictures}/connections.png` });
  await page.getByRole("button", { name: "Remove crm" }).click();
  await sees("#status", "crm is removed");
}
assert.deepEqual(complaints, []);
console.log(await page.evaluate(() => sessionStorage.token));
await browser.close();
