// One sample: what was done to it in this batch, beside what other epochs do to it.

import { labelOf } from "./batch.js";
import { asPython, byId, changed, element, setText } from "./dom.js";
import { canvasOf, servedPictures } from "./pictures.js";
import { askJson, datasetPath } from "./service.js";
import { resource, state, update } from "./state.js";

const OTHER_EPOCHS = 6;

const drawsOf = resource(async (signal, name, batchQuery, row, alone, epochs) => {
  const calls = async (query, at) => (await askJson(datasetPath(name, "draws"), query, { signal }))[at].calls;
  const draws = [{ calls: await calls(batchQuery, row) }];
  for (const epoch of epochs) {
    const [picture] = await servedPictures(name, { ...alone, epoch }, 1, signal);
    draws.push({ epoch, picture, calls: await calls({ ...alone, epoch }, 0) });
  }
  return draws;
});

export function drawSample(batch) {
  const row = batch ? state.sampleRow : null;
  const dialog = byId("sample");
  if (row === null || row >= batch.served.length) {
    drawsOf();
    dialog.close();
    return;
  }
  const { dataset, selection } = batch.plan;
  const index = batch.tensors.indices[row];
  // A seed may be too large for a JavaScript number, so it is taken from the query's text.
  const keys = { seed: batch.query.seed ?? 0, view: selection.view, augment: batch.query.augment ?? "none" };
  const alone = { ...batch.recipe, ...batch.source, ...keys, positions: index };
  const epochs = Array.from({ length: OTHER_EPOCHS }, (_, n) => (selection.epoch + 1 + n) % 2 ** 32);
  const outcome = drawsOf(dataset, batch.pinned, row, alone, epochs);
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
    ...others.map(({ epoch, picture, calls }) => figure(byPlace ? "Another draw" : `In epoch ${epoch}`, picture, calls)),
  );
}

function figure(title, picture, calls) {
  const spelled = calls?.map(([name, given]) => {
    const parts = Object.entries(given).map(([key, value]) => `${key}=${asPython(value)}`);
    return element("li", {}, element("b", {}, name), `(${parts.join(", ")})`);
  });
  const steps = spelled?.length === 0 ? element("li", { className: "quiet" }, "no operation") : spelled;
  return element("figure", {}, element("h3", {}, title), canvasOf(picture, title), element("ol", {}, steps ?? []));
}

byId("sample").onclose = () => byId("sample").open || update({ sampleRow: null });
