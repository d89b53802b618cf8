// Reads a batch's safetensors document.

import { ask } from "./service.js";

/** Returns the value of each bit pattern. `special` has those that are no ordinary number. */
function floats(exponentBits, fractionBits, bias, special) {
  const signBit = 1 << (exponentBits + fractionBits);
  return Float32Array.from({ length: 2 * signBit }, (_, bits) => {
    const [exponent, fraction] = [(bits % signBit) >> fractionBits, bits % (1 << fractionBits)];
    const ordinary = (fraction + (exponent ? 1 << fractionBits : 0)) * 2 ** (Math.max(exponent, 1) - bias - fractionBits);
    return (bits & signBit ? -1 : 1) * (special(bits, exponent, fraction) ?? ordinary);
  });
}

const ieee = (_, exponent, fraction) => (exponent < 31 ? null : fraction ? NaN : Infinity);
const noMinusZero = (bits) => (bits === 128 ? NaN : null);
const byTable = (Bits, table) => (bytes) => new Float32Array(new Bits(bytes)).map((bits) => table[bits]);
const plain = (Numbers) => (bytes) => new Numbers(bytes);

const READERS = {
  BOOL: plain(Uint8Array),
  U8: plain(Uint8Array),
  U16: plain(Uint16Array),
  U32: plain(Uint32Array),
  U64: (bytes) => Array.from(new BigUint64Array(bytes), Number),
  I8: plain(Int8Array),
  I16: plain(Int16Array),
  I32: plain(Int32Array),
  I64: (bytes) => Array.from(new BigInt64Array(bytes), Number),
  F64: plain(Float64Array),
  F32: plain(Float32Array),
  C64: plain(Float32Array), // real and imaginary parts in turn
  F16: byTable(Uint16Array, floats(5, 10, 15, ieee)),
  BF16: (bytes) => new Float32Array(new Uint32Array(new Uint16Array(bytes)).map((bits) => bits << 16).buffer),
  F8_E4M3: byTable(Uint8Array, floats(4, 3, 7, (bits) => (bits % 128 === 127 ? NaN : null))),
  F8_E4M3FNUZ: byTable(Uint8Array, floats(4, 3, 8, noMinusZero)),
  F8_E5M2: byTable(Uint8Array, floats(5, 2, 15, ieee)),
  F8_E5M2FNUZ: byTable(Uint8Array, floats(5, 2, 16, noMinusZero)),
};

/** Returns each tensor as a flat array that has its `shape`. */
export async function askTensors(...request) {
  const buffer = await (await ask(...request)).body.arrayBuffer();
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const tensors = Object.create(null); // a column may have any name
  for (const [name, { dtype, shape, data_offsets: offsets }] of Object.entries(header)) {
    if (READERS[dtype]) tensors[name] = Object.assign(READERS[dtype](buffer.slice(start + offsets[0], start + offsets[1])), { shape });
  }
  return tensors;
}

export const tensorOf = (tensors, column) => tensors[column === "image" || column === "label" ? `${column}s` : column];

export function rowOf(tensor, row) {
  const size = tensor.length / tensor.shape[0];
  return tensor.slice(row * size, (row + 1) * size);
}

/** Returns the least and the greatest value that is not NaN. */
export function range(parts) {
  let [low, high] = [Infinity, -Infinity];
  for (const part of parts) {
    for (let n = 0; n < part.length; n++) {
      if (part[n] < low) low = part[n];
      if (part[n] > high) high = part[n];
    }
  }
  return [low, high];
}
