// Turns what is typed in a field, perhaps as Python writes it, into what a URL has.

const WORDS = new Map([["None", "none"], ["True", "true"], ["False", "false"]]);
const unquoted = (text) => text.replace(/^(["'])(.*)\1$/s, "$2");
export const unbracketed = (text) => text.trim().replace(/^\[(.*)\]$|^\((.*)\)$/s, "$1$2");

export function inUrl(name, typed, classNames = []) {
  if (name === "classes") return classes(typed.trim(), classNames);
  if (name === "buckets") typed = typed.replace(/[[(]\s*(\d+)\s*,\s*(\d+)\s*[)\]]|(\d+)\s*×\s*(\d+)/g, "$1$3x$2$4");
  const parts = unbracketed(typed).replace(/,\s*$/, "").split(",").map((part) => part.trim());
  return parts.map((part) => WORDS.get(part) ?? unquoted(part)).join();
}

/** A name may hold commas, brackets or quotes, so the longest run of parts that is one counts. */
function classes(typed, names) {
  const known = new Set(names);
  const parts = (known.has(typed) ? typed : unbracketed(typed).replace(/,\s*$/, "")).split(",");
  const nameIn = (text) => (/^\d+$/.test(text) ? undefined : [text, unquoted(text)].find((each) => known.has(each)));
  // The service would read some names as ids, as no filter, or as part of another name.
  const mayJoin = names.some((name) => /,(?! )/.test(name));
  const isPlain = (name) => !mayJoin && name !== "none" && !/^\s|(^|,)\s*\d+\s*(,|$)/.test(name);
  const found = [];
  while (parts.length) {
    const run = (length) => parts.slice(0, length).join().trim();
    let length = parts.length;
    while (length > 1 && nameIn(run(length)) === undefined) length--;
    const name = nameIn(run(length));
    if (name === undefined) found.push(WORDS.get(run(1)) === "none" ? "none" : unquoted(run(1)));
    else found.push(isPlain(name) ? name : names.flatMap((each, id) => (each === name ? [id] : [])));
    parts.splice(0, length);
  }
  return found.join();
}
