// Whether the range of a model's samples suggests another recipe than the one on screen.

import { decimal } from "./dom.js";

// How far the two ends may be off, together, as a share of a recipe's range.
const FITS = 0.2;
const DOES_NOT_FIT = 0.4;

function rangeOf({ logit, low, high, mean, std }) {
  const ends = logit ? [logit, 1 - logit].map((x) => Math.log(x / (1 - x))) : [low, high];
  const values = (mean ?? [0]).flatMap((centre, channel) => ends.map((y) => (y - centre) / (std?.[channel] ?? 1)));
  return [Math.min(...values), Math.max(...values)];
}

/** `recipe` is resolved. `presets` are too, unless they need the dataset's statistics. */
export function rangeHint([low, high], recipe, presets) {
  const levelsAsValues = (each) => (each.dtype === "uint8" ? { ...each, high: 255 } : each);
  const misfit = (each) => {
    const [from, to] = rangeOf(levelsAsValues(each));
    return (Math.abs(low - from) + Math.abs(high - to)) / (to - from);
  };
  const fitting = Object.keys(presets).filter((name) => {
    const { normalize, dtype } = presets[name];
    return normalize === "none" && dtype !== "uint8" && misfit(presets[name]) < FITS;
  });
  if (misfit(recipe) < DOES_NOT_FIT || !fitting.length) return "";
  const [seen, expected] = [[low, high], rangeOf(levelsAsValues(recipe))].map((ends) => ends.map(decimal).join(" to "));
  return `The values run from ${seen}, and this recipe's from ${expected}. They fit the preset ${fitting.join(" or ")}.`;
}
