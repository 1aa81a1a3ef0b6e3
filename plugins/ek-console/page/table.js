// Tables that can be sorted, and the one of all plugins.

import { count, isTroubled, linkTo, matches, percent, rate, state } from "./format.js";
import { Component, h } from "./vendor/preact.js";

/** @import { Plugin, View } from "./types.js" */
/** @import { ComponentChildren } from "./vendor/preact.js" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => string | number} value What it is sorted by.
 * @property {(row: T) => ComponentChildren} cell
 * @property {boolean} [isNumber]
 */

/**
 * @template T
 * @param {string} title
 * @param {(row: T) => number} value
 * @param {(value: number) => string} [write]
 * @returns {Column<T>}
 */
export function numbers(title, value, write = count) {
  const cell = (/** @type {T} */ row) => (value(row) === 0 ? h("span", { class: "zero" }, write(0)) : write(value(row)));
  return { title, value, cell, isNumber: true };
}

const names = new Intl.Collator("en", { numeric: true });

/**
 * The first column names its row, and is what it is sorted by at first.
 * @template T
 * @extends {Component<{ label: string, columns: Column<T>[], rows: T[] }, { by: number, isDescending: boolean }>}
 */
class Table extends Component {
  /** @override */
  state = { by: 0, isDescending: false };

  /** @param {number} by */
  sortBy(by) {
    const isDescending = by === this.state.by ? !this.state.isDescending : Boolean(this.props.columns[by].isNumber);
    this.setState({ by, isDescending });
  }

  render() {
    const { label, columns, rows } = this.props;
    const { by, isDescending } = this.state;
    const sorted = rows.toSorted((a, b) => {
      const [first, second] = (isDescending ? [b, a] : [a, b]).map(columns[by].value);
      return typeof first === "number" ? first - Number(second) : names.compare(first, String(second));
    });
    const order = isDescending ? "descending" : "ascending";
    const align = (/** @type {Column<T>} */ column) => (column.isNumber ? "number" : undefined);
    const heads = columns.map((column, at) =>
      h("th", { scope: "col", class: align(column), "aria-sort": at === by ? order : undefined },
        h("button", { type: "button", onClick: () => this.sortBy(at) }, column.title)));
    const body = sorted.map((row) =>
      h("tr", { key: columns[0].value(row) }, columns.map((column) => h("td", { class: align(column) }, column.cell(row)))));
    return h("div", { class: "card scrolls" },
      h("table", { "aria-label": label }, h("thead", null, h("tr", null, heads)), h("tbody", null, body)));
  }
}

/**
 * @template T
 * @param {string} label
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 */
export const table = (label, columns, rows) => h(/** @type {typeof Table<T>} */ (Table), { label, columns, rows });

/**
 * @param {Plugin} plugin
 * @param {View} view
 */
export function badge(plugin, view) {
  const isBottleneck = view.bottlenecks.includes(plugin.name) && !isTroubled(plugin);
  return h("span", { class: isBottleneck || isTroubled(plugin) ? "badge bad" : "badge" }, isBottleneck ? "Bottleneck" : state(plugin));
}

/** @param {{ view: View, search: string }} props */
export function TablePage({ view, search }) {
  /** @type {Column<Plugin>[]} */
  const columns = [
    { title: "Plugin", value: (it) => it.name, cell: (it) => linkTo(it.name) },
    { title: "Type", value: (it) => it.type_name, cell: (it) => it.type_name },
    { title: "State", value: state, cell: (it) => badge(it, view) },
    numbers("Rate", (it) => it.rate, rate),
    numbers("Busy", (it) => it.busy, percent),
    numbers("Waiting", (it) => it.waiting, percent),
    numbers("Queued", (it) => it.queued),
    numbers("Fill", (it) => it.fill, percent),
    numbers("Failed", (it) => it.failed),
    numbers("Dropped", (it) => it.dropped),
    numbers("Dead", (it) => it.dead),
    numbers("Restarts", (it) => it.restarts),
    numbers("Instances", (it) => it.instances),
  ];
  const rows = view.plugins.filter((plugin) => matches(search, plugin.name, plugin.type_name, state(plugin)));
  return [h("p", { class: "note" }, `${count(rows.length)} of ${count(view.plugins.length)} plugins`), table("Plugins", columns, rows)];
}
