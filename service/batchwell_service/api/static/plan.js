// What the page asks the service for: the query, with what a dataset needs to be shown at all.

import { askJson, datasetPath } from "./service.js";

const USUAL = { samples: 24, values: 6.3e6 };
const MOST = { samples: 256, values: 51e6 };
const MOST_COLUMNS = 24;
const KINDS = ["image", "mask", "text", "class", "array"];
const NOT_OF_LOADERS = ["positions", "indices_hash", "weights_hash", "order_hash", "bucket_offsets", "class_count", "wire", "axes"];
const MAX_SIDE = 2048;
const THUMBNAILS = "Resize(128), CenterCrop(128)"; // gives images of mixed sizes one shape

export const ofKind = (columns, ...kinds) => Object.keys(columns).filter((name) => kinds.includes(columns[name].kind));

/** A column of images has its stored shape in a plan. */
export const servedShape = ({ columns, image_shape }, name) => (columns[name]?.kind === "image" ? image_shape : columns[name]?.shape);

/** Returns the split's columns: those that are always shown, and the others. */
function columnsOf(info, { split = Object.keys(info.splits)[0] }) {
  const stored = split === "holdout" && !info.splits.holdout ? "train" : split;
  const first = ["image", "label", "path"].filter((name) => Object.hasOwn(info.columns, name));
  const all = [...new Set([...first, ...KINDS.flatMap((kind) => ofKind(info.columns, kind))])];
  const names = all.filter((name) => info.columns[name].splits.includes(stored));
  const lead = names.find((name) => ["image", "mask"].includes(info.columns[name].kind)) ?? names[0];
  const always = names.filter((name) => name === lead || name === "label").sort((a, b) => (b === lead) - (a === lead));
  return [always, names.filter((name) => !always.includes(name))];
}

/** Returns the query with a split that the dataset has, and one shape for its pictures. */
export function completed(info, given, { presets }) {
  const [split] = Object.keys(info.splits);
  const asked = given.columns?.split(",") ?? columnsOf(info, given)[0];
  const picture = asked.map((name) => info.columns[name]).find((each) => ["image", "mask"].includes(each?.kind));
  const fits = !picture || (picture.shape && Math.max(...picture.shape) <= MAX_SIDE);
  const shaped = fits || given.size || (given.buckets ?? "none") !== "none" || presets[given.recipe]?.ops;
  return { ...(split !== "train" && { split }), ...(!shaped && { ops: THUMBNAILS }), ...given };
}

export const planOfOne = (name, query, signal) => askJson(datasetPath(name, "plan"), { ...query, batch_size: 1, step: 0 }, { signal });

/** Returns a plan of all the columns that can be served together, and why each other one cannot. */
async function withColumns(info, query, signal) {
  const [always, others] = columnsOf(info, query);
  // `info` describes the latest version, and a fingerprint may name another.
  if (query.columns || query.fingerprint || !always.length) return { plan: await planOfOne(info.name, query, signal), leftOut: [] };
  const attempt = (columns) =>
    planOfOne(info.name, { ...query, columns: columns.join() }, signal).then(
      (plan) => ({ plan }),
      (error) => ([413, 422].includes(error.status) ? { error } : Promise.reject(error)),
    );
  const leftOut = others.splice(MOST_COLUMNS).map((name) => [name, "there are too many to show: name it in columns"]);
  let best = await attempt([...always, ...others]);
  if (best.error && others.length) {
    const { message } = best.error;
    best = await attempt(always);
    for (const name of best.error?.message === message ? [] : others) {
      const tried = await attempt([...(best.plan ? Object.keys(best.plan.columns) : always), name]);
      if (tried.plan) best = tried;
      else leftOut.push([name, tried.error.message.replace(/^columns: /, "")]);
    }
  }
  if (best.error) throw best.error;
  return { plan: best.plan, leftOut };
}

/** Returns the plan of the batch to show, the query that gave it, and the columns left out. */
export async function planned(info, query, signal) {
  const forHttp = NOT_OF_LOADERS.find((name) => name in query);
  if (forHttp) throw new Error(`${forHttp}: this page shows a loader's batches as they are by default, and takes no such option`);
  const { plan: one, leftOut } = await withColumns(info, query, signal);
  const size = (shape) => (shape ?? []).reduce((a, b) => a * b, 1);
  const largest = (name) => Math.max(...(Object.hasOwn(one.bucket_shapes, name) ? one.bucket_shapes[name] : [servedShape(one, name)]).map(size));
  const each = Object.keys(one.columns).reduce((sum, column) => sum + largest(column), 0);
  const fitting = ({ samples, values }) => Math.max(1, Math.min(samples, Math.floor(values / each)));
  if (query.batch_size > fitting(MOST)) {
    const what = ofKind(one.columns, "image").length ? "images" : "samples";
    throw new Error(`batch_size=${query.batch_size}: this page shows up to ${fitting(MOST)} ${what} of this size`);
  }
  query = { ...query, columns: Object.keys(one.columns).join(), batch_size: query.batch_size ?? String(fitting(USUAL)) };
  // A fingerprint means its oldest version's class names, so the plan is asked for without one.
  return { plan: await askJson(datasetPath(info.name, "plan"), query, { signal }), query, leftOut };
}
