import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["page/vendor"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["browser/*.js"], languageOptions: { globals: globals.node } },
];
