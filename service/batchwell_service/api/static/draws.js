// One sample: what was done to it in this batch, beside what other epochs do to it.

import { labelOf } from "./columns.js";
import { asPython, byId, changed, element, setText } from "./dom.js";
import { canvasOf, servedPictures } from "./pictures.js";
import { ofKind } from "./plan.js";
import { askJson, datasetPath } from "./service.js";
import { resource, state, update } from "./state.js";
import { askTensors } from "./tensors.js";

const OTHER_EPOCHS = 6;

const drawsOf = resource(async (signal, { dataset, columns }, batchQuery, row, alone, epochs) => {
  const calls = async (query, at) => {
    const drawn = (await askJson(datasetPath(dataset, "draws"), query, { signal }))[at];
    return ofKind(columns, "image").length ? drawn.calls : drawn.mask_calls;
  };
  const draws = [{ calls: await calls(batchQuery, row) }];
  for (const epoch of epochs) {
    const query = { ...alone, epoch };
    const tensors = await askTensors(datasetPath(dataset, "batch"), query, { signal });
    const [pictures] = await servedPictures({ dataset, columns }, query, tensors, signal);
    draws.push({ epoch, pictures, calls: await calls(query, 0) });
  }
  return draws;
});

export function drawSample(batch) {
  const row = batch ? state.sampleRow : null;
  const dialog = byId("sample");
  if (row === null || !batch.served[row]?.length) {
    drawsOf();
    dialog.close();
    return;
  }
  const { dataset, columns, selection } = batch.plan;
  const index = batch.tensors.indices[row];
  const { seed, view, center_crop } = selection;
  const augment = selection.augment || (batch.plan.random_ops && "none"); // an outright false refuses random ops
  const keys = { seed, view, augment, ...(selection.buckets && { buckets: selection.buckets, center_crop }) };
  const alone = { ...batch.recipe, ...batch.source, ...keys, positions: index };
  const epochs = Array.from({ length: OTHER_EPOCHS }, (_, n) => (selection.epoch + 1 + n) % 2 ** 32);
  const outcome = drawsOf({ dataset, columns }, batch.pinned, row, alone, epochs);
  if (!dialog.open) dialog.showModal();
  if (!changed("sample", outcome)) return;

  // With a list, weights or repeats a sample's draws go by its place in the epoch, and not by its index.
  const byPlace = selection.weights || selection.weights_hash || selection.indices_hash || selection.repeats > 1;
  const [own, ...others] = outcome.value ?? [];
  setText("sample-name", `${labelOf(batch, row)} #${index}`);
  setText("sample-status", outcome.loading ? "Loading…" : (outcome.error?.message ?? ""));
  byId("draws").replaceChildren(
    figure("Stored", batch.stored[row]),
    figure("In this batch", batch.served[row], own?.calls),
    ...others.map(({ epoch, pictures, calls }) => figure(byPlace ? "Another draw" : `In epoch ${epoch}`, pictures, calls)),
  );
}

function figure(title, pictures, calls) {
  const spelled = calls?.map(([name, given]) => {
    const parts = Object.entries(given).map(([key, value]) => `${key}=${asPython(value)}`);
    return element("li", {}, element("b", {}, name), `(${parts.join(", ")})`);
  });
  const steps = spelled?.length === 0 ? element("li", { className: "quiet" }, "no operation") : spelled;
  return element("figure", {}, element("h3", {}, title), pictures.map((picture) => canvasOf(picture, title)), element("ol", {}, steps ?? []));
}

byId("sample").onclose = () => byId("sample").open || update({ sampleRow: null });
