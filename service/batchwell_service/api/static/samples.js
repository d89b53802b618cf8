// A file of model samples, through the inverse of the recipe on screen.

import { byId, count, element } from "./dom.js";
import { ask } from "./service.js";

let file = null;
let query = null;
let latest = 0;

export function enableSamples() {
  const take = (files) => {
    file = files[0] ?? file;
    byId("drop").scrollIntoView({ block: "center" });
    invert();
  };
  byId("samples").onchange = (event) => take(event.target.files);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    take(event.dataTransfer.files);
  };
}

export function invertSamplesWith(recipeQuery) {
  if (JSON.stringify(query) === JSON.stringify(recipeQuery)) return;
  query = recipeQuery;
  invert();
}

async function invert() {
  if (!file || !query) return;
  const turn = ++latest;
  const parts = await grid().catch((error) => [element("p", { className: "refused" }, error.message)]);
  if (turn !== latest) return;
  URL.revokeObjectURL(byId("samples-result").querySelector("img")?.src);
  byId("samples-result").replaceChildren(...parts);
}

async function grid() {
  const response = await ask("postprocess", query, { method: "POST", body: file });
  const [clipped, nan] = ["Clipped", "Nan"].map((kind) => Number(response.headers.get(`Batchwell-${kind}`)));
  const counts = `${file.name}: ${count(clipped)} values clipped, ${count(nan)} NaN`;
  return [
    element("p", { className: nan ? "refused" : "" }, counts),
    element("img", { src: URL.createObjectURL(await response.blob()), alt: "The samples as a grid" }),
  ];
}
