// Pictures of samples, as they are stored and as they are served.

import { element } from "./dom.js";
import { ask, askTensors, datasetPath } from "./service.js";

const SHEET_COLUMNS = 8;
const LONG_SIDE = 192; // larger originals are scaled down to this, and keep their shape

export async function storedPictures(info, { fingerprint, split }, indices, signal) {
  const source = { fingerprint, split, columns: "image" };
  const small = info.image_shape && Math.max(...info.image_shape) <= LONG_SIDE;
  const get = (ops) => {
    const query = { ...source, recipe: "raw", wire: "ragged", positions: indices.join(), ...(ops && { ops }) };
    return askTensors(datasetPath(info.name, "batch"), query, { signal });
  };
  const scaled = `Resize(${LONG_SIDE - 1}, max_size=${LONG_SIDE})`;
  // An image that is too thin to be scaled down has the whole split refused.
  const { shapes, pixels } = await get(!small && scaled).catch((error) => (error.status === 422 ? get() : Promise.reject(error)));
  let start = 0;
  const images = indices.map((_, row) => {
    const [channels, height, width] = shapes.slice(3 * row, 3 * row + 3);
    return asImage(pixels.subarray(start, (start += channels * height * width)), channels, height, width);
  });
  return Promise.all(images.map((image) => createImageBitmap(image)));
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

/** The service undoes the recipe, and sends the batch as one grid. */
export async function servedPictures(name, query, total, signal) {
  const { body } = await ask(datasetPath(name, "preview"), { ...query, nrow: SHEET_COLUMNS, padding: 0 }, { signal });
  const sheet = await createImageBitmap(body);
  const columns = Math.min(total, SHEET_COLUMNS);
  const [width, height] = [sheet.width / columns, sheet.height / Math.ceil(total / columns)];
  const cell = (_, n) => createImageBitmap(sheet, (n % columns) * width, Math.floor(n / columns) * height, width, height);
  return Promise.all(Array.from({ length: total }, cell));
}

export function canvasOf(picture, description) {
  const { width, height } = picture;
  const className = Math.max(width, height) <= 64 ? "small" : "";
  const canvas = element("canvas", { width, height, className, role: "img", ariaLabel: description });
  canvas.getContext("2d").drawImage(picture, 0, 0);
  return canvas;
}
