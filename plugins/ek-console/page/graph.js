// The main view: plugins as boxes, with their traffic and their waits as arrows.

import { count, isTroubled, matches, pageOf, percent, rate, short, state } from "./format.js";
import { APPLICATION, isWait, linkId, sum, thin } from "./thinning.js";
import { Graph, layout } from "./vendor/dagre.js";
import { h } from "./vendor/preact.js";

/** @import { Link, Node } from "./thinning.js" */
/** @import { View } from "./types.js" */
/** @import { EdgeLabel, NodeLabel, Point } from "./vendor/dagre.js" */

const NODE_HEIGHT = 66;
const NARROWEST_NODE = 148;
/** The width of a letter of a name, which is in a monospace font. */
const LETTER = 8.5;
const PADDING = 10;
/** The graph shrinks this far to fit the window, and then scrolls. */
const LEAST_SCALE = 0.75;

/**
 * @typedef {object} Placed
 * @property {Map<string, NodeLabel>} nodes
 * @property {Map<string, EdgeLabel>} links
 * @property {number} width
 * @property {number} height
 */

/** @type {{ key: string, placed: Placed } | undefined} */
let last;

/** @param {{ view: View, search: string }} props */
export function GraphPage({ view, search }) {
  const { nodes, links, pluginsLeftOut, linksLeftOut } = thin(view, search);
  if (nodes.length === 0) return h("p", { class: "empty" }, "The engine has no other plugins.");
  nodes.sort((a, b) => a.id.localeCompare(b.id));
  links.sort((a, b) => linkId(a).localeCompare(linkId(b)));
  const room = document.documentElement.clientWidth - 34;
  const placed = place(nodes, links, room);
  const scale = Math.min(1.1, Math.max(LEAST_SCALE, room / placed.width));
  const size = { width: placed.width * scale, height: placed.height * scale, viewBox: `0 0 ${placed.width} ${placed.height}` };

  const notes = [
    nodes.some((node) => node.plugins.length > 1) && "Plugins of one type are drawn together. Search to pick one out.",
    pluginsLeftOut > 0 && `${count(pluginsLeftOut)} quieter plugins are not drawn.`,
    linksLeftOut > 0 && `${count(linksLeftOut)} quieter arrows are not drawn.`,
    search.trim() && !view.plugins.some((it) => matches(search, it.name, it.type_name)) && "No plugin matches the search.",
  ];
  return [
    h("div", { class: "card graph" },
      h("svg", { ...size, role: "group", "aria-label": "The plugins, and the mail between them" },
        h("defs", null, arrowhead("plain"), arrowhead("wait")),
        links.map((link) => drawLink(link, placed.links.get(linkId(link)) ?? {})),
        nodes.map((node) => drawNode(node, placed.nodes.get(node.id), view, search)))),
    h("p", { class: "note" },
      "A box's bar is how full its mailbox is. A dashed orange arrow is a wait, for that share of the time. ",
      notes.filter(Boolean).join(" ")),
  ];
}

/**
 * Lays the graph out across the window, or down it if that fits better. The layout stays until the graph changes.
 * @param {Node[]} nodes
 * @param {Link[]} links
 * @param {number} room
 */
function place(nodes, links, room) {
  const key = JSON.stringify([nodes.map((node) => [node.id, nodeWidth(node)]), links.map(linkId), Math.round(room / 50)]);
  if (last?.key !== key) {
    const across = placeAlong("LR", nodes, links);
    const down = across.width * LEAST_SCALE > room ? placeAlong("TB", nodes, links) : across;
    last = { key, placed: down.width < across.width ? down : across };
  }
  return last.placed;
}

/**
 * @param {"LR" | "TB"} rankdir
 * @param {Node[]} nodes
 * @param {Link[]} links
 * @returns {Placed}
 */
function placeAlong(rankdir, nodes, links) {
  const graph = new Graph();
  graph.setGraph({ rankdir, nodesep: 32, ranksep: rankdir === "LR" ? 26 : 60, marginx: 16, marginy: 24 });
  for (const node of nodes) graph.setNode(node.id, { width: nodeWidth(node), height: NODE_HEIGHT });
  for (const link of links) graph.setEdge(link.from, link.to, { width: 72, height: 30, labelpos: "c" });
  layout(graph);
  return {
    nodes: new Map(nodes.map((node) => [node.id, graph.node(node.id)])),
    links: new Map(links.map((link) => [linkId(link), graph.edge(link.from, link.to)])),
    width: graph.graph().width,
    height: graph.graph().height,
  };
}

/** @param {Node} node */
function title({ plugins }) {
  if (plugins.length === 0) return APPLICATION;
  return plugins.length === 1 ? plugins[0].name : `${plugins.length} × ${plugins[0].type_name.slice(0, 32)}`;
}

/** @param {Node} node */
const nodeWidth = (node) => Math.max(NARROWEST_NODE, title(node).length * LETTER + 2 * PADDING);

/** @param {string} id */
function arrowhead(id) {
  const size = { markerWidth: 11, markerHeight: 11, markerUnits: "userSpaceOnUse" };
  return h("marker", { id, viewBox: "0 0 10 10", refX: 9, refY: 5, orient: "auto", ...size }, h("path", { d: "M0 0 10 5 0 10z" }));
}

/**
 * @param {Link} link
 * @param {EdgeLabel} at
 */
function drawLink(link, { points = [], x = 0, y = 0 }) {
  const waits = isWait(link);
  const wait = `${percent(Math.max(link.room, link.reply))} for ${link.room >= link.reply ? "room" : "a reply"}`;
  const kind = waits ? "wait" : link.rate > 0 ? "flowing" : "quiet";
  return h("g", { key: linkId(link), class: `link ${kind}`, "data-link": linkId(link) },
    h("title", null, `${linkId(link)}: ${rate(link.rate)}${waits ? `, waiting ${wait}` : ""}`),
    h("path", {
      d: curve(points),
      "stroke-width": waits ? 3 : 1 + Math.log10(1 + link.rate) / 3,
      "marker-end": `url(#${waits ? "wait" : "plain"})`,
    }),
    (waits || link.rate > 0) && h("text", { x, y: y - 8 }, rate(link.rate)),
    waits && h("text", { x, y: y + 17, class: "reason" }, `waits ${percent(Math.max(link.room, link.reply))}`));
}

/**
 * A line through the points, with rounded corners.
 * @param {Point[]} points
 */
function curve(points) {
  const steps = points.map(({ x, y }, at) => {
    const next = points[at + 1];
    if (at === 0) return `M${x} ${y}`;
    if (!next) return `L${x} ${y}`;
    const before = points[at - 1];
    return `L${(before.x + x) / 2} ${(before.y + y) / 2}Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return steps.join("");
}

/**
 * @param {Node} node
 * @param {NodeLabel | undefined} at
 * @param {View} view
 * @param {string} search
 */
function drawNode(node, at, view, search) {
  const { plugins } = node;
  const width = nodeWidth(node);
  const transform = `translate(${(at?.x ?? 0) - width / 2} ${(at?.y ?? 0) - NODE_HEIGHT / 2})`;
  const box = h("rect", { class: "box", width, height: NODE_HEIGHT, rx: 8 });
  if (plugins.length === 0) {
    return h("g", { key: node.id, class: "node outside", transform },
      box, h("text", { class: "name", x: PADDING, y: NODE_HEIGHT / 2 + 5 }, APPLICATION));
  }
  const isBottleneck = plugins.some((plugin) => view.bottlenecks.includes(plugin.name));
  const isTrouble = plugins.some(isTroubled);
  const isFaded = !plugins.some((plugin) => matches(search, plugin.name, plugin.type_name));
  const fill = Math.max(...plugins.map((plugin) => plugin.fill));
  const load = loadOf(node, view);
  const tag = isBottleneck ? "Bottleneck" : tagOf(node);
  const href = plugins.length === 1 ? pageOf(plugins[0].name) : `#/plugins?${encodeURIComponent(plugins[0].type_name)}`;
  const classes = ["node", isBottleneck && "bottleneck", isTrouble && "trouble", isFaded && "faded"];
  const label = [title(node), tag, load, `mailbox ${percent(fill)} full`].filter(Boolean).join(", ");
  const ref = node.id === view.bottlenecks[0] ? bringIntoView : undefined;
  const bar = { x: PADDING, y: NODE_HEIGHT - 15, height: 6, rx: 3 };
  return h("g", { key: node.id, class: classes.filter(Boolean).join(" "), transform, "data-node": title(node), ref },
    h("a", { href, "aria-label": label },
      h("title", null, label),
      box,
      h("text", { class: "name", x: PADDING, y: 23 }, title(node)),
      h("text", { class: "load", x: PADDING, y: 42 }, load),
      h("rect", { class: "track", ...bar, width: width - 2 * PADDING }),
      h("rect", { class: fill >= 0.5 ? "fill high" : "fill", ...bar, width: Math.min(1, fill) * (width - 2 * PADDING) }),
      h("text", { class: "tag", x: 2, y: -7 }, tag)));
}

/**
 * A source handles no mail, so it shows what it sends.
 * @param {Node} node
 * @param {View} view
 */
function loadOf({ plugins }, view) {
  const [handled, busy] = [sum(plugins, (it) => it.rate), Math.max(...plugins.map((it) => it.busy))];
  const names = new Set(plugins.map((it) => it.name));
  const sent = sum(view.edges, (edge) => (edge.from && names.has(edge.from) ? edge.rate : 0));
  return handled === 0 && busy === 0 && sent > 0 ? `sends ${rate(sent)}` : `${rate(handled)} · ${percent(busy)} busy`;
}

/**
 * Scrolls the graph sideways to a node that has just become the bottleneck.
 * @param {Element | null} node
 */
function bringIntoView(node) {
  const graph = node?.closest(".graph");
  if (!node || !graph) return;
  const [inner, outer] = [node, graph].map((it) => it.getBoundingClientRect());
  if (inner.left < outer.left || inner.right > outer.right) {
    graph.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

/**
 * What is written above a box: any state but running, or else how many instances it has.
 * @param {Node} node
 */
function tagOf({ plugins }) {
  const unusual = plugins.filter((plugin) => state(plugin) !== "Running");
  const [first] = plugins;
  if (unusual.length > 0) return plugins.length > 1 ? `${unusual.length} ${state(unusual[0])}` : state(first);
  if (plugins.length > 1) return "";
  if (first.is_keyed) return `${short(first.instances)} live keys`;
  return first.instances > 1 ? `Pool of ${first.instances}` : "";
}
