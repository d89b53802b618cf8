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
    return JSON.parse(text);
  } catch {
    throw new Refusal(0, "Something other than the service is answering. This page will go on when it is back.");
  }
}

function fromFloat16(bits) {
  const exponent = (bits >> 10) & 31;
  const magnitude = ((bits & 1023) + (exponent ? 1024 : 0)) * 2 ** (Math.max(exponent, 1) - 25);
  return bits & 0x8000 ? -magnitude : magnitude;
}

const FLOAT16 = Float32Array.from({ length: 2 ** 16 }, (_, bits) => fromFloat16(bits));
const READERS = {
  U8: (bytes) => new Uint8Array(bytes),
  I64: (bytes) => Array.from(new BigInt64Array(bytes), Number),
  F32: (bytes) => new Float32Array(bytes),
  F16: (bytes) => new Float32Array(new Uint16Array(bytes)).map((bits) => FLOAT16[bits]),
  BF16: (bytes) => new Float32Array(new Uint32Array(new Uint16Array(bytes)).map((bits) => bits << 16).buffer),
};

/** Returns a safetensors document's numeric tensors, each as a flat array. */
export async function askTensors(...request) {
  const buffer = await (await ask(...request)).body.arrayBuffer();
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const tensors = Object.create(null); // a column may have any name
  for (const [name, { dtype, data_offsets: offsets }] of Object.entries(header)) {
    tensors[name] = READERS[dtype]?.(buffer.slice(start + offsets[0], start + offsets[1]));
  }
  return tensors;
}
