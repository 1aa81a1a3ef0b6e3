// One value of a plugin over the last few minutes.

import { timeOfDay } from "./format.js";
import { Component, createRef, h } from "./vendor/preact.js";
import uPlot from "./vendor/uplot.js";

/** @import { Point } from "./types.js" */

const HEIGHT = 150;
const SHORTEST_SPAN = 60;

/** @param {string} name */
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

/**
 * @typedef {object} Props
 * @property {string} title
 * @property {Point[]} history
 * @property {(point: Point) => number | null} value
 * @property {(value: number) => string} write
 */

/** @extends {Component<Props>} */
export class Chart extends Component {
  /** @type {import("./vendor/preact.js").RefObject<HTMLDivElement | null>} */
  holder = createRef();
  /** @type {uPlot | undefined} */
  plot;

  /** @override */
  componentDidMount() {
    const { title, write } = this.props;
    const axis = { stroke: colour("--muted"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
    /** @type {uPlot.Options} */
    const options = {
      width: 0,
      height: HEIGHT,
      cursor: { y: false, drag: { x: false, y: false }, sync: { key: "plugin" } },
      scales: {
        x: { range: () => span(this.props.history) },
        y: { range: (_, __, most) => [0, most * 1.15 || 1] },
      },
      axes: [
        { ...axis, space: 90, size: 28, values: (_, ticks) => ticks.map(timeOfDay) },
        { ...axis, size: 62, values: (_, ticks) => ticks.map(write) },
      ],
      series: [
        { label: "Time", value: (_, at) => (at ? timeOfDay(at) : "–") },
        {
          label: title,
          stroke: colour("--accent"),
          fill: colour("--wash"),
          width: 2,
          value: (_, value) => (typeof value === "number" ? write(value) : "–"),
          // A value between two gaps has no line, so it needs a dot.
          points: { show: false, filter: (plot) => lonePoints(plot.data[1]) },
        },
      ],
    };
    this.plot = new uPlot(options, [[], []], this.holder.current ?? undefined);
    this.componentDidUpdate();
  }

  /** @override */
  componentDidUpdate() {
    const { history, value } = this.props;
    this.plot?.setSize({ width: this.holder.current?.clientWidth ?? 0, height: HEIGHT });
    this.plot?.setData([history.map((point) => point.at), history.map(value)]);
  }

  /** @override */
  componentWillUnmount() {
    this.plot?.destroy();
  }

  render() {
    const { title, history, value, write } = this.props;
    const latest = history.map(value).findLast((it) => it !== null);
    return h("figure", { class: "card chart" },
      h("figcaption", null, title, h("strong", null, typeof latest === "number" ? write(latest) : "–")),
      h("div", { ref: this.holder, "aria-hidden": true }));
  }
}

/**
 * @param {Point[]} history
 * @returns {[number, number]}
 */
function span(history) {
  const last = history.at(-1)?.at ?? Date.now() / 1000;
  return [Math.min(history.at(0)?.at ?? last, last - SHORTEST_SPAN), last];
}

/** @param {ArrayLike<number | null | undefined>} values */
function lonePoints(values) {
  const has = (/** @type {number} */ at) => typeof values[at] === "number";
  return Array.from(values, (_, at) => at).filter((at) => has(at) && !has(at - 1) && !has(at + 1));
}
