// The Python and curl lines that give what is on screen. The service has accepted the query.

import { byId, setText } from "./dom.js";
import { datasetPath, queryString, token } from "./service.js";

const NUMBER = /^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/;
const CONSTANTS = new Map([["true", "True"], ["false", "False"], ["none", "None"]]);

function inPython(name, value) {
  if (["split", "recipe", "fingerprint"].includes(name)) return JSON.stringify(value);
  if (name === "ops" && value !== "none") return JSON.stringify(value);
  const parts = value.split(",").map((part) => part.trim());
  if (name === "columns") return `[${parts.map((part) => JSON.stringify(part)).join(", ")}]`;
  if (name === "hashes" && value !== "none") return JSON.stringify(Object.fromEntries(parts.map((part) => part.split(":"))));
  if (parts.length > 1) return `[${parts.map((part) => inPython(name, part)).join(", ")}]`;
  return CONSTANTS.get(value) ?? (NUMBER.test(value) ? value.replace(/^(-?)0+(?=\d)/, "$1") : JSON.stringify(value));
}

let shown = {};
let pressed = null; // a Copy button, which waits until the lines are those of the fields

export function drawSnippets(outcome) {
  shown = outcome;
  if (shown.value) writeLines(shown.value.plan.dataset, shown.value.query);
  copyOnceLoaded();
}

function writeLines(name, query) {
  const url = new URL(".", location).href.slice(0, -1);
  const options = Object.entries(query).map(([key, value]) => `, ${key}=${inPython(key, value)}`);
  const python = [
    "import batchwell",
    "",
    `client = batchwell.Client(${JSON.stringify(url)})${token.get() ? "  # reads $BATCHWELL_TOKEN" : ""}`,
    `loader = client.loader(${JSON.stringify(name)}${options.join("")})`,
    query.columns ? 'batch = next(iter(loader))\nimages = batch["image"]' : "images, labels = next(iter(loader))",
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
