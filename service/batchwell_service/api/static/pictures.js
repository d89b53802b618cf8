// Pictures of samples, as they are stored and as they are served. A sample has one for each
// column of images, and then one for each of masks, which is laid over its first image.

import { element } from "./dom.js";
import { maskPicture } from "./masks.js";
import { ofKind } from "./plan.js";
import { ask, datasetPath } from "./service.js";
import { askTensors, rowOf } from "./tensors.js";

const SHEET_COLUMNS = 8;
const LONG_SIDE = 192; // larger originals are scaled down to this, and keep their shape

export const pictured = ({ columns }) => [...ofKind(columns, "image"), ...ofKind(columns, "mask")];

/** `images` has each column's pictures, and `masks` each column's `[ids, height, width]`. */
function bySample(total, images, masks) {
  const sample = (_, row) => [...images.map((each) => each[row]), ...masks.map((each) => maskPicture(...each[row], images[0]?.[row]))];
  return Promise.all(Array.from({ length: total }, sample).map((pictures) => Promise.all(pictures)));
}

export async function storedPictures(info, plan, source, indices, signal) {
  const [images, masks] = ["image", "mask"].map((kind) => ofKind(plan.columns, kind));
  if (!pictured(plan).length) return bySample(indices.length, [], []);
  const shape = info.columns[pictured(plan)[0]]?.shape;
  const small = shape && Math.max(...shape) <= LONG_SIDE;
  const get = (ops) => {
    const form = { columns: pictured(plan).join(), wire: "ragged", ...(images.length && { recipe: "raw" }), ...(ops && { ops }) };
    return askTensors(datasetPath(info.name, "batch"), { ...source, ...form, positions: indices.join() }, { signal });
  };
  const scaled = `Resize(${LONG_SIDE - 1}, max_size=${LONG_SIDE})`;
  // An image that is too thin to be scaled down has the whole split refused.
  const tensors = await get(!small && scaled).catch((error) => (error.status === 422 ? get() : Promise.reject(error)));
  const apart = (values, shapes) => {
    let start = 0;
    return indices.map((_, row) => {
      const sides = rowOf(shapes, row);
      return [values.subarray(start, (start += sides.reduce((a, b) => a * b))), ...sides];
    });
  };
  const bitmaps = (name) => {
    const prefix = name === "image" ? "" : `${name}.`;
    return Promise.all(apart(tensors[`${prefix}pixels`], tensors[`${prefix}shapes`]).map((each) => createImageBitmap(asImage(...each))));
  };
  const ids = masks.map((name) => apart(tensors[name], tensors[`${name}.shapes`]));
  return bySample(indices.length, await Promise.all(images.map(bitmaps)), ids);
}

function asImage(levels, channels, height, width) {
  const image = new ImageData(width, height);
  const area = height * width;
  image.data.fill(255);
  for (let colour = 0; colour < 3; colour++) {
    const plane = levels.subarray((colour % channels) * area);
    for (let pixel = 0; pixel < area; pixel++) image.data[4 * pixel + colour] = plane[pixel];
  }
  return image;
}

/** `tensors` are the query's batch. The service undoes the recipe, and sends a grid of the first column of images. */
export async function servedPictures(plan, query, tensors, signal) {
  const total = tensors.indices.length;
  const undone = async (name) => {
    const columns = [...new Set([name, ...Object.keys(plan.columns)])].join();
    const { body } = await ask(datasetPath(plan.dataset, "preview"), { ...query, columns, nrow: SHEET_COLUMNS, padding: 0 }, { signal });
    const sheet = await createImageBitmap(body);
    const across = Math.min(total, SHEET_COLUMNS);
    const [width, height] = [sheet.width / across, sheet.height / Math.ceil(total / across)];
    const cell = (_, n) => createImageBitmap(sheet, (n % across) * width, Math.floor(n / across) * height, width, height);
    return Promise.all(Array.from({ length: total }, cell));
  };
  const ids = (name) => tensors.indices.map((_, row) => [rowOf(tensors[name], row), ...tensors[name].shape.slice(1)]);
  return bySample(total, await Promise.all(ofKind(plan.columns, "image").map(undone)), ofKind(plan.columns, "mask").map(ids));
}

export function canvasOf(picture, description) {
  const { width, height } = picture;
  const className = Math.max(width, height) <= 64 ? "small" : "";
  const canvas = element("canvas", { width, height, className, role: "img", ariaLabel: description, title: description });
  canvas.getContext("2d").drawImage(picture, 0, 0);
  return canvas;
}
