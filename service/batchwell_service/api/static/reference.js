// The OpenAPI document as a page.

import { byId, element, table } from "./dom.js";
import { askJson } from "./service.js";

const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

const modelOf = ({ $ref }) => $ref?.split("/").pop();
const choicesOf = (schema) => schema.anyOf ?? schema.oneOf;

/** In a URL a tuple is written with x between its parts. */
function kind(schema, inUrl) {
  const inner = (each) => (choicesOf(each) ? `(${kind(each, inUrl)})` : kind(each, inUrl));
  if (schema.$ref) return modelOf(schema);
  if ("const" in schema) return String(schema.const);
  if (schema.enum) return schema.enum.join(" | ");
  if (choicesOf(schema)) return choicesOf(schema).map(inner).join(" | ");
  if (schema.prefixItems) return inUrl ? schema.prefixItems.map(({ type }) => type).join(" x ") : `[${schema.prefixItems.map(inner).join("; ")}]`;
  if (schema.items) return `list of ${inner(schema.items)}`;
  if (typeof schema.additionalProperties === "object") return `${inner(schema.additionalProperties)} by name`;
  const bounds = Object.keys(BOUNDS).filter((key) => key in schema);
  const bound = (key) => `${BOUNDS[key]} ${schema[key] >= 2 ** 32 ? `2^${Math.log2(schema[key])}` : schema[key]}`;
  return [schema.type ?? "any", ...bounds.map(bound)].join(", ");
}

/** Descriptions mark code with backticks. */
const prose = (text = "") => text.split("`").map((part, n) => (n % 2 ? element("code", {}, part) : part));

/** Returns the names of the models that a schema holds, at any depth, with the outer ones first. */
function modelsIn(schema, models, found = new Set()) {
  for (const [, name] of JSON.stringify(schema ?? {}).matchAll(/"#\/components\/schemas\/([^"]+)"/g)) {
    if (!found.has(name)) modelsIn(models[name], models, found.add(name));
  }
  return [...found];
}

function answer({ content }, models) {
  const { schema } = content?.["application/json"] ?? {};
  const fields = (name) => Object.entries(models[name].properties ?? {}).map(([field, each]) => [field, kind(each), prose(each.description)]);
  const tables = modelsIn(schema, models).flatMap((name) => table([`Field of ${name}`, "Type", "Meaning"], fields(name)));
  return tables.length ? [element("h3", {}, `Answer: ${kind(schema)}`), ...tables] : [];
}

function route(path, models, method, { description, parameters = [], requestBody, responses, "x-example": example }) {
  const given = parameters.map(({ name, required, schema, description: meaning }) => [
    name, kind(schema, true), required ? "required" : (schema.default ?? ""), meaning ?? "",
  ]);
  const answers = Object.entries(responses).map(([status, { description: meaning, content }]) => [
    status, prose(meaning), Object.keys(content ?? {}).join(", "),
  ]);
  const headers = Object.entries(responses).flatMap(([status, { headers: sent = {} }]) =>
    Object.entries(sent).map(([name, { description: meaning }]) => [name, status, meaning]),
  );
  return element(
    "details",
    { className: "card" },
    element("summary", {}, element("code", {}, `${method.toUpperCase()} ${path}`), element("p", { className: "quiet" }, prose(description))),
    element("pre", {}, example),
    requestBody ? [element("h3", {}, "Body"), element("p", {}, prose(requestBody.description))] : [],
    given.length ? table(["Parameter", "Type", "Default", "Meaning"], given) : [],
    answer(responses[200], models),
    table(["Status", "Meaning", "Type"], answers),
    headers.length ? table(["Response header", "With", "Meaning"], headers) : [],
  );
}

try {
  const { info, paths, components } = await askJson("openapi.json");
  const paragraphs = info.description.split("\n\n").map((text) => element("p", {}, prose(text)));
  byId("routes").append(element("section", { className: "card" }, paragraphs));
  for (const [path, methods] of Object.entries(paths)) {
    byId("routes").append(...Object.entries(methods).map((operation) => route(path, components.schemas, ...operation)));
  }
} catch (error) {
  if (!error.passes) throw error;
  byId("routes").append(element("p", { className: "card refused" }, "The service is down. Load this page again when it is back."));
}
