// The OpenAPI document as a page.

import { byId, element, table } from "./dom.js";
import { askJson } from "./service.js";

const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

function kind(schema) {
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.items) return `list of ${kind(schema.items)}`;
  const bounds = Object.keys(BOUNDS).filter((key) => key in schema);
  const bound = (key) => `${BOUNDS[key]} ${schema[key] >= 2 ** 32 ? `2^${Math.log2(schema[key])}` : schema[key]}`;
  return [schema.type, ...bounds.map(bound)].join(", ");
}

/** Descriptions mark code with backticks. */
const prose = (text = "") => text.split("`").map((part, n) => (n % 2 ? element("code", {}, part) : part));

function route(path, method, { description, parameters = [], requestBody, responses, "x-example": example }) {
  const given = parameters.map(({ name, required, schema, description: meaning }) => [
    name, kind(schema), required ? "required" : (schema.default ?? ""), meaning ?? "",
  ]);
  const answers = Object.entries(responses).map(([status, { description: meaning, content }]) => [
    status, meaning, Object.keys(content ?? {}).join(", "),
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
    table(["Status", "Meaning", "Type"], answers),
    headers.length ? table(["Response header", "With", "Meaning"], headers) : [],
  );
}

try {
  const { info, paths } = await askJson("openapi.json");
  const paragraphs = info.description.split("\n\n").map((text) => element("p", {}, prose(text)));
  byId("routes").append(element("section", { className: "card" }, paragraphs));
  for (const [path, methods] of Object.entries(paths)) {
    byId("routes").append(...Object.entries(methods).map((operation) => route(path, ...operation)));
  }
} catch (error) {
  if (!error.passes) throw error;
  byId("routes").append(element("p", { className: "card refused" }, "The service is down. Load this page again when it is back."));
}
