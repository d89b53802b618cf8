// The list of datasets, and the card that describes the chosen one.

import { columnChips } from "./columns.js";
import { byId, changed, count, decimal, element } from "./dom.js";
import { ofKind } from "./plan.js";
import { ask, askJson, datasetPath } from "./service.js";
import { filtered, go, resource, state, update } from "./state.js";

// The service reports a failed download for a second, and only then tries again.
const FAILURE_MS = 1100;

// These name a dataset's samples, classes or columns, and would mean others in another one.
const OF_ONE_DATASET = [
  "split", "holdout", "classes", "per_class", "subset_seed", "limit", "variant", "columns", "fingerprint", "hashes", "step", "offset",
];

const statsOf = resource((signal, name, query) => askJson(datasetPath(name, "stats"), query, { signal }));

export function drawList(chosen) {
  const list = byId("datasets");
  const readyFirst = (state.datasets ?? []).toSorted((a, b) => (b.state === "ready") - (a.state === "ready"));
  const rows = readyFirst.map((info) => [info.name, info.state, info.image_shape?.join("×") ?? (info.channels ? "mixed sizes" : info.state)]);
  if (changed("datasets", JSON.stringify(rows))) {
    const focused = list.contains(document.activeElement) && document.activeElement.value;
    list.replaceChildren(
      ...rows.map(([dataset, className, note]) => {
        const onclick = ({ currentTarget }) => currentTarget.ariaCurrent === "true" || choose(dataset);
        return element("li", {}, element("button", { value: dataset, onclick }, dataset, element("span", { className }, note)));
      }),
    );
    [...list.querySelectorAll("button")].find((button) => button.value === focused)?.focus();
  }
  for (const button of list.querySelectorAll("button")) button.ariaCurrent = button.value === chosen;
}

/** The recipe comes along, unless there are no pictures for it to act on. */
function choose(dataset) {
  const { state: readiness, columns } = state.datasets.find(({ name }) => name === dataset);
  const takesRecipes = readiness !== "ready" || ofKind(columns, "image", "mask").length;
  go({ ...filtered(state.query, ([name]) => takesRecipes && !OF_ONE_DATASET.includes(name)), dataset });
}

const hasImages = (info) => info.columns.image?.splits.includes(Object.keys(info.splits)[0]);

export function drawAbout(name, info) {
  const ready = info?.state === "ready";
  const [split] = Object.keys(info?.splits ?? {});
  const stats = ready && hasImages(info) ? statsOf(name, { split, columns: "image", fingerprint: info.fingerprint }) : statsOf();
  const starting = state.starting === name;
  if (!changed("about", name, JSON.stringify(info), stats, starting, !state.datasets)) return;
  const body = ready ? facts(info, stats) : waiting(info, starting);
  byId("about").replaceChildren(element("h2", { className: "name" }, name), ...body);
}

function facts(info, { value: stats, error }) {
  const chips = info.class_names.map((name, id) => {
    const named = name === String(id) ? [] : [" ", name];
    return element("span", { className: "chip" }, element("span", { className: "quiet" }, String(id)), named);
  });
  const splits = Object.entries(info.splits).map(([split, size]) => `${split} ${count(size)}`);
  const numbers = Object.entries(stats ?? {}).map(([name, values]) => `${name} ${values.map(decimal).join(", ")}`);
  const rows = {
    Splits: splits.join(" · "),
    Columns: columnChips(info),
    Classes: chips.length ? chips : "unlabelled",
    ...(hasImages(info) && { [`Pixels of ${Object.keys(info.splits)[0]}`]: numbers.join(" · ") || (error?.message ?? "…") }),
  };
  return [element("dl", {}, Object.entries(rows).flatMap(([term, parts]) => [element("dt", {}, term), element("dd", {}, parts)]))];
}

function waiting(info, starting) {
  const sentence = (text) => element("p", {}, text);
  if (!info) return state.datasets ? [sentence("The service has no dataset of this name. It will appear here if you import it.")] : [];
  const { name, detail, progress } = info;
  if (progress || starting) {
    const amount = progress?.total ? { max: progress.total, value: progress.done } : {};
    const text = progress ? `Downloading: ${(progress.done / 1e6).toFixed(1)} MB so far` : "Starting…";
    return [element("label", { className: "row" }, text, element("progress", amount))];
  }
  const button = (text, delay) => element("button", { onclick: () => download(name, delay) }, text);
  if (info.state === "failed") return [sentence("It cannot be served."), sentence(detail), button("Try again", FAILURE_MS)];
  return detail ? [sentence(detail)] : [sentence("It is not in the store yet."), button("Download it", 0)];
}

async function download(name, delay) {
  update({ starting: name });
  await new Promise((resolve) => setTimeout(resolve, delay));
  await ask(datasetPath(name, "plan")).catch(() => {}); // any request for data starts it, and the list tells the rest
  const datasets = await askJson("datasets").catch(() => state.datasets);
  update({ datasets, starting: state.starting === name ? null : state.starting });
}
