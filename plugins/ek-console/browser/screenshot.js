// Makes the picture in the README: `npm ci && npm run screenshot`.

import { SHOP, inRepository, launchBrowser, startShop } from "./shop.js";

const [browser, shop] = await Promise.all([launchBrowser(), startShop(SHOP)]);
try {
  const page = await browser.newPage({ viewport: { width: 1200, height: 400 }, deviceScaleFactor: 1.5 });
  await page.goto(shop.link);
  await page.locator('[data-link="feed to orders"].wait').waitFor();
  // The rates cover three seconds, so this lets the start pass out of them.
  await page.waitForTimeout(5000);
  await page.screenshot({ path: inRepository("docs/console.png"), fullPage: true });
} finally {
  await Promise.all([browser.close(), shop.stop("SIGKILL")]);
}
