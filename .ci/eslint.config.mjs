// tsc finds undefined names and wrong types; these rules cover what it lets pass.
const errors = [
  "array-callback-return",
  "eqeqeq",
  "no-constant-condition",
  "no-empty",
  "no-eval",
  "no-fallthrough",
  "no-implied-eval",
  "no-new-func",
  "no-self-compare",
  "no-shadow",
  "no-unreachable",
  "no-unused-vars",
  "no-var",
  "prefer-const",
];

// Clients choose descriptor values, so the admin page must never parse text as HTML.
const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Build nodes and set textContent instead.",
}));

export default [
  {
    files: ["**/*.js"],
    rules: {
      ...Object.fromEntries(errors.map((rule) => [rule, "error"])),
      "no-restricted-properties": ["error", ...htmlSinks],
    },
  },
];
