// The page's one message. A refusal stands under the field that it is about, and covers nothing.

import { byId, changed } from "./dom.js";

const problem = byId("problem");

export function drawProblem(error) {
  const message = error?.message ?? "";
  const [name] = message.match(/^\w*/);
  const fields = [...byId("editor").querySelectorAll("[name]")];
  for (const each of fields) each.ariaInvalid = each.name === name;
  byId("ops").classList.toggle("invalid", name === "ops");
  const field = fields.find((each) => each.name === name) ?? fields[0];
  const place = error && !error.passes && (name === "ops" ? byId("picker") : field?.parentNode);
  if (!changed("problem", message, place) && problem.isConnected) return;
  problem.textContent = message;
  if (place) place.after(problem);
  else document.body.append(problem);
  if (place) problem.scrollIntoView({ block: "nearest" });
}
