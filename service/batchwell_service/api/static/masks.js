// Masks as pictures, in the colours of `loader.grid`, and the names of their ids.

import { ofKind } from "./plan.js";
import { datasetPath } from "./service.js";
import { askTensors } from "./tensors.js";

/** A dataset's class names are its masks' only if no label uses them. */
export async function maskNames(info, plan, { labels }, signal) {
  if (!ofKind(plan.columns, "mask").length || !plan.class_names.length) return [];
  const isUsed = (ids) => ids?.some((id) => id >= 0);
  const { kind, splits } = info.columns.label ?? {};
  if (kind !== "class") return plan.class_names;
  if (isUsed(labels)) return [];
  for (const split of splits) {
    if (isUsed((await askTensors(datasetPath(info.name, "labels"), { split }, { signal })).labels)) return [];
  }
  return plan.class_names;
}

/** Pascal VOC's palette deals an id's bits out to the channels. */
export function colourOf(id) {
  const rgb = [0, 0, 0];
  for (let bit = 0; bit < 16; bit++) rgb[bit % 3] |= ((id >> bit) & 1) << (7 - Math.floor(bit / 3));
  return rgb;
}

/** Over a picture, the id 0 is clear and the others half so. */
export function maskPicture(ids, height, width, under) {
  const context = new OffscreenCanvas(width, height).getContext("2d");
  if (under) context.drawImage(under, 0, 0);
  const image = context.getImageData(0, 0, width, height);
  const colours = [];
  for (let pixel = 0; pixel < ids.length; pixel++) {
    const id = ids[pixel];
    image.data[4 * pixel + 3] = 255;
    if (!id) continue;
    const rgb = (colours[id] ??= colourOf(id));
    for (let n = 0; n < 3; n++) image.data[4 * pixel + n] = under ? (image.data[4 * pixel + n] + rgb[n]) >> 1 : rgb[n];
  }
  return createImageBitmap(image);
}
