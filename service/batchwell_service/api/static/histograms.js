// A batch's shape and log-det, and a histogram of each channel's values.

import { byId, count, decimal, element, setText } from "./dom.js";

const BINS = 64;

export function drawValues(plan, { images, indices, log_det: logDets }) {
  const [channels, height, width] = plan.image_shape;
  const area = height * width;
  const plane = (row, channel) => images.subarray((row * channels + channel) * area).subarray(0, area);
  const names = channels === 1 ? ["grey"] : ["red", "green", "blue"];
  byId("histograms").replaceChildren(...names.map((name, channel) => histogram(name, indices.map((_, row) => plane(row, channel)))));
  const [low, high] = range([logDets]).map((nats) => count(Number(nats.toFixed(1))));
  const shape = [indices.length, ...plan.image_shape].join("×");
  setText("summary", `${plan.recipe.dtype} ${shape} · log-det ${low === high ? low : `${low} to ${high}`}`);
}

function range(planes) {
  let [low, high] = [Infinity, -Infinity];
  for (const plane of planes) {
    for (let n = 0; n < plane.length; n++) {
      low = Math.min(low, plane[n]);
      high = Math.max(high, plane[n]);
    }
  }
  return [low, high];
}

function histogram(name, planes) {
  const [low, high] = range(planes);
  const bins = new Array(BINS).fill(0);
  let sum = 0;
  for (const plane of planes) {
    for (let n = 0; n < plane.length; n++) {
      bins[Math.min(BINS - 1, Math.floor(((plane[n] - low) / (high - low || 1)) * BINS))] += 1;
      sum += plane[n];
    }
  }
  const tallest = Math.max(...bins);
  const bars = bins.map((size) => {
    const bar = element("i", { title: `${count(size)} values` });
    bar.style.height = size ? `max(1px, ${100 * Math.sqrt(size / tallest)}%)` : 0;
    return bar;
  });
  const axis = [decimal(low), `${name}, mean ${decimal(sum / planes.length / planes[0].length)}`, decimal(high)];
  const chart = { className: "bars", role: "img", ariaLabel: `Histogram of the ${name} channel` };
  const caption = element("figcaption", {}, axis.map((text) => element("span", {}, text)));
  return element("figure", { className: name }, element("div", chart, bars), caption);
}
