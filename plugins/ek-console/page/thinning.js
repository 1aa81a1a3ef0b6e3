// Chooses what the graph draws, so that it stays readable however many plugins there are.
//
// Past a limit, plugins of one type become one node. Those in trouble, those next to a bottleneck and those
// that are searched for keep their own. If that is still too many, the least busy are left out.

import { isTroubled, matches } from "./format.js";

/** @import { Edge, Plugin, View } from "./types.js" */

/**
 * @typedef {object} Node
 * @property {string} id
 * @property {Plugin[]} plugins It has none if it is the application, and several if it is a group.
 */

/** @typedef {Edge & { from: string }} Link An edge between two nodes. */

export const APPLICATION = "the application";
const MOST_NODES = 24;
const MOST_LINKS = 60;
/** How many plugins keep their own nodes, at most. */
const MOST_SINGLE = 12;
/** A plugin with more senders or receivers than this does not get them all drawn one by one. */
const MOST_NEIGHBOURS = 4;

/**
 * @param {View} view
 * @param {string} search
 */
export function thin(view, search) {
  const plugins = view.plugins.filter((plugin) => !plugin.is_observer);
  const notable = notableNames(view, plugins, search);
  const single = plugins.length <= MOST_NODES ? null : new Set(notable.slice(0, MOST_SINGLE));
  const all = [...Map.groupBy(plugins, (plugin) => (!single || single.has(plugin.name) ? plugin.name : `type ${plugin.type_name}`))]
    .map(([id, members]) => ({ id, plugins: members }));

  /** @param {Node} node */
  const weight = (node) => (single?.has(node.id) ? Number.MAX_VALUE : magnitude(sum(node.plugins, (it) => it.rate)));
  /** @type {Node[]} */
  const nodes = all.toSorted((a, b) => weight(b) - weight(a)).slice(0, MOST_NODES);
  const allLinks = linksBetween(nodes, view.edges);
  const links = allLinks.slice(0, MOST_LINKS);
  if (links.some((link) => link.from === APPLICATION)) nodes.push({ id: APPLICATION, plugins: [] });
  return {
    nodes,
    links,
    pluginsLeftOut: plugins.length - sum(nodes, (node) => node.plugins.length),
    linksLeftOut: allLinks.length - links.length + view.edges_left_out,
  };
}

/**
 * The most notable come first.
 * @param {View} view
 * @param {Plugin[]} plugins
 * @param {string} search
 */
function notableNames(view, plugins, search) {
  const found = search.trim() ? plugins.filter((it) => matches(search, it.name, it.type_name)).map((it) => it.name) : [];
  const worst = view.bottlenecks.slice(0, 3);
  const troubled = plugins.filter(isTroubled).map((plugin) => plugin.name);
  const neighbours = [...worst, ...found.slice(0, MOST_SINGLE)].flatMap((name) => {
    const senders = view.edges.filter((edge) => edge.to === name).flatMap((edge) => edge.from ?? []);
    const receivers = view.edges.filter((edge) => edge.from === name).map((edge) => edge.to);
    return [senders, receivers].filter((names) => names.length <= MOST_NEIGHBOURS).flatMap((names) => names.sort());
  });
  return [...new Set([...worst, ...found, ...troubled, ...neighbours])];
}

/**
 * Those with waits come first, and then the busiest. What a node sends to itself is not drawn.
 * @param {Node[]} nodes
 * @param {Edge[]} edges
 * @returns {Link[]}
 */
function linksBetween(nodes, edges) {
  /** @type {Map<string | null, string>} */
  const homes = new Map(nodes.flatMap((node) => node.plugins.map((plugin) => [plugin.name, node.id])));
  homes.set(null, APPLICATION);
  const moved = edges.flatMap((edge) => {
    const [from, to] = [homes.get(edge.from), homes.get(edge.to)];
    return from && to && from !== to ? [{ ...edge, from, to }] : [];
  });
  const links = [...Map.groupBy(moved, linkId).values()].map((alike) => ({
    ...alike[0],
    rate: sum(alike, (it) => it.rate),
    room: Math.max(...alike.map((it) => it.room)),
    reply: Math.max(...alike.map((it) => it.reply)),
  }));
  /** @param {Link} link */
  const weight = (link) => (isWait(link) ? Number.MAX_VALUE : magnitude(link.rate));
  return links.sort((a, b) => weight(b) - weight(a) || linkId(a).localeCompare(linkId(b)));
}

/** @param {Link} link */
export const linkId = (link) => `${link.from} to ${link.to}`;

/**
 * Whether the sender waits for long enough to have that drawn.
 * @param {Edge} edge
 */
export const isWait = (edge) => Math.max(edge.room, edge.reply) >= 0.2;

/**
 * Ranking by this, and not by the rate itself, keeps the picture still from one second to the next.
 * @param {number} rate
 */
const magnitude = (rate) => Math.ceil(Math.log10(1 + rate));

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} value
 */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
