// Every element is made here, and every string becomes a text node. Nothing is parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) made.append(child);
  return made;
}

const drawnFrom = new Map();

/** Whether a part must be drawn again. To replace a button that is being pressed loses the click. */
export function changed(part, ...inputs) {
  const before = drawnFrom.get(part);
  drawnFrom.set(part, inputs);
  return !before || inputs.some((input, n) => input !== before[n]);
}

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export function table(header, rows) {
  const row = (tag) => (cells) => element("tr", {}, cells.map((cell) => element(tag, {}, Array.isArray(cell) ? cell : String(cell))));
  return element("div", { className: "scrolls" }, element("table", {}, row("th")(header), rows.map(row("td"))));
}

export const count = (number) => number.toLocaleString("en");
export const decimal = (number) => String(Number(number.toPrecision(4)));

export function asPython(value) {
  if (Array.isArray(value)) return `[${value.map(asPython).join(", ")}]`;
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  return typeof value === "number" && !Number.isInteger(value) ? decimal(value) : JSON.stringify(value);
}
