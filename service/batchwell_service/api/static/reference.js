// The OpenAPI document as a page.

import { byId, element } from "./dom.js";
import { askJson } from "./service.js";

const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

function kind(schema) {
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.items) return `list of ${kind(schema.items)}`;
  const bounds = Object.keys(BOUNDS).filter((key) => key in schema);
  const bound = (key) => `${BOUNDS[key]} ${schema[key] >= 2 ** 32 ? `2^${Math.log2(schema[key])}` : schema[key]}`;
  return [schema.type, ...bounds.map(bound)].join(", ");
}

function table(header, rows) {
  const row = (tag) => (cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, String(cell))));
  return element("div", { className: "scrolls" }, element("table", {}, row("th")(header), ...rows.map(row("td"))));
}

function route(path, method, { description, parameters = [], responses }) {
  const given = parameters.map(({ name, required, schema, description: meaning }) => [
    name, kind(schema), required ? "required" : (schema.default ?? ""), meaning ?? "",
  ]);
  const answers = Object.entries(responses).map(([status, { description: meaning, content }]) => [
    status, meaning, Object.keys(content ?? {}).join(", "),
  ]);
  return element(
    "details",
    { className: "card" },
    element("summary", {}, element("code", {}, `${method.toUpperCase()} ${path}`), element("p", { className: "quiet" }, description)),
    ...(given.length ? [table(["Parameter", "Type", "Default", "Meaning"], given)] : []),
    table(["Status", "Meaning", "Type"], answers),
  );
}

const { paths } = await askJson("openapi.json");
for (const [path, methods] of Object.entries(paths)) {
  byId("routes").append(...Object.entries(methods).map((operation) => route(path, ...operation)));
}
