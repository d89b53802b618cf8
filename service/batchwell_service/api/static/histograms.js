// A batch's shape and log-det, and a histogram of each channel's values.

import { byId, count, decimal, element, setText } from "./dom.js";
import { ofKind } from "./plan.js";
import { range, tensorOf } from "./tensors.js";

const BINS = 64;

export function drawValues(plan, tensors) {
  const columns = ofKind(plan.columns, "image");
  byId("values-card").hidden = !columns.length;
  if (!columns.length) return;
  const charts = columns.flatMap((column) => {
    const images = tensorOf(tensors, column);
    const [, channels, height, width] = images.shape; // with buckets, the plan's are another step's
    const area = height * width;
    const plane = (row, channel) => images.subarray((row * channels + channel) * area).subarray(0, area);
    const names = channels === 1 ? ["grey"] : ["red", "green", "blue"];
    return names.map((name, channel) => histogram(name, columns.length > 1 ? `${column} ${name}` : name, tensors.indices.map((_, row) => plane(row, channel))));
  });
  byId("histograms").replaceChildren(...charts);
  const logDets = tensors.log_det && [...new Set(range([tensors.log_det]).map((nats) => count(Number(nats.toFixed(1)))))];
  setText("summary", `${plan.recipe.dtype} ${tensorOf(tensors, columns[0]).shape.join("×")}${logDets ? ` · log-det ${logDets.join(" to ")}` : ""}`);
}

function histogram(colour, name, planes) {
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
  return element("figure", { className: colour }, element("div", chart, bars), caption);
}
