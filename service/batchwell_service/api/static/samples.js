// A file of model samples, through the inverse of the recipe on screen.

import { byId, changed, count, element } from "./dom.js";
import { planOfOne } from "./plan.js";
import { rangeHint } from "./ranges.js";
import { ask } from "./service.js";
import { filtered, resource, state, update } from "./state.js";

const HOW = 'Save the samples with np.save("samples.npy", samples), as an array of the shape (B, C, H, W).';
const PICTURES = /^(\x89PNG|\xff\xd8\xff|GIF8|RIFF|BM|II\*|MM\0\*)/;

const SHOWN = 64;

let drops = 0;
let scrolledFor = 0;

const gridOf = resource(async (signal, _drop, query, maxBytes) => {
  const { dropped } = state;
  // It is read once, since the file may be overwritten while the recipe is still being edited.
  const body = await (dropped.content ??= read(dropped, maxBytes));
  const post = (axes) => ask("postprocess", { ...query, axes, first: SHOWN }, { method: "POST", body, signal });
  const { headers, body: png } = await post("NCHW").catch((error) => (error.message.includes("axes=NHWC") ? post("NHWC") : Promise.reject(error)));
  const [clipped, nan, total] = ["Clipped", "Nan", "Samples"].map((kind) => Number(headers.get(`Batchwell-${kind}`)));
  const ends = headers.get("Batchwell-Range")?.split(",").map(Number);
  // The presets that normalize by the dataset's statistics have no range until they are resolved.
  const standard = await planOfOne(query.dataset, { recipe: "standard", columns: "image", ops: "CenterCrop(1)" }, signal).catch(() => null);
  const image = element("img", { src: URL.createObjectURL(png), alt: "The samples as a grid" });
  await image.decode().catch(() => {}); // so that it has its height when it is scrolled to
  return { clipped, nan, total, ends, image, resolved: standard && { standard: standard.recipe } };
});

async function read({ files, isFolder }, maxBytes) {
  const refuse = (what) => Promise.reject(new Error(`${what}. ${HOW}`));
  const [file] = files;
  if (files.length > 1) return refuse(`these are ${files.length} files, and the page takes one`);
  if (isFolder) return refuse("it is a folder");
  if (!file.size) return refuse("it is empty");
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 9).arrayBuffer()));
  if (!start.startsWith("\x93NUMPY") && start[8] !== "{") {
    if (PICTURES.test(start)) return refuse("it is a picture, and not a model's values");
    if (/\.npz$/i.test(file.name)) return refuse("it is an .npz, which is an archive of arrays");
    if (/\.(pth?|ckpt)$/i.test(file.name)) return refuse("it is from torch.save, which only Python can read");
    return refuse("it is neither a .npy nor a .safetensors file");
  }
  if (file.size > maxBytes) {
    throw new Error(`it has ${count(file.size)} bytes, and the service takes ${count(maxBytes)}. Save fewer, such as samples[:64].`);
  }
  return new Blob([await file.arrayBuffer()]);
}

export function drawSamples(info, given, service, shownRecipe) {
  const { dropped } = state;
  let outcome;
  if (dropped && info) {
    const recipe = filtered(given, ([key]) => service.recipeFields.includes(key));
    const { content } = service.openapi.paths["/postprocess"].post.requestBody;
    const query = { dataset: info.name, fingerprint: given.fingerprint ?? info.fingerprint, ...recipe };
    outcome = gridOf(dropped.number, query, content["application/octet-stream"].schema.maxLength);
  } else {
    outcome = gridOf();
  }
  if (!changed("samples", dropped, outcome, shownRecipe) || !dropped) return;

  const { loading, value, error } = outcome;
  const result = byId("samples-result");
  const part = value?.total > SHOWN ? ` in ${count(value.total)} samples, of which these are the first ${SHOWN}` : "";
  const counts = value && `${count(value.clipped)} values clipped, ${count(value.nan)} NaN${part}`;
  const hint = value?.ends && shownRecipe && rangeHint(value.ends, shownRecipe, { ...service.presets, ...value.resolved });
  const text = loading ? "undoing the recipe…" : (counts ?? error?.message ?? "choose a dataset that is ready");
  const names = dropped.files.slice(0, 3).map(({ name }) => name).join(", ");
  const earlier = result.querySelector("img");
  if (earlier && earlier !== value?.image) URL.revokeObjectURL(earlier.src);
  const summary = element("p", { className: error || value?.nan ? "refused" : "" }, `${names}: ${text}`);
  result.replaceChildren(summary, hint ? element("p", { className: "refused" }, hint) : "", value?.image ?? "");
  if (scrolledFor !== dropped.number) requestAnimationFrame(() => result.scrollIntoView({ block: "nearest" }));
  if (!loading && !error?.passes) scrolledFor = dropped.number;
}

function take(files, isFolder) {
  if (files.length) update({ dropped: { number: ++drops, files: [...files], isFolder }, sampleRow: null });
}

byId("samples").onchange = ({ target }) => {
  take(target.files, false);
  target.value = ""; // or choosing the same file again would be no change
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  const { files, items } = event.dataTransfer;
  if (files.length) event.preventDefault();
  take(files, [...items].some((item) => item.webkitGetAsEntry()?.isDirectory));
};
