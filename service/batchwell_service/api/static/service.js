// Requests to the service. Paths are relative, so that the page works under a proxy's prefix.

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

export const datasetPath = (name, route) => `datasets/${encodeURIComponent(name)}/${route}`;
export const queryString = (query) => String(new URLSearchParams(query)).replaceAll("%2C", ",");

export async function ask(path, query = {}, options = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(`${path}?${queryString(query)}`, { headers, ...options });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `HTTP ${response.status}` }));
  throw new Refusal(response.status, problem.detail);
}

export const askJson = async (...request) => (await ask(...request)).json();

function fromFloat16(bits) {
  const exponent = (bits >> 10) & 31;
  const magnitude = ((bits & 1023) + (exponent ? 1024 : 0)) * 2 ** (Math.max(exponent, 1) - 25);
  return bits & 0x8000 ? -magnitude : magnitude;
}

const READERS = {
  U8: (bytes) => new Uint8Array(bytes),
  I64: (bytes) => Array.from(new BigInt64Array(bytes), Number),
  F32: (bytes) => new Float32Array(bytes),
  F16: (bytes) => Float32Array.from(new Uint16Array(bytes), fromFloat16),
  BF16: (bytes) => new Float32Array(Uint32Array.from(new Uint16Array(bytes), (b) => b << 16).buffer),
};

/** Returns a safetensors document's numeric tensors, each as a flat array. */
export function readBatch(buffer) {
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const tensors = {};
  for (const [name, { dtype, data_offsets: offsets }] of Object.entries(header)) {
    tensors[name] = READERS[dtype]?.(buffer.slice(start + offsets[0], start + offsets[1]));
  }
  return tensors;
}
