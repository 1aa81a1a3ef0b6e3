// Asks the server each second, and draws the page that the address names.
//
// All that comes from the engine becomes text nodes, so nothing here can turn it into markup.

import { DetailsPage } from "./details.js";
import { linkTo, timeOfDay } from "./format.js";
import { GraphPage } from "./graph.js";
import { KINDS, LogPage } from "./log.js";
import { TablePage } from "./table.js";
import { h, render } from "./vendor/preact.js";

/** @import { Details, Log, View } from "./types.js" */

const PERIOD = 1000;
const TIMEOUT = 5000;
const TABS = [["", "Graph"], ["plugins", "Plugins"], ["log", "Log"]];

const model = {
  /** @type {View | undefined} */
  view: undefined,
  /** @type {Details | undefined} */
  details: undefined,
  /** @type {Log} */
  log: { lines: [], dead_letters: [] },
  /** When the server last answered, in seconds since 1970. */
  heardAt: 0,
  /** Why it no longer does. */
  silence: "",
  search: "",
  kinds: "Everything",
  isPressed: false,
  /** @type {{ text: string, isOk: boolean } | undefined} What the last button did. */
  outcome: undefined,
};

/** The address is `#/TAB`, `#/TAB?SEARCH` or `#/plugins/NAME`. */
function place() {
  const [path, search = ""] = location.hash.split("?");
  const [, tab = "", name = ""] = path.split("/");
  return { tab, name, search };
}

class Refused extends Error {}

/**
 * `undefined` if there is no such thing.
 * @param {string} path
 */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT) });
  if (response.status === 404) return undefined;
  if (!response.ok) throw response.status === 403 ? new Refused() : new Error(response.statusText);
  return response.json();
}

async function refresh() {
  const { tab, name } = place();
  try {
    const [view, details, log] = await Promise.all([
      get("view.json"),
      name ? get(`plugins/${encodeURIComponent(name)}`) : undefined,
      name || tab === "log" ? get("log.json") : model.log,
    ]);
    Object.assign(model, { view, log, details: details ?? model.details, heardAt: Date.now() / 1000, silence: "" });
  } catch (error) {
    model.silence = whySilent(error);
  }
  draw();
}

/** @param {unknown} error */
function whySilent(error) {
  if (error instanceof Refused) return "This link no longer works. The program has logged a new one.";
  const isLate = error instanceof DOMException && error.name === "TimeoutError";
  return isLate ? "The engine is not answering." : "The engine has gone.";
}

/** @param {string} path */
async function press(path) {
  Object.assign(model, { isPressed: true, outcome: undefined });
  draw();
  try {
    const response = await fetch(path, { method: "POST" });
    model.outcome = { text: (await response.text()).trim(), isOk: response.ok };
  } catch {
    model.outcome = { text: "No answer came, so the change may or may not have been made.", isOk: false };
  }
  model.isPressed = false;
  await refresh();
}

/**
 * @param {string} label
 * @param {string} path
 */
function button(label, path) {
  // A `disabled` button would lose the keyboard's focus.
  const isOff = model.isPressed || model.silence !== "";
  const onClick = () => isOff || press(path);
  return model.view?.has_buttons && h("button", { type: "button", class: "action", "aria-disabled": isOff, onClick }, label);
}

/** @param {Partial<typeof model>} changes */
function change(changes) {
  Object.assign(model, changes);
  draw();
}

/** @param {Event} event */
const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

function header() {
  const { tab, name } = place();
  const link = (/** @type {string[]} */ [path, label]) => h("a", { href: `#/${path}`, "aria-current": path === tab ? "page" : undefined }, label);
  const label = tab === "log" ? "Filter the log" : "Search plugins";
  const onInput = (/** @type {Event} */ event) => change({ search: valueOf(event) });
  const onChange = (/** @type {Event} */ event) => change({ kinds: valueOf(event) });
  return h("header", null,
    h("h1", null, "ek console"),
    h("nav", null, TABS.map(link)),
    tab === "log" && h("select", { "aria-label": "Show", value: model.kinds, onChange }, Object.keys(KINDS).map((it) => h("option", null, it))),
    !name && h("input", { type: "search", "aria-label": label, placeholder: label, value: model.search, onInput }),
    button("Reload the file", "reload"));
}

/** @param {View} view */
function summary(view) {
  const sentence = (/** @type {string} */ text) => h("p", null, text.split("`").map((part, at) => (at % 2 ? linkTo(part) : part)));
  return h("section", { class: view.is_well ? "summary" : "summary bad", "aria-label": "Summary" }, view.sentences.map(sentence));
}

/** @param {View} view */
function page(view) {
  const { tab, name } = place();
  const { details, log, search, kinds } = model;
  if (name) return h(DetailsPage, { key: name, name, view, details, log, revive: button("Revive", `revive/${name}`) });
  if (tab === "plugins") return h(TablePage, { view, search });
  return tab === "log" ? h(LogPage, { view, log, search, kinds }) : h(GraphPage, { view, search });
}

function draw() {
  const { view, silence, heardAt, outcome } = model;
  const since = view ? ` This is how it was at ${timeOfDay(heardAt)}.` : "";
  render([
    header(),
    h("div", { role: "alert" }, silence && h("p", { class: "banner bad" }, silence, since)),
    h("div", { role: "status" }, outcome && h("p", { class: outcome.isOk ? "banner" : "banner bad" }, outcome.text)),
    view && h("main", { class: silence ? "stale" : undefined }, summary(view), page(view)),
  ], document.body);
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, PERIOD);
}

function searchInAddress() {
  return [...new URLSearchParams(place().search).keys()].join(" ");
}

addEventListener("hashchange", () => {
  change({ search: searchInAddress(), outcome: undefined });
  scrollTo(0, 0);
  refresh();
});
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  const search = document.querySelector("input");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
model.search = searchInAddress();
keepRefreshing();
