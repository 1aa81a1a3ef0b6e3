// Runs the `shop` example, and a headless Chromium to look at it. Set CHROMIUM if that is not on the PATH.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

/** @param {string} path From the root of the repository. */
export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const SHOP = readFileSync(inRepository("plugins/ek-console/examples/shop.toml"), "utf8");

/** Builds the example, and returns its path. */
function build() {
  // With the whole workspace's features, it shares what the tests have built.
  const args = ["build", "--workspace", "--all-features", "--tests", "--example", "shop", "--message-format=json-render-diagnostics"];
  const output = execFileSync("cargo", args, { cwd: inRepository("."), encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe" });
  const messages = output.trim().split("\n").map((line) => JSON.parse(line));
  return String(messages.find((it) => it.target?.name === "shop" && it.executable && !it.profile.test).executable);
}

const program = build();

export function launchBrowser() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** @param {string} settings The text of its file. */
export async function startShop(settings) {
  const folder = mkdtempSync(join(tmpdir(), "ek-console-"));
  const file = join(folder, "shop.toml");
  writeFileSync(file, settings);
  const child = spawn(program, [file], { stdio: ["ignore", "ignore", "pipe"], env: { ...process.env, RUST_BACKTRACE: "0" } });
  const exited = once(child, "close").finally(() => rmSync(folder, { recursive: true }));
  /** @type {string} */
  const link = await new Promise((resolve, reject) => {
    let last = "";
    createInterface(child.stderr).on("line", (line) => {
      last = line;
      const found = /console: open (http:\S+)/.exec(line);
      if (found) resolve(found[1]);
    });
    exited.then(() => reject(new Error(`the shop ended with: ${last}`)));
  });
  return {
    link,
    /** @param {string} text */
    rewrite: (text) => writeFileSync(file, text),
    /** Returns its exit code. */
    async stop(/** @type {NodeJS.Signals} */ signal) {
      child.kill(signal);
      return (await exited)[0];
    },
  };
}
