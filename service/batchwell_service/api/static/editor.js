// The fields of a recipe and a selection, made from the service's own OpenAPI document.
// An empty field leaves the choice to the preset, and shows what that came to.

import { byId, changed, element } from "./dom.js";
import { go, state } from "./state.js";
import { inUrl } from "./typed.js";

const SELECTION = [
  "split", "batch_size", "seed", "classes", "holdout", "per_class", "subset_seed", "limit", "shuffle", "augment", "variant", "columns",
  "buckets", "center_crop",
];

let classNames = [];

const controls = () => [...byId("editor").querySelectorAll("[name]")];
const options = (values) => ["", ...new Set(values)].map((value) => element("option", { value }, value));

export function drawEditor(service, info, { value: batch }) {
  const { query } = state;
  classNames = info?.class_names ?? [];
  if (changed("fields", service)) buildFields(service);
  // The fields are rewritten at each navigation and at no other time, since someone may be typing.
  const navigated = changed("values", service, query);
  const splits = [...Object.keys(info?.splits ?? {}), ...(query.holdout ? ["holdout"] : [])];
  if (changed("splits", service, String(splits))) byId("editor").elements.split.replaceChildren(...options(splits));

  const resolved = batch && { recipe: "plain", ...batch.plan.recipe, ...batch.plan.selection, columns: batch.query.columns };
  if (resolved?.mean) resolved.normalize = "mean, std";
  for (const control of controls()) {
    const given = query[control.name] ?? "";
    if (control.options && ![...control.options].some(({ value }) => value === given)) control.add(options([given])[1]);
    if (navigated || (control.options && control.value !== given)) control.value = given;
    control.classList.toggle("given", given !== "");
    const text = resolved ? String(resolved[control.name] ?? "none") : "";
    if (!control.options) control.placeholder = text;
    else if (changed(control, given, text, control.options[0])) control.options[0].text = `(${given || !text ? "default" : text})`;
  }
}

function buildFields({ openapi, presets, recipeFields }) {
  const { parameters } = openapi.paths["/datasets/{name}/batch"].get;
  const field = (name) => {
    const { schema, description } = parameters.find((parameter) => parameter.name === name);
    const listed = { recipe: Object.keys(presets), split: [] }[name];
    const choices = listed ?? schema.enum ?? (schema.type === "boolean" && ["true", "false"]);
    const control = choices
      ? element("select", { name }, options(choices))
      : element("input", { name, autocomplete: "off", spellcheck: false });
    return element("label", { title: description }, name === "recipe" ? "preset" : name, control);
  };
  byId("preset-field").replaceChildren(field("recipe"));
  byId("recipe-fields").replaceChildren(...recipeFields.filter((name) => name !== "recipe" && name !== "ops").map(field));
  byId("selection-fields").replaceChildren(...SELECTION.map(field));
  for (const control of controls()) {
    const keepsPlace = [...recipeFields, "augment", "variant"].includes(control.name);
    const typed = () => (control.options ? control.value : inUrl(control.name, control.value, classNames));
    control.onchange = () => go({ ...state.query, ...(!keepsPlace && { step: "" }), [control.name]: typed() });
  }
}

byId("editor").onsubmit = (event) => event.preventDefault();
byId("reset").onclick = () => go({ dataset: state.query.dataset });
byId("editor").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || !event.target.matches("input, textarea")) return;
  event.preventDefault();
  event.target.onchange?.();
};
