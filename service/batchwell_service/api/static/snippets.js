// The Python and curl lines that give what is on screen. The service has accepted the query.

import { byId } from "./dom.js";
import { datasetPath, queryString, token } from "./service.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/;
const CONSTANTS = new Map([["true", "True"], ["false", "False"], ["none", "None"]]);

function inPython(name, value) {
  if (["split", "recipe", "fingerprint"].includes(name)) return JSON.stringify(value);
  if (name === "ops" && value !== "none") return JSON.stringify(value);
  if (value.includes(",")) return `[${value.split(",").map((part) => inPython(name, part.trim())).join(", ")}]`;
  return CONSTANTS.get(value) ?? (NUMBER.test(value) ? value : JSON.stringify(value));
}

export function showSnippets(name, query) {
  const url = new URL(".", location).href.slice(0, -1);
  const options = Object.entries(query).map(([key, value]) => `, ${key}=${inPython(key, value)}`);
  byId("python").textContent = [
    "import batchwell",
    "",
    `client = batchwell.Client(${JSON.stringify(url)})${token.get() ? "  # reads $BATCHWELL_TOKEN" : ""}`,
    `loader = client.loader(${JSON.stringify(name)}${options.join("")})`,
    "images, labels = next(iter(loader))",
  ].join("\n");
  const header = token.get() ? '-H "Authorization: Bearer $BATCHWELL_TOKEN" ' : "";
  const address = `${url}/${datasetPath(name, "batch")}?${queryString(query)}`;
  byId("curl").textContent = `curl ${header}'${address}' -o batch.safetensors`;
}

export function enableCopying() {
  for (const button of document.querySelectorAll("[data-copies]")) {
    button.onclick = () => {
      // navigator.clipboard needs HTTPS, which a lab's service seldom has.
      getSelection().selectAllChildren(byId(button.dataset.copies));
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
  }
}
