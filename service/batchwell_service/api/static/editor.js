// The fields of a recipe and a selection, made from the service's own OpenAPI document.
// An empty field leaves the choice to the preset, and shows what that came to.

import { byId, element } from "./dom.js";

const SELECTION = ["split", "batch_size", "seed", "classes", "holdout", "limit", "shuffle", "augment"];

const controls = () => [...byId("editor").querySelectorAll("[name]")];
const options = (values) => ["", ...values].map((value) => element("option", { value }, value));

export function buildEditor(openapi, presets, change) {
  const { parameters } = openapi.paths["/datasets/{name}/batch"].get;
  const field = (name) => {
    const { schema, description } = parameters.find((parameter) => parameter.name === name);
    const listed = { recipe: Object.keys(presets), split: [] }[name];
    const choices = listed ?? schema.enum ?? (schema.type === "boolean" && ["true", "false"]);
    const control = choices
      ? element("select", { name }, ...options(choices))
      : element("input", { name, autocomplete: "off", spellcheck: false });
    control.onchange = () => change(name, control.value.trim());
    return element("label", { title: description }, name === "recipe" ? "preset" : name, control);
  };
  byId("recipe-fields").replaceChildren(...["recipe", ...Object.keys(presets.plain)].map(field));
  byId("selection-fields").replaceChildren(...SELECTION.map(field));
  byId("editor").onsubmit = (event) => event.preventDefault();
}

export function showGiven(query, splits) {
  const names = new Set([...splits, ...(query.holdout ? ["holdout"] : [])]);
  byId("editor").elements.split.replaceChildren(...options([...names]));
  for (const control of controls()) {
    const value = query[control.name] ?? "";
    // Someone may be typing in a field whose value has not changed.
    if (control.options || control.dataset.shown !== value) control.value = control.dataset.shown = value;
    control.classList.toggle("given", value !== "");
  }
}

export function showResolved(plan) {
  const resolved = { recipe: "plain", ...plan.recipe, ...plan.selection };
  if (resolved.mean) resolved.normalize = "mean, std";
  for (const control of controls()) {
    const text = String(resolved[control.name] ?? "none");
    if (control.options) control.options[0].text = control.value ? "(default)" : `(${text})`;
    else control.placeholder = text;
  }
}
