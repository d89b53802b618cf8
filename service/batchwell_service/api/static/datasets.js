// The list of datasets, and the card that describes the chosen one.

import { byId, count, decimal, element } from "./dom.js";

const SHOWN_CLASSES = 20;

export function showList(datasets, chosen, choose) {
  const list = byId("datasets");
  const focused = list.contains(document.activeElement) && document.activeElement.value;
  const readyFirst = datasets.toSorted((a, b) => (b.state === "ready") - (a.state === "ready"));
  list.replaceChildren(
    ...readyFirst.map(({ name, state, image_shape: shape, channels }) => {
      const note = element("span", { className: `quiet ${state}` }, shape?.join("×") ?? (channels ? "mixed sizes" : state));
      const button = element("button", { value: name, onclick: () => choose(name) }, name, note);
      button.setAttribute("aria-current", name === chosen);
      return element("li", {}, button);
    }),
  );
  [...list.querySelectorAll("button")].find((button) => button.value === focused)?.focus();
}

export function showAbout(info, stats, download) {
  const body = info.state === "ready" ? facts(info, stats) : waiting(info, download);
  byId("about").replaceChildren(element("h2", { className: "name" }, info.name), ...body);
}

function facts(info, stats) {
  const names = info.class_names;
  const chips = names.slice(0, SHOWN_CLASSES).map((name, id) => element("span", { className: "chip" }, `${id} ${name}`));
  if (names.length > SHOWN_CLASSES) chips.push(`and ${count(names.length - SHOWN_CLASSES)} more`);
  const splits = Object.entries(info.splits).map(([split, size]) => `${split} ${count(size)}`);
  const numbers = Object.entries(stats).map(([name, values]) => `${name} ${values.map(decimal).join(", ")}`);
  const rows = {
    Splits: [splits.join(" · ")],
    Classes: names.length ? chips : ["unlabelled"],
    [`Pixels of ${Object.keys(info.splits)[0]}`]: [numbers.join(" · ")],
  };
  const terms = Object.entries(rows).flatMap(([term, parts]) => [element("dt", {}, term), element("dd", {}, ...parts)]);
  return [element("dl", {}, ...terms)];
}

function waiting({ state, detail, progress }, download) {
  if (progress) {
    const amount = progress.total ? { max: progress.total, value: progress.done } : {};
    const text = `Downloading: ${(progress.done / 1e6).toFixed(1)} MB so far`;
    return [element("label", { className: "row" }, text, element("progress", amount))];
  }
  const parts = [element("p", {}, detail ?? "It is not in the store yet.")];
  if (state === "failed" || !detail) {
    parts.push(element("button", { onclick: download }, detail ? "Try again" : "Download it"));
  }
  return parts;
}
