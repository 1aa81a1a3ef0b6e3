// Recent log lines and dead letters.

import { count, linkTo, matches, timeOfDay } from "./format.js";
import { h } from "./vendor/preact.js";

/** @import { Item, Log, View } from "./types.js" */

const LABELS = { Info: "Info", Warn: "Warning", Error: "Error", DeadLetter: "Dead letter" };

/**
 * What each choice of the filter lets through.
 * @type {Record<string, Item["kind"][]>}
 */
export const KINDS = {
  Everything: ["Info", "Warn", "Error", "DeadLetter"],
  Problems: ["Warn", "Error", "DeadLetter"],
  Errors: ["Error"],
  "Dead letters": ["DeadLetter"],
};

/**
 * The latest come first.
 * @param {Log} log
 */
export const itemsOf = (log) => [...log.lines, ...log.dead_letters].sort((a, b) => b.at - a.at || b.id - a.id);

/**
 * An item names a keyed instance as `plugin[key]`.
 * @param {Item} item
 */
export const pluginOf = (item) => item.plugin.split("[")[0];

/** @param {{ view: View, log: Log, search: string, kinds: string }} props */
export function LogPage({ view, log, search, kinds }) {
  const isWanted = (/** @type {Item} */ it) => KINDS[kinds].includes(it.kind) && matches(search, it.plugin, it.text);
  return list(itemsOf(log).filter(isWanted), view);
}

/**
 * @param {Item[]} items
 * @param {View} view
 */
export function list(items, view) {
  if (items.length === 0) return h("p", { class: "empty" }, "There are no such lines.");
  const names = new Set(view.plugins.map((plugin) => plugin.name));
  const row = (/** @type {Item} */ item) => {
    const name = pluginOf(item);
    return h("li", { key: item.id },
      h("time", null, timeOfDay(item.at)),
      h("span", { class: `level ${item.kind}` }, LABELS[item.kind]),
      h("bdi", null, names.has(name) ? [linkTo(name), item.plugin.slice(name.length)] : item.plugin),
      h("p", null, h("bdi", null, item.text), item.count > 1 && h("span", { class: "badge" }, `${count(item.count)} times`)));
  };
  return h("ol", { class: "card log", "aria-label": "Log lines and dead letters" }, items.map(row));
}
