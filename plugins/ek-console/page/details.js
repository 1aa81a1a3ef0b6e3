// The page of one plugin.

import { Chart } from "./chart.js";
import { count, duration, linkTo, percent, rate, short, timeOfDay } from "./format.js";
import { itemsOf, list, pluginOf } from "./log.js";
import { badge, numbers, table } from "./table.js";
import { APPLICATION } from "./thinning.js";
import { h } from "./vendor/preact.js";

/** @import { Column } from "./table.js" */
/** @import { Details, Edge, Log, Plugin, Route, View } from "./types.js" */
/** @import { ComponentChildren } from "./vendor/preact.js" */

const MOST_LINES = 20;

/** @type {Column<Route & { rate: number }>[]} */
const ROUTES = [
  { title: "Route", value: (it) => it.name, cell: (it) => it.name },
  numbers("Rate", (it) => it.rate, rate),
  numbers("Handled", (it) => it.handled),
  numbers("Queued", (it) => it.queued),
  numbers("Failed", (it) => it.failed),
  numbers("Expired", (it) => it.expired),
  numbers("Dropped", (it) => it.dropped),
  numbers("Dead", (it) => it.dead),
];

/** @param {string | null} name */
const party = (name) => (name === null ? APPLICATION : linkTo(name));

/** @type {Column<Edge>[]} */
const EDGES = [
  { title: "Sender and receiver", value: (it) => `${it.from ?? APPLICATION} ${it.to}`, cell: (it) => [party(it.from), " → ", party(it.to)] },
  numbers("Rate", (it) => it.rate, rate),
  numbers("Waiting for room", (it) => it.room, percent),
  numbers("Waiting for a reply", (it) => it.reply, percent),
];

/**
 * @param {object} props
 * @param {string} props.name
 * @param {View} props.view
 * @param {Details | undefined} props.details
 * @param {Log} props.log
 * @param {ComponentChildren} props.revive The button.
 */
export function DetailsPage({ name, view, details, log, revive }) {
  const plugin = view.plugins.find((it) => it.name === name);
  if (!plugin) return h("p", { class: "empty" }, `The engine has no plugin named ${name}.`);
  if (details?.plugin.stats.name !== name) return null;
  const { history, rates, plugin: { stats, last_failure: failure, doing } } = details;
  // A keyed plugin's state does not show the quarantine of one key.
  const mayRevive = stats.instances.some(([state]) => state === "Quarantined") || (plugin.is_keyed && plugin.failed > 0);
  const edges = view.edges.filter((edge) => edge.from === name || edge.to === name);
  return [
    h("div", { class: "title" }, h("h2", null, name), badge(plugin, view), mayRevive && revive),
    h("dl", { class: "card facts" },
      facts(plugin, details).map(([term, value]) => h("div", null, h("dt", null, term), h("dd", null, value))),
      h("div", { class: "wide" }, h("dt", null, "Doing"), doing.length ? doing.map((it) => h("dd", null, it)) : h("dd", null, "Nothing")),
      h("div", { class: "wide" },
        h("dt", null, failure ? `Last failure, at ${timeOfDay(failure.at.secs_since_epoch)}` : "Last failure"),
        h("dd", { class: failure ? "failure" : undefined }, failure?.text ?? "None"))),
    h("div", { class: "charts" },
      h(Chart, { title: "Rate", history, value: (it) => it.rate, write: rate }),
      h(Chart, { title: "Depth", history, value: (it) => it.depth, write: short }),
      h(Chart, { title: "Time in the mailbox", history, value: (it) => it.in_mailbox, write: duration }),
      h(Chart, { title: "Time in the handler", history, value: (it) => it.in_handler, write: duration })),
    h("h3", null, "Routes"),
    table("Routes", ROUTES, stats.routes.map((route, at) => ({ ...route, rate: rates[at] }))),
    h("h3", null, "Traffic"),
    table("Traffic", EDGES, edges),
    h("h3", null, "Log"),
    list(itemsOf(log).filter((item) => pluginOf(item) === name).slice(0, MOST_LINES), view),
  ];
}

/**
 * @param {Plugin} plugin
 * @param {Details} details
 */
function facts(plugin, { plugin: { stats, capacity } }) {
  return [
    ["Type", plugin.type_name],
    ["Version", stats.version || "None"],
    [plugin.is_keyed ? "Live keys" : "Instances", count(plugin.instances)],
    ["Mailbox", `${percent(plugin.fill)} of ${count(capacity)}`],
    ["Busy", percent(plugin.busy)],
    ["Restarts", count(plugin.restarts)],
  ];
}
