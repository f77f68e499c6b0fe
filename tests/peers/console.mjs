// Goes through the console in Chromium. tests/observing/console.rs sets the scene.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { readFileSync } from "node:fs";
import axe from "axe-core";
import { chromium } from "playwright-core";

const { scene, urls, markup, long, secrets, root, ids, traceparent, pictures } = JSON.parse(
  process.argv[1],
);
const [url, middle] = urls;
const executablePath = execSync("command -v chromium").toString().trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
const DESKTOP = { width: 1440, height: 900 };
const page = await browser.newPage({ viewport: DESKTOP, timezoneId: "Europe/Paris" });
page.setDefaultTimeout(50_000);
const complaints = [];
page.on("pageerror", (error) => complaints.push(error));
page.on("dialog", () => complaints.push("a script ran"));
page.on(
  "console",
  (it) => it.type() === "error" && !/Failed to load/.test(it.text()) && complaints.push(it.text()),
);
page.on(
  "request",
  (it) => /^data:/.test(it.url()) || it.url().startsWith(url) || complaints.push(it.url()),
);

const shownMarkup = markup.replace("\u202e", String.raw`\u202e`);
const control = (name) => `#controls [name=${name}]`;
const isFocused = (selector) => page.evaluate((it) => document.activeElement.matches(it), selector);
async function sees(where, hasText) {
  console.log(where, hasText);
  await page.locator(where, { hasText }).filter({ visible: true }).first().waitFor();
}
async function open(address, where, text) {
  await page.evaluate((it) => location.assign(it), `#/${address}`);
  await sees(where, text);
}
async function press(selector, key = "Enter") {
  await page.waitForSelector(selector);
  for (let presses = 0; !(await isFocused(selector)); presses += 1) {
    assert.ok(presses < 300, `the keyboard never reaches ${selector}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press(key);
}
async function signIn(secret) {
  await press("#token", "Control+A");
  await page.keyboard.type(`${secret}\n`);
}
/** At another node than the console's. */
async function call(key, name, args = {}, headers = {}) {
  const all = {
    authorization: `Bearer ${secrets[key]}`,
    "content-type": "application/json",
    accept: "application/json",
    ...headers,
  };
  const body = JSON.stringify({
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params: { name, arguments: args },
  });
  return (await (await fetch(`${middle}/mcp`, { method: "POST", headers: all, body })).json())
    .result;
}
const background = (...request) => call(...request).catch(() => {});

async function check(name) {
  for (const [look, viewport, colorScheme] of [
    ["phone", { width: 375, height: 800 }, "light"],
    ["dark", DESKTOP, "dark"],
    ["light", DESKTOP, "light"],
  ]) {
    console.log(name, look);
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(
      `${axe.source}; axe.run({ rules: { "target-size": { enabled: true } } })`,
    );
    const found = violations.map(
      (it) => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`,
    );
    const faults = await page.evaluate((isPhone) => {
      const all = [...document.querySelectorAll("body *:not(svg *)")].filter((it) =>
        it.checkVisibility(),
      );
      const isCut = (it) =>
        it.getBoundingClientRect().right > innerWidth + 1 ||
        (it.matches("td, th, a") && it.scrollWidth > it.clientWidth + 1 && it.clientWidth);
      const isSmall = (it) =>
        isPhone &&
        it.matches("main a, nav a, button, summary") &&
        it.getBoundingClientRect().height < 36;
      return all
        .filter((it) => isCut(it) || isSmall(it) || it.id === "injected")
        .map((it) => it.outerHTML.slice(0, 200));
    }, look === "phone");
    await page.screenshot({ path: `${pictures}/console-${name}-${look}.png`, fullPage: true });
    complaints.push(...[...found, ...faults.slice(0, 3)].map((it) => `${name}, ${look}: ${it}`));
  }
}

const scenes = {
  async pages() {
    await call("ops", "glob", { pattern: "*" });
    await sees(".figures", "Calls in the last hour1Failed0");
    assert.equal(
      await page.locator("section", { hasText: "Calls a minute" }).locator(".fill").count(),
      1,
    );
    for (const name of [markup, "hostile", "hostile", "deploy"])
      await call("ops", name, {}, { "toolgate-chat": markup.slice(0, -1) });
    const code = "try { await tools.hostile({}) } catch {} return tools.grep({ pattern: 'x' })";
    await call("ops", "run_code", { code }, { "toolgate-mode": "code", traceparent });
    await call("reader", "grep", { pattern: "x" });
    background("ops", "hang");
    background("reader", long, { note: markup });

    for (const text of [
      "deploy is pinned in default",
      `is failing: ${shownMarkup}`,
      "is rejected",
      "calls failed",
      "Your decision is awaited on 1 request",
    ])
      await sees("#problems", text);
    assert.doesNotMatch(await page.textContent("#problems"), /lsp/);
    await sees("#codes", shownMarkup);
    await sees(".figures", "Nodes that answer3");
    await check("overview");

    await open("availability", "#timelines", /waiting.*on standby/);
    for (const row of [
      /^grep in default.*served$/,
      /^deploy.*pinned, no backend$/,
      /^compact.*rejected$/,
    ])
      await sees(".timeline", row);
    await check("availability");

    await open("calls", "#calls", shownMarkup);
    await sees("#running tr", /^hang.*running/);
    await sees("#running tr", /for_repository.*held/);
    await sees("#calls", /\d\d:\d\d:\d\d CES?T/);
    await check("calls");
    await page.locator("#calls a", { hasText: "run_code" }).click();
    await sees("#waterfall", /^run_code.*run in code.*hostile.*hop to.*grep.*run in files/);
    assert.equal(
      await page.getAttribute("#live a[target]", "href"),
      `http://127.0.0.1:1/trace/${traceparent.slice(3, 35)}`,
    );
    await check("call");
    await open("calls?caller=reader", "#calls", "UNKNOWN_TOOL");
    await page.click("#calls a");
    await sees("#findings", "It is restricted");
    await open("calls?tool=hostile", "#calls", "hostile");
    await page.locator("#calls a").last().click();
    await sees(".facts", `chat ${markup.slice(0, -1)}`);
    await check("failed-call");

    await open("tools", "#tools", long);
    for (const row of [
      /^grep.*defaultservedfiles10/,
      /^grep.*acmeservedfiles00/,
      /^lsp.*pinned, no backend/,
    ])
      await sees("#tools tr", row);
    await check("tools");
    await open("tool?name=hostile", "#description", shownMarkup);
    await sees("#offers", shownMarkup);
    await page.selectOption("#try select", { index: 1 });
    await page.click("#try [type=submit]");
    await sees("#result", shownMarkup);
    await check("tool");
    await open("tool?name=deploy", ".diff .removed", "Deploys a build.");
    await sees(".diff .added", "onerror");
    await check("drift");
    await open("extras", "#extras", shownMarkup);
    await check("extras");
    await page.locator("#extras a", { hasText: "review" }).click();
    await page.click("#try [type=submit]");
    await sees("#result", shownMarkup);

    await open("providers", "#providers", shownMarkup);
    await sees("#providers tr", /^files.*default.*edit_file/);
    assert.equal(await page.locator("#nodes tbody tr").count(), 3);
    await check("providers");
    await open("approvals", "#approvals", long);
    await check("approvals");
    await page.click("#approvals a");
    await sees("#exact", "onerror");
    await check("request");
    await open("keys", "#keys tr", /^readercallerin the settingsdefaultread_\*/);
    await check("keys");
  },

  async trying() {
    await open("tools", "#tools", "edit_file");
    await page.selectOption(control("key"), "ada");
    await page.waitForFunction(
      () => !document.querySelector("#tools").textContent.includes("default"),
    );
    await page.locator("#tools a", { hasText: "edit_file" }).click();
    await sees("#verdict", "by the key ada, in the workspace acme");
    const edit = async () => {
      for (const [name, text] of Object.entries({ path: "f", old: "x", new: "xy" }))
        await page.fill(`[data-field=${name}]`, text);
    };
    await edit();
    await page.dblclick("#try [type=submit]", { delay: 100 });
    await sees("#result", "It succeeded in acme");
    await page.waitForSelector("#try [aria-disabled=false]");
    const read = () => ["acme", "default"].map((it) => readFileSync(`${root}/${it}/f`, "utf8"));
    assert.deepEqual(read(), ["xy", "x"]);

    await page.selectOption(control("key"), "");
    await page.fill(control("workspace"), "no such!");
    await sees("#live", "workspace");
    await sees("#after", "It cannot be tried now");
    await page.fill(control("workspace"), "");
    await sees("#try", "Call in default");
    await page.click("#try [type=submit]");
    await sees("#result", "It succeeded in default");
    assert.deepEqual(read(), ["xy", "xy"]);

    await open("tool?name=read_image", "#verdict", "can be called");
    await page.check("#as-json");
    await page.fill("#arguments", '{"path": ');
    await page.click("#try [type=submit]");
    await sees("#result", "What you wrote is not valid JSON.");
    await page.fill("#arguments", '{"path": "a.png"}');
    await page.click("#try [aria-disabled=false]");
    await page.waitForFunction(() => document.querySelector("#result img")?.naturalWidth === 48);

    await page.uncheck("#as-json");
    await open("calls?tool=image", "#calls", "read_image");
    await page.goBack();
    await sees("#result", "It succeeded");
    assert.equal(await page.inputValue("[data-field=path]"), "a.png");

    await open("tools?q=grep&key=reader", "#tools", "No tool matches");
    await page.locator("a", { hasText: "Why is there no tool named grep?" }).click();
    await sees("#findings", "It is restricted");
    await page.reload();
    await sees("#findings", "It is restricted");
  },

  async managing() {
    const [first, second] = [call("ops", "hang"), background("ops", "hang")];
    await press('nav a[href="#/calls"]');
    await page.waitForFunction(() => document.querySelectorAll("#running button").length === 2);
    for (const left of [1, 0]) {
      await press("#running button");
      await sees("#question", "Cancel ops's call of hang?");
      await press("#agree");
      await page.waitForFunction(
        (it) => document.querySelectorAll("#running button").length === it,
        left,
      );
      assert.ok(await isFocused("#live *"), "the focus has gone with its row");
    }
    await second;
    assert.match((await first).content[0].text, /^CANCELLED: An operator/);
    await press(control("failed"), "ArrowDown");
    await sees("#calls", "An operator cancelled");

    await press('nav a[href="#/keys"]');
    await press("#create [name=name]", "Control+A");
    await page.keyboard.type("ci");
    await press("#create [name=allow]", "Control+A");
    await page.keyboard.type("glob\n");
    await sees("#changed", "This is the secret of ci");
    secrets.ci = await page.textContent(".secret");
    assert.ok(!(await call("ci", "glob", { pattern: "*" })).isError);
    assert.ok((await call("ci", "grep", { pattern: "x" })).isError);
    await press("[data-verb=Rotate]");
    await press("#agree");
    await sees("#keys", "The earlier secret works until");
    assert.notEqual(await page.textContent(".secret"), secrets.ci);
    await press("[data-verb=Revoke]");
    await press("#agree");
    await sees("#keys tr", /^ci.*revoked/);
    assert.equal(await call("ci", "glob", { pattern: "*" }), undefined);

    await open("tools", "#tools", "grep");
    await page.locator("#tools a").last().focus();
    for (let presses = 0; presses < 30; presses += 1) {
      await page.keyboard.press("Shift+Tab");
      const gap = () =>
        document.activeElement.getBoundingClientRect().top -
        document.querySelector("header").getBoundingClientRect().bottom;
      assert.ok((await page.evaluate(gap)) >= 0, "the focus is under the header");
    }
    await press("#sign-out");
    await sees("#status", "Signed out");
  },

  async outages() {
    await open("tools", "#tools", "grep");
    await page.click("#pause");
    await page.selectOption(control("key"), "reader");
    await page.waitForFunction(
      () => !document.querySelector("#tools").textContent.includes("grep"),
    );
    await sees("#status", /^Paused at/);
    await page.click("#pause");

    await open("tool?name=grep", "#verdict", "can be called");
    process.kill(ids.files, "SIGKILL");
    await sees("#verdict", "cannot be called");
    assert.ok(await page.locator("#try").isHidden());
    await open(
      "availability?q=grep",
      ".timeline",
      /^grep in default.*"files".*its connection closed.*absent, provider lost$/,
    );
    await open(
      "overview",
      "#problems",
      /"files" of the workspace default is gone.*its connection closed/,
    );

    process.kill(ids.far, "SIGKILL");
    await open("availability?by=provider", ".timeline", /^files in acme.*its node at .* was lost/);
    await check("outage");
    await open("overview", "#problems", /The node at \S+ was lost, and is not back/);
    await sees("#notice", "its calls and figures went with it");

    await open("tool?name=waiting", "#description", "waiting");
    process.kill(ids.near, "SIGKILL");
    await sees("#notice", /^The gateway does not answer\. This is how things stood at/);
    await sees("#status", "Out of date");
    await open("tool?name=compact", "#notice", /^The gateway does not answer\.$/);
    assert.doesNotMatch(await page.innerText("main"), /waiting|TypeError/);
  },

  async many() {
    await open("tools", "#live", /1 to 100 of 10,0\d\d/);
    assert.equal(await page.locator("#tools tbody tr").count(), 100);
    await page.locator("a", { hasText: "Next" }).click();
    await sees("#live", "101 to 200");
    await page.locator(control("q")).pressSequentially("many_19_499");
    await sees("#live", "1 to 1 of 1");
    await open("availability", "#live", /These are 100 of 10,0\d\d/);
    await open("providers?q=github", "#providers", "all 500");
  },
};

assert.equal((await page.goto(url)).status(), 401);
await sees("#sign-in", "for admins");
if (scene === "pages") await check("sign-in");
await signIn(secrets.reader);
await sees("#status", "needs the role approver");
await page.context().setOffline(true);
await signIn(secrets.ops);
await sees("#status", "Out of date");
await page.context().setOffline(false);
await sees("#status", "Live");
await open("overview", "h2", "What is wrong now");
await scenes[scene]();
assert.deepEqual(complaints, []);
await browser.close();
// Without waiting for the calls that were left running.
process.stdout.write("done\n", () => process.exit(0));
