// Requests to the service. Paths are relative, so that the page works under a proxy's prefix.

export class Refusal extends Error {
  /** A status of 0 means that the service gave no answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
    this.passes = [0, 401, 409, 503].includes(status);
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

export const datasetPath = (name, route) => `datasets/${encodeURIComponent(name)}/${route}`;
export const queryString = (query) => String(new URLSearchParams(query)).replaceAll("%2C", ",");

/** Returns a response's headers and its whole body. */
export async function ask(path, query = {}, options = {}) {
  const headers = { "Batchwell-Job": "web%20page", ...(token.get() && { Authorization: `Bearer ${token.get()}` }) };
  let response, body;
  try {
    response = await fetch(`${path}?${queryString(query)}`, { headers, cache: "no-store", ...options });
    body = await response.blob();
  } catch {
    const silent = options.signal?.reason?.name === "TimeoutError";
    throw new Refusal(0, `The service is ${silent ? "not answering" : "down"}. This page will go on when it is back.`);
  }
  if (response.ok) return { headers: response.headers, body };
  const { detail } = await body.text().then(JSON.parse).catch(() => ({}));
  if (detail) throw new Refusal(response.status, detail);
  const answer = `a proxy answered with the status ${response.status}`;
  if (response.status === 413) throw new Refusal(413, `It is too large: ${answer}.`);
  throw new Refusal(0, `The service is down: ${answer}. This page will go on when it is back.`);
}

export async function askJson(...request) {
  const text = await (await ask(...request)).body.text();
  try {
    // A seed may be too large for a JavaScript number, so it is kept as its digits.
    return JSON.parse(text.replace(/("(?:subset_)?seed":)(\d+)/g, '$1"$2"'));
  } catch {
    throw new Refusal(0, "Something other than the service is answering. This page will go on when it is back.");
  }
}
