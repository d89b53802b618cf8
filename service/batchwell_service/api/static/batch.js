// One batch: its pictures in pairs, and a histogram of each channel's values.

import { byId, count, decimal, element } from "./dom.js";

export const SHEET_COLUMNS = 16;
const BINS = 64;

/** `sheets` are the stored and the served pictures, each as one grid without padding. */
export function showPairs(plan, batch, sheets) {
  const total = batch.indices.length;
  const columns = Math.min(total, SHEET_COLUMNS);
  const pairs = batch.indices.map((index, n) => {
    const label = plan.class_names[labelOf(plan, batch, n)] ?? "unlabelled";
    const canvases = Object.entries(sheets).map(([kind, sheet]) => {
      const [width, height] = [sheet.width / columns, sheet.height / Math.ceil(total / columns)];
      const canvas = element("canvas", { width, height, role: "img", ariaLabel: `${label}, ${kind}` });
      canvas.getContext("2d").drawImage(sheet, -(n % columns) * width, -Math.floor(n / columns) * height);
      return canvas;
    });
    const caption = [element("span", {}, label), element("span", { className: "quiet" }, `#${index}`)];
    const title = `${label}: log-det ${decimal(batch.log_det[n])}`;
    return element("figure", { title }, ...canvases, element("figcaption", {}, ...caption));
  });
  byId("pairs").replaceChildren(...pairs);
}

function labelOf(plan, batch, n) {
  const classes = plan.class_names.length;
  return plan.recipe.one_hot ? batch.labels.slice(n * classes, (n + 1) * classes).indexOf(1) : batch.labels[n];
}

export function showValues(plan, batch) {
  const [channels, height, width] = plan.image_shape;
  const names = channels === 1 ? ["grey"] : ["red", "green", "blue"];
  const ofChannel = (channel) => batch.images.filter((_, i) => Math.floor(i / (height * width)) % channels === channel);
  byId("histograms").replaceChildren(...names.map((name, channel) => histogram(name, ofChannel(channel))));
  const [low, high] = range(batch.log_det).map((nats) => count(Number(nats.toFixed(1))));
  const logDet = low === high ? low : `${low} to ${high}`;
  const shape = [batch.indices.length, ...plan.image_shape].join("×");
  byId("summary").textContent = `${plan.recipe.dtype} ${shape} · log-det ${logDet}`;
}

function range(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

function histogram(name, values) {
  const [low, high] = range(values);
  const bins = new Array(BINS).fill(0);
  let sum = 0;
  for (const value of values) {
    bins[Math.min(BINS - 1, Math.floor(((value - low) / (high - low || 1)) * BINS))] += 1;
    sum += value;
  }
  const tallest = Math.max(...bins);
  const bars = bins.map((size) => {
    const bar = element("i", { title: `${count(size)} values` });
    bar.style.height = size ? `max(1px, ${100 * Math.sqrt(size / tallest)}%)` : 0;
    return bar;
  });
  const axis = [decimal(low), `${name}, mean ${decimal(sum / values.length)}`, decimal(high)];
  const chart = { className: "bars", role: "img", ariaLabel: `Histogram of the ${name} channel` };
  const caption = element("figcaption", {}, ...axis.map((text) => element("span", {}, text)));
  return element("figure", { className: name }, element("div", chart, ...bars), caption);
}
