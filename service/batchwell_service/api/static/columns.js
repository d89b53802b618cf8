// A dataset's columns, and a sample's values in those that are read and not looked at.

import { count, decimal, element } from "./dom.js";
import { colourOf } from "./masks.js";
import { range, rowOf, tensorOf } from "./tensors.js";

const MOST_TEXT_BYTES = 2000;
const MOST_VALUES = 4; // an array of more is shown as its range
const MOST_CLASSES = 40;

export function columnChips(info) {
  return Object.entries(info.columns).map(([name, { kind, dtype, shape, variants, buckets }]) => {
    const sides = buckets.length ? `in the buckets ${buckets.map((each) => each.join("x"))}` : shape?.join("×");
    const form = [kind, kind === "array" && dtype, sides].filter(Boolean).join(" ");
    const note = variants > 1 ? `${form}, ${variants} variants` : form;
    return element("span", { className: "chip column" }, name, " ", element("span", { className: "quiet" }, note));
  });
}

function text({ tensors }, name, row) {
  const ends = tensors[`${name === "label" ? "labels" : name}.ends`];
  const bytes = tensorOf(tensors, name).subarray(ends[row - 1] ?? 0, ends[row]);
  // As a stream, it leaves out a character that is cut in two.
  const start = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(0, MOST_TEXT_BYTES), { stream: true });
  return bytes.length > MOST_TEXT_BYTES ? `${start}…` : start;
}

function className({ plan, tensors }, name, row) {
  const values = rowOf(tensorOf(tensors, name), row);
  const id = name === "label" && plan.recipe.one_hot ? values.indexOf(1) : values[0];
  return id < 0 ? "unlabelled" : ((name === "label" ? plan.class_names : plan.columns[name].names)[id] ?? String(id));
}

function array({ plan, tensors }, name, row) {
  const { dtype } = plan.columns[name];
  const tensor = tensorOf(tensors, name);
  const parts = rowOf(tensor, row);
  const isComplex = dtype === "complex64";
  const values = isComplex ? Array.from({ length: parts.length / 2 }, (_, n) => Math.hypot(parts[2 * n], parts[2 * n + 1])) : parts;
  const spelled = (value) => (Number.isSafeInteger(value) ? String(value) : Math.abs(value) >= 2 ** 53 ? value.toPrecision(4) : decimal(value));
  const nan = values.reduce((sum, value) => sum + Number.isNaN(value), 0);
  const spread = [nan < values.length && range([values]).map(spelled).join(" to "), nan && `${count(nan)} NaN`];
  const shown = values.length <= MOST_VALUES ? Array.from(values, spelled) : spread.filter(Boolean);
  return `${[dtype, tensor.shape.slice(1).join("×")].join(" ").trim()}: ${isComplex ? "magnitude " : ""}${shown.join(", ")}`;
}

function legend({ tensors, names }, name, row) {
  const ids = [...new Set(rowOf(tensors[name], row))].sort((a, b) => a - b);
  const chips = ids.slice(0, MOST_CLASSES).map((id) => {
    const swatch = element("i");
    if (id) swatch.style.background = `rgb(${colourOf(id)})`;
    return element("span", { className: "chip" }, swatch, names[id] && names[id] !== String(id) ? `${id} ${names[id]}` : String(id));
  });
  return ids.length > MOST_CLASSES ? [...chips, `and ${count(ids.length - MOST_CLASSES)} more`] : chips;
}

const SHOWN = { text, class: className, array, mask: legend };
const hasClassLabel = ({ plan }) => plan.columns.label?.kind === "class";

export const labelOf = (batch, row) => (hasClassLabel(batch) ? className(batch, "label", row) : "");

export function valuesOf(batch, row) {
  const entries = Object.entries(batch.plan.columns).flatMap(([name, { kind }]) => {
    if (kind === "image" || (name === "label" && hasClassLabel(batch))) return [];
    return [element("dt", {}, name), element("dd", { dir: "auto", className: kind }, SHOWN[kind](batch, name, row))];
  });
  return entries.length ? element("dl", {}, entries) : [];
}
