// Draws the whole page from the state, and keeps looking at the service.

import { drawBatch, shownBatch } from "./batch.js";
import { drawAbout, drawList } from "./datasets.js";
import { byId, setText } from "./dom.js";
import { drawSample } from "./draws.js";
import { drawEditor } from "./editor.js";
import { drawJobs } from "./jobs.js";
import { drawOperations } from "./operations.js";
import { drawProblem } from "./problem.js";
import { drawSamples } from "./samples.js";
import { askJson, token } from "./service.js";
import { drawSnippets } from "./snippets.js";
import { errors, forgetPassingErrors, isLoading, resource, start, state, update } from "./state.js";

const LOOK_EVERY_MS = 1500;
const SILENT_MS = 5000;

const description = resource(async (signal) => {
  const [openapi, presets, operations] = await Promise.all(
    ["openapi.json", "recipes", "ops"].map((path) => askJson(path, {}, { signal })),
  );
  return { openapi, presets, operations, recipeFields: ["recipe", ...Object.keys(presets.plain)] };
});

function draw() {
  const { dataset: name = "shapes", ...given } = state.query;
  const described = state.datasets ? description(state.health) : {};
  const service = described.value;
  const info = state.datasets?.find((each) => each.name === name);
  const ready = service && info?.state === "ready";
  const shown = ready ? shownBatch(info, given, service) : shownBatch();
  const refusal = state.notAdded ?? shown.error ?? described.error;

  setText("health", state.health && !state.outage ? `${state.health.version} on ${state.health.backend}` : "");
  drawList(name);
  drawAbout(name, info);
  if (service) drawEditor(service, info, shown);
  if (service) drawOperations(service, ready ? info : null, given);
  drawBatch(name, shown);
  drawSnippets(shown, service);
  drawSample(shown.value);
  drawSamples(ready && info, given, service, shown.value?.plan.recipe);
  drawJobs();

  const locked = [state.outage, ...errors()].some((error) => error?.status === 401);
  drawSignIn(locked);
  drawProblem(locked ? null : (state.outage ?? refusal));
  document.body.ariaBusy = !locked && !state.outage && (!state.datasets || isLoading());
}

let tokenIsNew = false; // typed, and not yet accepted

function drawSignIn(locked) {
  const wasLocked = byId("workspace").hidden;
  byId("workspace").hidden = locked;
  byId("sign-in").hidden = !locked;
  const refusal = tokenIsNew ? "That token is wrong." : "The service no longer takes this tab's token.";
  setText("token-problem", locked && token.get() ? refusal : "");
  if (locked && !wasLocked) byId("token").focus();
}

let looks = 0;

async function lookAtService() {
  const look = ++looks;
  const get = (path) => askJson(path, {}, { signal: AbortSignal.timeout(SILENT_MS) });
  let seen;
  try {
    seen = { health: await get("health"), datasets: await get("datasets"), jobs: await get("jobs"), outage: null };
  } catch (outage) {
    seen = { outage, jobs: [] };
  }
  if (look !== looks) return;
  setTimeout(() => look === looks && !document.hidden && lookAtService(), LOOK_EVERY_MS);
  if (!seen.outage) {
    tokenIsNew = false;
    forgetPassingErrors();
  }
  update(seen);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = ""; // or the next one would be pasted behind it, unseen
  tokenIsNew = true;
  forgetPassingErrors();
  update({ outage: null });
  lookAtService();
};
byId("to-jobs").onclick = (event) => {
  event.preventDefault(); // a fragment would count as a step of the history
  byId("jobs-card").scrollIntoView();
};
document.onvisibilitychange = () => {
  if (!document.hidden) lookAtService();
};
start(draw);
lookAtService();
