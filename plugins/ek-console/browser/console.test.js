// The page in headless Chromium, against a real engine. Screenshots go to target/console.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { SHOP, inRepository, launchBrowser, startShop } from "./shop.js";

/** @import { Page } from "playwright-core" */

const PATIENCE = 120_000;
const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";
const QUICK_SHOP = SHOP.replace('delay = "2ms"', 'delay = "0s"').replace("per_second = 2000", "per_second = 200");

const browser = await launchBrowser();
after(() => browser.close());

/**
 * A test on a shop of its own. It fails if the page has an error, opens a dialog or asks any other server.
 * @param {string} name
 * @param {string} settings
 * @param {(page: Page, shop: Awaited<ReturnType<typeof startShop>>) => Promise<void>} body
 */
function scenario(name, settings, body) {
  test(name, async (t) => {
    const shop = await startShop(settings);
    t.after(() => shop.stop("SIGKILL"));
    const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
    t.after(() => page.close());
    page.setDefaultTimeout(PATIENCE);
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    page.on("request", (request) => request.url().startsWith(shop.link) || faults.push(request.url()));
    await page.goto(shop.link);
    await body(page, shop);
    assert.deepEqual(faults, []);
  });
}

/** @type {(page: Page, name: string) => Promise<unknown>} */
const shoot = (page, name) => page.screenshot({ path: inRepository(`target/console/${name}.png`), fullPage: true });

/** @type {(page: Page, selector: string, text?: string | RegExp) => Promise<void>} */
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor({ state: "attached" });

/** @type {(page: Page, name: string) => Promise<void>} */
const openTab = (page, name) => page.locator("nav").getByRole("link", { name }).click();

/** @type {(page: Page) => Promise<string[]>} */
const rowNames = (page) => page.locator("tbody td:first-child").allTextContents();

/** @type {(key: string, input: string, params?: string) => string} */
const stage = (key, input, params = "") =>
  `\n[[instances]]\nkey = "${key}"\nconnect = "stage"\ninputs = ["${input}"]\nparams = { ${params} }\n`;

scenario("a slow plugin stands out, until a reload makes it quick", SHOP, async (page, shop) => {
  await sees(page, ".summary", /journal is the bottleneck: \d+% busy, and orders is waiting for it/);
  await sees(page, '.bottleneck[data-node="journal"] .fill.high');
  await sees(page, '.wait[data-link="orders to journal"]', /\d\/s.*waits \d+%/);
  await sees(page, '.wait[data-link="feed to orders"]');
  await sees(page, '[data-link="journal to archive"] text', /\d\/s/);
  await shoot(page, "graph");

  await page.locator('[data-node="journal"] a').click();
  for (const caption of [/Rate\d.*\/s/, /Depth[1-9]/, /Time in the mailbox\d/, /Time in the handler[\d.]+ m?s/]) {
    await sees(page, "figcaption", caption);
  }
  await sees(page, ".facts", /Version0\.\d/);
  assert.equal(await page.locator("canvas").count(), 4);
  assert.deepEqual(await rowNames(page), ["order", "journal → archive", "orders → journal"]);
  for (let polls = 0; polls < 3; polls++) await page.waitForResponse(/view.json/);
  await shoot(page, "plugin");

  await openTab(page, "Graph");
  shop.rewrite("[plugins.nobody]");
  await page.getByRole("button", { name: "Reload the file" }).click();
  await sees(page, "[role=status] .bad", "nobody");
  shop.rewrite(QUICK_SHOP.replace('key = "mailer"', 'key = "audit"').replace('["journal"]', '["journal", "audit"]'));
  await page.getByRole("button", { name: "Reload the file" }).click();
  await sees(page, "[role=status]", /added audit; removed mailer; replaced .*journal/);
  await sees(page, '[data-link="orders to audit"].flowing');
  await sees(page, ".summary", "Nothing is backed up.");
  assert.equal(await page.locator('[data-node="mailer"]').count(), 0);

  assert.equal(await shop.stop("SIGTERM"), 0);
  await sees(page, "[role=alert]", "The engine has gone.");
  await shoot(page, "gone");
});

scenario("a panic is shown as text, and its plugin can be revived", QUICK_SHOP + stage("flaky", "orders", `panic = "${MARKUP}"`), async (page) => {
  await sees(page, ".summary", "flaky is quarantined.");
  await sees(page, '.trouble[data-node="flaky"]', "Quarantined");
  await shoot(page, "quarantine");
  await page.locator(".summary").getByRole("link", { name: "flaky" }).click();
  await sees(page, ".failure", `\`order\` panicked: ${MARKUP}`);
  await page.getByRole("button", { name: "Revive" }).click();
  await sees(page, ".facts", "Restarts1");

  await openTab(page, "Log");
  await sees(page, ".log li", MARKUP);
  await sees(page, ".log li", "open http");
  assert.equal(await page.locator("main img, main script").count(), 0);
  await shoot(page, "log");
  await page.getByLabel("Show").selectOption("Errors");
  await page.getByText("open http").waitFor({ state: "detached" });
  await page.getByLabel("Filter the log").fill("PANICKED");
  await sees(page, ".log li", MARKUP);
  await page.getByLabel("Filter the log").fill("no such words");
  await sees(page, ".empty", "no such lines");
});

scenario("the keyboard is enough, and there are no buttons unless they are switched on", SHOP.replace("buttons = true", ""), async (page) => {
  await sees(page, ".bottleneck");
  assert.equal(await page.getByRole("button").count(), 0);
  /** @param {string} selector */
  async function tabTo(selector) {
    for (let presses = 0; await page.locator(`${selector}:focus`).count() === 0; presses++) {
      assert.ok(presses < 50, `Tab never reaches ${selector}`);
      await page.keyboard.press("Tab");
    }
  }
  await tabTo('[data-node="risk"] a');
  // The focus outlasts a redrawing.
  for (let polls = 0; polls < 2; polls++) await page.waitForResponse(/view.json/);
  await page.keyboard.press("Enter");
  await sees(page, "h2", "risk");

  await tabTo('nav a[href="#/plugins"]');
  await page.keyboard.press("Enter");
  await sees(page, "tbody");
  const names = ["accounts", "archive", "console", "ek-log", "feed", "journal", "mailer", "orders", "risk"];
  assert.deepEqual(await rowNames(page), names);
  await tabTo("th:first-child button");
  await page.keyboard.press("Enter");
  await sees(page, "th[aria-sort=descending]", "Plugin");
  assert.deepEqual(await rowNames(page), names.toReversed());
  await tabTo("th:nth-child(5) button");
  await page.keyboard.press("Enter");
  await sees(page, "th[aria-sort=descending]", "Busy");
  await sees(page, "tbody tr:first-child", "journal");
  await shoot(page, "table");
  await page.keyboard.type("/STAGE");
  assert.deepEqual((await rowNames(page)).sort(), ["archive", "journal", "mailer"]);
});

scenario("it is dark on request, and fits a narrow window", SHOP, async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await sees(page, ".bottleneck");
  await shoot(page, "dark");
  await page.setViewportSize({ width: 375, height: 700 });
  const pages = [["plugins", "table", "table"], ["plugins/journal", "canvas", "plugin"], ["log", ".log", "log"], ["", ".bottleneck", "graph"]];
  for (const [hash, selector, name] of pages) {
    await page.evaluate((hash) => (location.hash = `#/${hash}`), hash);
    await sees(page, selector);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, name);
    await shoot(page, `narrow-${name}`);
  }
  const box = await page.locator('[data-node="journal"]').boundingBox();
  assert.ok(box && box.x >= 0 && box.x + box.width <= 375, "the bottleneck is in sight");
});

const chains = Array.from({ length: 500 }, (_, at) =>
  stage(`stage${at}`, at % 5 ? `stage${at - 1}` : "archive", at === 252 ? 'delay = "50ms"' : ""));

scenario("500 plugins stay readable", QUICK_SHOP.replace("per_second = 200", "per_second = 100") + chains.join("") + "[plugins.stage252]\nmailbox = 8", async (page) => {
  await sees(page, ".summary", /stage252 is the bottleneck: \d+% busy, and stage251 is waiting for it/);
  await sees(page, '.wait[data-link="stage251 to stage252"]');
  assert.ok(await page.locator(".node").count() <= 25);
  await sees(page, ".node", /\d+ × Stage/);
  await shoot(page, "many");
  await page.getByLabel("Search plugins").fill("stage417");
  await sees(page, '[data-link="stage416 to stage417"]');
  await page.locator(".node", { hasText: "× Stage" }).locator("a").click();
  await sees(page, ".note", "503 of 509 plugins");
});

scenario("a million keys are one box", "[plugins.feed]\nper_second = 1_000_000\ncustomers = 1_052_631", async (page) => {
  await sees(page, '[data-node="accounts"]', "1M live keys");
  assert.equal(await page.locator(".node").count(), 4);
  await page.locator('[data-node="accounts"] a').click();
  await sees(page, ".facts", "Live keys1,000,000");
});
