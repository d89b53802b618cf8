// The batch that the query names: its pictures in pairs, and the buttons that step through them.

import { labelOf, valuesOf } from "./columns.js";
import { byId, changed, count, element, setText } from "./dom.js";
import { drawValues } from "./histograms.js";
import { maskNames } from "./masks.js";
import { canvasOf, pictured, servedPictures, storedPictures } from "./pictures.js";
import { completed, planned } from "./plan.js";
import { datasetPath } from "./service.js";
import { filtered, go, resource, state, update } from "./state.js";
import { askTensors } from "./tensors.js";

const MOST_RATIO = 4; // a picture that is thinner than this gets a margin

const batchOf = resource(async (signal, info, asked, recipeFields) => {
  const { plan, query, leftOut } = await planned(info, asked, signal);
  const ids = plan.selection.classes && { classes: plan.selection.classes.join() };
  const hashes = Object.entries(plan.hashes).map((pair) => pair.join(":")).join();
  const pins = { fingerprint: plan.fingerprint, ...(hashes && { hashes }), columns: query.columns };
  const pinned = { ...query, ...ids, ...pins };
  const tensors = await askTensors(datasetPath(info.name, "batch"), pinned, { signal });
  const { split, holdout } = plan.selection;
  const source = { ...pins, split: split === "holdout" && holdout ? "train" : split };
  const [stored, served, names] = await Promise.all([
    storedPictures(info, plan, source, tensors.indices, signal),
    servedPictures(plan, pinned, tensors, signal),
    maskNames(info, plan, tensors, signal),
  ]);
  const recipe = filtered(query, ([key]) => recipeFields.includes(key));
  return { plan, query, leftOut, names, pinned, source, recipe, tensors, stored, served };
});

export const shownBatch = (info, given, service) => (info ? batchOf(info, completed(info, given, service), service.recipeFields) : batchOf());

let drawn = null; // it stays in place, faded, while the next of its dataset loads

export function drawBatch(name, { loading, value, error }) {
  if (value || drawn?.plan.dataset !== name || !(loading || error)) drawn = value;
  byId("loading").hidden = !loading || Boolean(drawn);
  byId("view").hidden = !drawn;
  byId("view").className = value ? "" : loading ? "loading" : "refused";
  if (!drawn) return;
  const { steps } = drawn.plan;
  drawStepper("step", steps ?? 2 ** 32, (step) => `batch ${count(step + 1)}${steps && value ? ` of ${count(steps)}` : ""}`);
  drawStepper("epoch", 2 ** 32, (epoch) => `epoch ${count(epoch)}`);
  if (!changed("batch", drawn)) return;
  const [first, ...more] = drawn.served[0];
  byId("pairs").className = !first ? "plain" : first.width > 64 || more.length ? "large" : "";
  byId("pairs").style.setProperty("--across", more.length ? more.length + 1 : 2);
  document.body.style.setProperty("--ratio", first ? Math.min(MOST_RATIO, Math.max(1 / MOST_RATIO, first.width / first.height)) : 1);
  byId("pairs").replaceChildren(...drawn.tensors.indices.map((_, row) => sample(drawn, row)));
  setText("batch-title", first ? "Stored, and as served" : "As served");
  const bucket = first && drawn.plan.selection.buckets && `bucket ${first.height}×${first.width}`;
  const layout = more.length && `${pictured(drawn.plan).join(" beside ")}, stored above served`;
  setText("batch-note", [bucket, layout, first && "click one for its draws"].filter(Boolean).join(" · "));
  byId("left-out").replaceChildren(...drawn.leftOut.map(([column, reason]) => element("li", {}, element("b", {}, column), ` is left out: ${reason}`)));
  drawValues(drawn.plan, drawn.tensors);
}

function drawStepper(name, end, describe) {
  const now = Number(state.query[name]) || 0;
  setText(name, describe(now));
  for (const [id, to] of [[`${name}-back`, now - 1], [`${name}-on`, now + 1]]) {
    const allowed = to >= 0 && (to < end || to < now);
    byId(id).ariaDisabled = !allowed; // `disabled` would take the keyboard's focus away
    byId(id).onclick = allowed ? () => go({ ...state.query, [name]: to }) : null;
  }
}

function sample(batch, row) {
  const label = labelOf(batch, row);
  const names = pictured(batch.plan);
  const described = (kind, place) => [label, names.length > 1 && names[place], kind].filter(Boolean).join(", ");
  const pictures = ["stored", "served"].flatMap((kind) => batch[kind][row].map((each, place) => canvasOf(each, described(kind, place))));
  const button = pictures.length ? element("button", { value: row }, pictures) : [];
  const caption = [element("span", {}, label), element("span", { className: "quiet" }, `#${batch.tensors.indices[row]}`)];
  return element("figure", {}, button, element("figcaption", {}, caption), valuesOf(batch, row));
}

// Pressing a picture applies what was typed, so the pictures may be replaced before the release.
const rowOf = ({ target }) => target.closest("button")?.value;
const open = (row) => row && update({ sampleRow: Number(row) });
let pressedRow;
byId("pairs").onpointerdown = (event) => {
  pressedRow = event.button === 0 && rowOf(event);
};
byId("pairs").onclick = (event) => {
  open(rowOf(event));
};
byId("pairs").onmouseup = (event) => {
  if (rowOf(event) === pressedRow) open(pressedRow);
};
