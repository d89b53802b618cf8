// The page's whole state is the address bar's query: `dataset`, and what /batch would be given.

import { SHEET_COLUMNS, showPairs, showValues } from "./batch.js";
import { showAbout, showList } from "./datasets.js";
import { byId, count } from "./dom.js";
import { buildEditor, showGiven, showResolved } from "./editor.js";
import { enableSamples, invertSamplesWith } from "./samples.js";
import { ask, askJson, datasetPath, queryString, readBatch, token } from "./service.js";
import { enableCopying, showSnippets } from "./snippets.js";

const DEFAULT_BATCH = "24";
const MAX_BATCH = 256;
const THUMBNAILS = "Resize(128), CenterCrop(128)"; // gives images of mixed sizes one shape
const MAX_SIDE = 1024;
const POLL_MS = 700;

let recipeFields = null;
let presets = null;
let running = null;
let poll = null;

const state = () => Object.fromEntries(new URLSearchParams(location.search));
const filtered = (query, keep) => Object.fromEntries(Object.entries(query).filter(keep));

function go(query) {
  history.pushState(null, "", `?${queryString(filtered(query, ([, value]) => value))}`);
  refresh();
}

function change(name, value) {
  const keepsPlace = recipeFields.includes(name) || name === "epoch";
  go({ ...state(), ...(keepsPlace ? {} : { step: "" }), [name]: String(value) });
}

async function refresh() {
  running?.abort();
  clearTimeout(poll);
  const { signal } = (running = new AbortController());
  document.body.ariaBusy = true;
  try {
    await show(signal);
    byId("problem").textContent = "";
    byId("view").classList.remove("stale");
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) askForToken();
    else byId("problem").textContent = error.status ? error.message : `Nothing to show: ${error.message}`;
    if (error.status === 503) poll = setTimeout(refresh, POLL_MS);
    byId("view").classList.add("stale");
  }
  document.body.ariaBusy = false;
}

function askForToken() {
  byId("workspace").hidden = true;
  byId("sign-in").hidden = false;
  byId("token-problem").textContent = token.get() ? "That token is wrong." : "";
  byId("token").focus();
}

async function prepare() {
  const [health, openapi, recipes] = await Promise.all(["health", "openapi.json", "recipes"].map((path) => askJson(path)));
  byId("health").textContent = `${health.version} on ${health.backend}`;
  presets = recipes;
  buildEditor(openapi, presets, change);
  recipeFields = ["recipe", ...Object.keys(presets.plain)];
}

async function show(signal) {
  if (!recipeFields) await prepare();
  const datasets = await askJson("datasets", {}, { signal });
  const { dataset: name = "shapes", ...given } = state();
  showList(datasets, name, (dataset) => go({ ...filtered(given, ([key]) => key === "recipe"), dataset }));
  const info = await askJson(`datasets/${encodeURIComponent(name)}`, {}, { signal });
  const splits = Object.keys(info.splits);
  showGiven(given, splits);
  if (info.state !== "ready") {
    byId("view").hidden = true;
    showAbout(info, null, () => download(name));
    if (info.state === "preparing") poll = setTimeout(refresh, POLL_MS);
    return;
  }
  showAbout(info, await askJson(datasetPath(name, "stats"), { split: splits[0] }, { signal }));
  const firstSplit = splits[0] === "train" ? {} : { split: splits[0] };
  const thumbnails = info.image_shape && Math.max(...info.image_shape) <= MAX_SIDE ? {} : { ops: THUMBNAILS };
  const shaped = given.size || presets[given.recipe]?.ops ? {} : thumbnails;
  const query = { ...firstSplit, ...shaped, ...given, batch_size: given.batch_size ?? DEFAULT_BATCH };
  await showBatch(name, query, thumbnails, signal);
}

function download(name) {
  ask(datasetPath(name, "plan")).then(refresh, refresh); // any request for data starts it
  poll = setTimeout(refresh, POLL_MS);
}

async function showBatch(name, query, thumbnails, signal) {
  const get = (route, parameters) => ask(datasetPath(name, route), parameters, { signal });
  const plan = await (await get("plan", query)).json();
  if (plan.selection.batch_size > MAX_BATCH) throw new Error(`give a batch_size of at most ${MAX_BATCH}`);
  const sheet = async (parameters) => {
    const response = await get("preview", { ...parameters, nrow: SHEET_COLUMNS, padding: 0 });
    return createImageBitmap(await response.blob());
  };
  const [stored, served, bytes] = await Promise.all([
    sheet({ ...filtered(query, ([key]) => !recipeFields.includes(key)), ...thumbnails }),
    sheet(query),
    get("batch", query).then((response) => response.arrayBuffer()),
  ]);
  signal.throwIfAborted();
  const batch = readBatch(bytes);
  showResolved(plan);
  showPairs(plan, batch, { stored, served });
  showValues(plan, batch);
  showSnippets(plan.dataset, query);
  const { step, epoch } = plan.selection;
  showStepper("step", step, plan.steps ?? 2 ** 32, `batch ${count(step + 1)}${plan.steps ? ` of ${count(plan.steps)}` : ""}`);
  showStepper("epoch", epoch, 2 ** 32, `epoch ${count(epoch)}`);
  invertSamplesWith({ dataset: name, ...filtered(query, ([key]) => recipeFields.includes(key)) });
  byId("view").hidden = false;
}

function showStepper(name, now, end, text) {
  byId(name).value = text;
  for (const [id, move] of [[`${name}-back`, -1], [`${name}-on`, 1]]) {
    const allowed = (from) => from + move >= 0 && from + move < end;
    byId(id).ariaDisabled = !allowed(now); // `disabled` would take the keyboard's focus away
    byId(id).onclick = () => {
      const from = Number(state()[name] ?? 0);
      if (allowed(from)) change(name, from + move || "");
    };
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("sign-in").hidden = true;
  byId("workspace").hidden = false;
  refresh();
};
byId("reset").onclick = () => go(filtered(state(), ([key]) => key === "dataset" || key === "recipe"));
window.onpopstate = refresh;
enableCopying();
enableSamples();
refresh();
