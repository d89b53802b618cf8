// The batch that the query names: its pictures in pairs, and the buttons that step through them.

import { shownColumns, textsOf } from "./columns.js";
import { byId, changed, count, element, setText } from "./dom.js";
import { drawValues } from "./histograms.js";
import { canvasOf, servedPictures, storedPictures } from "./pictures.js";
import { askJson, askTensors, datasetPath } from "./service.js";
import { filtered, go, resource, state, update } from "./state.js";

const USUAL = { images: 24, values: 6.3e6 };
const MOST = { images: 256, values: 51e6 };
const NOT_OF_LOADERS = ["positions", "indices_hash", "weights_hash", "class_count"];
const MAX_SIDE = 2048;
const THUMBNAILS = "Resize(128), CenterCrop(128)"; // gives images of mixed sizes one shape

const batchOf = resource(async (signal, info, query, recipeFields) => {
  const path = (route) => datasetPath(info.name, route);
  const forHttp = NOT_OF_LOADERS.find((name) => name in query);
  if (forHttp) throw new Error(`${forHttp}: this page shows what a loader gives, and a loader has no such option`);
  if (query.columns !== undefined && !query.columns.split(",").some((name) => name.trim() === "image")) {
    throw new Error(`This page shows the column image, and here there is only ${query.columns.replaceAll(",", ", ")}. A loader serves any column.`);
  }
  const { image_shape: shape } = await askJson(path("plan"), { ...query, batch_size: 1, step: 0 }, { signal });
  const fitting = ({ images, values }) => Math.max(1, Math.min(images, Math.floor(values / shape.reduce((a, b) => a * b))));
  if (query.batch_size > fitting(MOST)) {
    throw new Error(`batch_size=${query.batch_size}: this page shows up to ${fitting(MOST)} images of this size`);
  }
  query = { ...query, batch_size: query.batch_size ?? String(fitting(USUAL)) };
  // A fingerprint means its oldest version's class names, so the plan is asked for without one.
  const plan = await askJson(path("plan"), query, { signal });
  const ids = plan.selection.classes && { classes: plan.selection.classes.join() };
  const hashes = Object.entries(plan.hashes).map((pair) => pair.join(":")).join();
  const pins = { fingerprint: plan.fingerprint, ...(hashes && { hashes }), columns: Object.keys(plan.columns).join() };
  const pinned = { ...query, ...ids, ...pins };
  const tensors = await askTensors(path("batch"), pinned, { signal });
  const { split, holdout } = plan.selection;
  const source = { ...pins, split: split === "holdout" && holdout ? "train" : split };
  const [stored, served] = await Promise.all([
    storedPictures(info, source, tensors.indices, signal),
    servedPictures(info.name, pinned, tensors.indices.length, signal),
  ]);
  const recipe = filtered(query, ([key]) => recipeFields.includes(key));
  return { plan, query, pinned, source, recipe, tensors, stored, served };
});

/** Fills in what a dataset needs to be shown at all: a split and columns that it has, and one shape. */
export function shownBatch(info, given, service) {
  if (!info) return batchOf();
  const [firstSplit] = Object.keys(info.splits);
  const fits = info.image_shape && Math.max(...info.image_shape) <= MAX_SIDE;
  const shaped = fits || given.size || service.presets[given.recipe]?.ops;
  const needed = { ...(firstSplit !== "train" && { split: firstSplit }), ...(!shaped && { ops: THUMBNAILS }) };
  const columns = shownColumns(info, { split: firstSplit, ...given });
  return batchOf(info, { ...needed, ...(columns && { columns }), ...given }, service.recipeFields);
}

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
  byId("pairs").classList.toggle("large", drawn.served[0].width > 64);
  byId("pairs").replaceChildren(...drawn.tensors.indices.map((_, row) => pair(drawn, row)));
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

export function labelOf({ plan, tensors }, row) {
  if (!tensors.labels) return "";
  const classes = plan.class_names.length;
  const id = plan.recipe.one_hot ? tensors.labels.slice(row * classes, (row + 1) * classes).indexOf(1) : tensors.labels[row];
  return plan.class_names[id] ?? "unlabelled";
}

function pair(batch, row) {
  const label = labelOf(batch, row);
  const pictures = ["stored", "served"].map((kind) => canvasOf(batch[kind][row], `${label}, ${kind}`));
  const button = element("button", { title: "Show its draws", value: row }, pictures);
  const caption = [element("span", {}, label), element("span", { className: "quiet" }, `#${batch.tensors.indices[row]}`)];
  return element("figure", {}, button, element("figcaption", {}, caption), textsOf(batch, row));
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
