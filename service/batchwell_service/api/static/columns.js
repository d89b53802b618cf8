// A dataset's columns, and the values of those that hold text.

import { element } from "./dom.js";

const MOST_TEXTS = 8;
const MOST_TEXT_BYTES = 2000;

export function columnChips(info) {
  return Object.entries(info.columns).map(([name, { kind, dtype, shape, variants }]) => {
    const form = [kind, kind === "array" && dtype, shape?.join("×")].filter(Boolean).join(" ");
    const note = variants > 1 ? `${form}, ${variants} variants` : form;
    return element("span", { className: "chip column" }, name, " ", element("span", { className: "quiet" }, note));
  });
}

/** Returns the `columns` that show a split, unless the default does. */
export function shownColumns(info, { split, fingerprint }) {
  if (fingerprint) return null; // `info` describes the latest version
  const stored = split === "holdout" && !info.splits.holdout ? "train" : split;
  const names = Object.keys(info.columns).filter((name) => info.columns[name].splits.includes(stored));
  if (!names.includes("image")) return names.join();
  const texts = names.filter((name) => info.columns[name].kind === "text").slice(0, MOST_TEXTS);
  const columns = ["image", ...(names.includes("label") ? ["label"] : []), ...texts].join();
  return columns === "image,label" ? null : columns;
}

export function textsOf({ plan, tensors }, row) {
  const names = Object.keys(plan.columns).filter((name) => plan.columns[name].kind === "text");
  const entries = names.flatMap((name) => {
    const ends = tensors[`${name}.ends`];
    const bytes = tensors[name].subarray(ends[row - 1] ?? 0, ends[row]);
    // As a stream, it leaves out a character that is cut in two.
    const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(0, MOST_TEXT_BYTES), { stream: true });
    return [element("dt", {}, name), element("dd", { dir: "auto" }, bytes.length > MOST_TEXT_BYTES ? `${text}…` : text)];
  });
  return entries.length ? element("dl", {}, entries) : [];
}
