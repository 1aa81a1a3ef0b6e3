// Numbers, times and names as the page writes them.

import { h } from "./vendor/preact.js";

/** @import { Plugin } from "./types.js" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en");
const clock = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const short = (value) => compact.format(value);

/** @param {number} perSecond */
export const rate = (perSecond) => `${short(perSecond < 10 ? Math.round(perSecond * 10) / 10 : Math.round(perSecond))}/s`;

/** @param {number} share */
export const percent = (share) => `${count(Math.round(share * 100))}%`;

/** @param {number} secondsSince1970 */
export const timeOfDay = (secondsSince1970) => clock.format(secondsSince1970 * 1000);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 1 || seconds === 0) return `${short(seconds)} s`;
  if (seconds >= 1e-3) return `${short(seconds * 1e3)} ms`;
  return seconds >= 1e-6 ? `${short(seconds * 1e6)} µs` : `${short(seconds * 1e9)} ns`;
}

/** @param {Plugin} plugin */
export function state(plugin) {
  if (plugin.is_stuck) return "Stuck";
  return plugin.state === "Ready" ? "Starting" : plugin.state;
}

/** @param {Plugin} plugin */
export const isTroubled = (plugin) => plugin.is_stuck || plugin.state === "Quarantined";

/** @param {string} name */
export const pageOf = (name) => `#/plugins/${name}`;

/** @param {string} name */
export const linkTo = (name) => h("a", { href: pageOf(name) }, name);

/**
 * Whether any of the texts has the search in it, whatever the letter case.
 * @param {string} search
 * @param {string[]} texts
 */
export function matches(search, ...texts) {
  const wanted = search.trim().toLowerCase();
  return texts.some((text) => text.toLowerCase().includes(wanted));
}
