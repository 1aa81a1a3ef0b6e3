// Copies the page's libraries, with their licences, from the versions in package.json. CI checks that this changes nothing.

import { copyFileSync } from "node:fs";

const FILES = {
  "dagre.js": "@dagrejs/dagre/dist/dagre.esm.js",
  "dagre.LICENSE": "@dagrejs/dagre/LICENSE",
  "preact.js": "preact/dist/preact.mjs",
  "preact.LICENSE": "preact/LICENSE",
  "uplot.css": "uplot/dist/uPlot.min.css",
  "uplot.js": "uplot/dist/uPlot.esm.js",
  "uplot.LICENSE": "uplot/LICENSE",
};

for (const [ours, theirs] of Object.entries(FILES)) {
  copyFileSync(new URL(`../node_modules/${theirs}`, import.meta.url), new URL(`../page/vendor/${ours}`, import.meta.url));
}
