// The operations in force, a preset's included, as rows that can be edited, moved and removed.

import { asPython, byId, changed, element, setText } from "./dom.js";
import { completed, ofKind, planned, planOfOne, servedShape } from "./plan.js";
import { filtered, go, resource, state, update } from "./state.js";
import { unbracketed } from "./typed.js";

const EXAMPLE_SIDE = 32; // the examples of /ops are for images of this side
const SIDE_IF_MIXED = 128;
const CHARACTERS_IN_A_LINE = 23;
const DECIDE_A_PRESETS_OPS = ["recipe", "size", "flip", "augment", "split", "holdout", "fingerprint"];

/** Splits at the commas outside brackets and quotes, and drops Python's comments. */
function rowsOf(text) {
  const rows = [""];
  let depth = 0;
  for (const [token] of text.matchAll(/"[^"]*"|'[^']*'|#.*|[^]/g)) {
    depth += "([".includes(token) - ")]".includes(token);
    if (token === "," && depth === 0) rows.push("");
    else if (token[0] !== "#") rows[rows.length - 1] += token;
  }
  return rows.map((row) => row.trim()).filter((row) => row && !/^none$/i.test(row));
}

/** A preset's operations depend on the dataset and on other fields, so the service is asked. */
async function presetRows(signal, info, query) {
  const columns = ofKind(info.columns, "image").slice(0, 1).join();
  const asked = { ...filtered(query, ([name]) => DECIDE_A_PRESETS_OPS.includes(name)), normalize: "none", ...(columns && { columns }) };
  return rowsOf((await planOfOne(info.name, asked, signal)).recipe.ops ?? "");
}

/** Returns the rows, or null where they are a preset's. */
function ownRows({ ops, size, recipe }, { presets }) {
  if (ops === undefined && presets[recipe]?.ops) return null;
  return rowsOf(ops ?? (size && size !== "none" ? `Resize(${size})` : ""));
}

const nameOf = (row) => row.match(/^\w*/)[0];

/** Scales the lengths that an example gives by position. */
function fitted(row, side, operations) {
  const { kind, arguments: [first] } = operations[nameOf(row)];
  if (kind !== "geometry" || first?.name === "degrees") return row;
  const scale = (length) => Math.max(1, Math.round((length * side) / EXAMPLE_SIDE));
  return row.replace(/^[^=]*/, (positional) => positional.replace(/(?<![\w.])\d+(?![\w.])/g, scale));
}

/** Returns the rows with an operation's example among them, once the service has accepted them. */
async function withExample(signal, info, given, name, service) {
  const { operations } = service;
  const query = completed(info, given, service);
  const rows = ownRows(query, service) ?? (await presetRows(signal, info, query));
  const planFor = async (list) => (await planned(info, { ...query, size: "none", ops: list.join(", ") || "none" }, signal)).plan;
  const before = await planFor(rows).catch(() => null);
  const shape = before && servedShape(before, ofKind(before.columns, "image", "mask")[0]);
  const side = shape ? Math.min(...shape.slice(-2)) : SIDE_IF_MIXED;
  const erasing = operations[name].kind === "erasing" ? -1 : rows.findIndex((row) => operations[nameOf(row)]?.kind === "erasing");
  const example = rowsOf(operations[name].example).map((row) => fitted(row, side, operations));
  const list = rows.toSpliced(erasing < 0 ? rows.length : erasing, 0, ...example);
  await planFor(list);
  return list;
}

const ofPreset = resource(presetRows);
// As a resource it starts again if a field changes meanwhile, and so never builds on an older query.
const addition = resource(async (signal, info, given, [name], service) => {
  const outcome = await withExample(signal, info, given, name, service).then((rows) => ({ rows }), (error) => ({ error }));
  if (signal.aborted) return;
  state.adding = state.adding.slice(1);
  if (outcome.rows) write(outcome.rows);
  else update({ notAdded: new Error(`ops: ${name} was not added. ${outcome.error.message}`) });
});

let hasDefaults = false; // whether to give no ops would bring some back
const boxes = () => [...byId("ops").querySelectorAll("textarea")];
const texts = () => boxes().map((box) => box.value.trim());
const joined = (rows) => rows.flatMap((row) => rowsOf(unbracketed(row))).join(", ");
const write = (rows) => go({ ...state.query, size: "", ops: joined(rows) || (hasDefaults ? "none" : "") });

export function drawOperations(service, info, given) {
  if (changed("picker", service)) buildPicker(service.operations);
  const query = info ? completed(info, given, service) : given;
  const own = ownRows(query, service);
  const deciding = filtered(query, ([name]) => DECIDE_A_PRESETS_OPS.includes(name));
  const preset = info && !own ? ofPreset(info, deciding) : ofPreset();
  const without = filtered(given, ([name]) => name !== "ops" && name !== "size");
  hasDefaults = Boolean(service.presets[given.recipe]?.ops || (info && completed(info, without, service).ops));
  if (info && state.adding.length) addition(info, given, state.adding, { presets: service.presets, operations: service.operations });
  else addition();
  byId("add-operation").disabled = !info;

  const rows = own ?? preset.value ?? [];
  byId("new-operation").readOnly = !own && !preset.value; // or it would replace operations that are not known yet
  byId("ops").classList.toggle("given", given.ops !== undefined);
  if (!changed("operations", state.query, JSON.stringify(rows))) return;
  // A row with an open bracket would swallow those after it.
  if (given.ops === joined(texts()) && rows.length < texts().filter(Boolean).length) return;
  // Rows are kept and filled anew, since to replace a button that is being pressed loses the click.
  while (boxes().length > rows.length) byId("ops").lastChild.remove();
  while (boxes().length < rows.length) byId("ops").append(row(boxes().length));
  boxes().forEach((box, place) => Object.assign(box, { value: rows[place], rows: Math.ceil(rows[place].length / CHARACTERS_IN_A_LINE) }));
}

function row(place) {
  const button = (text, ariaLabel, onclick) => element("button", { type: "button", ariaLabel, title: ariaLabel, onclick }, text);
  const move = (by) => (event) => {
    const [rows, to] = [texts(), place + by];
    if (to < 0 || to >= rows.length) return;
    const column = [...event.target.parentNode.children].indexOf(event.target);
    write(rows.with(place, rows[to]).with(to, rows[place]));
    byId("ops").children[to]?.children[column].focus();
  };
  return element(
    "li",
    {},
    element("textarea", { spellcheck: false, ariaLabel: `Operation ${place + 1}`, onchange: () => write(texts()) }),
    button("↑", "Move up", move(-1)),
    button("↓", "Move down", move(1)),
    button("×", "Remove", () => write(texts().toSpliced(place, 1))),
  );
}

function buildPicker(operations) {
  const kinds = Object.groupBy(Object.keys(operations), (name) => operations[name].kind);
  const option = (value) => element("option", { value }, value);
  byId("operation").replaceChildren(...Object.entries(kinds).map(([label, names]) => element("optgroup", { label }, names.map(option))));
  byId("operation").onchange = () => {
    const name = byId("operation").value;
    const { arguments: taken, description } = operations[name];
    const spelled = taken.map((each) => (each.required ? each.name : `${each.name}=${asPython(each.default)}`));
    setText("signature", `${name}(${spelled.join(", ")})`);
    setText("meaning", description.replaceAll("`", ""));
  };
  byId("operation").value = "RandomCrop";
  byId("operation").onchange();
}

byId("add-operation").onclick = () => update({ adding: [...state.adding, byId("operation").value], notAdded: null });
byId("new-operation").onchange = () => {
  const typed = byId("new-operation").value;
  byId("new-operation").value = "";
  if (typed.trim()) write([...texts(), typed]);
};
