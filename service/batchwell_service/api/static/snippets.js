// The Python and curl lines that give what is on screen. They are written from the plan, where
// the service has resolved the preset and the class names, and every value has its type.

import { byId, setText } from "./dom.js";
import { datasetPath, queryString, token } from "./service.js";

const ALWAYS = ["seed", "batch_size"];
const BY_SPLIT = ["shuffle", "augment"]; // their defaults follow the split, for a loader too

function optionsOf({ plan, query }, { openapi, presets }) {
  const { parameters } = openapi.paths["/datasets/{name}/batch"].get;
  const defaults = { ...Object.fromEntries(parameters.map(({ name, schema }) => [name, schema.default])), ...presets.plain };
  const isNeeded = ([name, value]) =>
    ALWAYS.includes(name) || (BY_SPLIT.includes(name) ? (query[name] ?? "none") !== "none" : value !== null && String(value) !== String(defaults[name]));
  const all = { columns: Object.keys(plan.columns), ...plan.recipe, ...plan.selection };
  const pins = query.fingerprint && { fingerprint: plan.fingerprint, ...(Object.keys(plan.hashes).length && { hashes: plan.hashes }) };
  return [...Object.entries(all).filter(isNeeded), ...Object.entries(pins ?? {})];
}

function inPython(name, value) {
  if (Array.isArray(value)) return `[${value.map((each) => inPython(name, each)).join(", ")}]`;
  if (name === "buckets") return `(${value.replace("x", ", ")})`;
  if (name === "seed" || name === "subset_seed") return value;
  if (typeof value === "boolean") return value ? "True" : "False";
  return JSON.stringify(value);
}

const inUrl = (name, value) => String(name === "hashes" ? Object.entries(value).map((pair) => pair.join(":")) : value);

let shown = {};
let pressed = null; // a Copy button, which waits until the lines are those of the fields

export function drawSnippets(outcome, service) {
  shown = outcome;
  if (shown.value) writeLines(shown.value.plan, optionsOf(shown.value, service));
  copyOnceLoaded();
}

function writeLines({ dataset: name, columns }, given) {
  const url = new URL(".", location).href.slice(0, -1);
  const options = given.map(([key, value]) => `, ${key}=${inPython(key, value)}`);
  const query = Object.fromEntries(given.map(([key, value]) => [key, inUrl(key, value)]));
  const python = [
    "import batchwell",
    "",
    `client = batchwell.Client(${JSON.stringify(url)})${token.get() ? "  # reads $BATCHWELL_TOKEN" : ""}`,
    `loader = client.loader(${JSON.stringify(name)}${options.join("")})`,
    query.columns ? "batch = next(iter(loader))" : "images, labels = next(iter(loader))",
    ...(query.columns && columns.image ? ['images = batch["image"]'] : []),
  ];
  setText("python", python.join("\n"));
  const header = token.get() ? '-H "Authorization: Bearer $BATCHWELL_TOKEN" ' : "";
  const address = `${url}/${datasetPath(name, "batch")}?${queryString(query)}`;
  setText("curl", `curl ${header}'${address}' -o batch.safetensors`);
}

function copyOnceLoaded() {
  if (!pressed || shown.loading) return;
  const button = pressed;
  pressed = null;
  button.textContent = shown.value ? copy(byId(button.dataset.copies)) : "Not copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

/** navigator.clipboard needs HTTPS, which a lab's service seldom has. */
function copy(lines) {
  getSelection().selectAllChildren(lines);
  return document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
}

for (const button of document.querySelectorAll("[data-copies]")) {
  button.onclick = () => {
    pressed = button;
    copyOnceLoaded();
  };
}
