// Every element is made here, and every string becomes a text node. Nothing is parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const count = (number) => number.toLocaleString("en");
export const decimal = (number) => String(Number(number.toPrecision(4)));
