"""The specification in `_core/keys.py`, in plain Python. It shares no code with the service."""

import bisect
import hashlib
import itertools
import math
import statistics
from fractions import Fraction

import numpy as np

WORD = 0xFFFFFFFF


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return [c0, c1, c2, c3]


def words(count, purpose, index, seed, epoch, split="train"):
    split_id = int(hashlib.sha256(split.encode()).hexdigest()[:6], 16)
    key = seed & WORD, seed >> 32
    counters = ((block, index, epoch, purpose << 24 | split_id) for block in range(count // 4 + 1))
    return [word for counter in counters for word in philox(counter, key)][:count]


def operation_seed(seed, name, use):
    return int.from_bytes(hashlib.sha256(f"{seed} {name} {use}".encode()).digest()[:8], "little")


def mix(word):
    word = (word ^ word >> 16) * 0x85EBCA6B & WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 & WORD
    return word ^ word >> 16


def permutation(count, purpose, seed, epoch, split="train"):
    keys = words(12, purpose, 0, seed, epoch, split)
    bits = max(8, math.ceil(math.log2(count)))
    lows, highs = 2 ** (bits // 2), 2 ** (bits - bits // 2)

    def walk(number):
        while True:
            high, low = divmod(number, lows)
            for first, second in zip(keys[::2], keys[1::2], strict=True):
                low ^= mix(high ^ first) % lows
                high ^= mix(low ^ second) % highs
            if (number := high * lows + low) < count:
                return number

    return [walk(place) for place in range(count)]


def per_class(labels, members, count, subset_seed, split="train"):
    order = [i for i in permutation(len(labels), 11, subset_seed, 0, split) if i in members]
    classes = {labels[i] for i in members} - {-1}
    return sorted(i for c in classes for i in [i for i in order if labels[i] == c][:count])


def repeated(order, repeats):
    """Return each place's sample, and the index in its counter."""
    return [(order[place // repeats], place) for place in range(len(order))]


def augmented(image, recipe, *sample):
    """`sample` is the stored index, the seed, the epoch and the split."""
    _, height, width = image.shape
    if recipe.flip and words(1, 3, *sample)[0] >= 2**31:
        image = image[:, :, ::-1]

    def shift(word, side):
        reach = recipe.pad_crop + 0.5 if recipe.pad_crop else recipe.translate * side
        reach = Fraction(round(reach * 2**16), 2**16)
        return math.floor((Fraction(2 * word, 2**32) - 1) * reach + Fraction(1, 2))

    dx, dy = map(shift, words(2, 2, *sample), (width, height))
    pad = max(abs(dx), abs(dy))
    padded = np.pad(image, ((0, 0), (pad, pad), (pad, pad)))
    return padded[:, pad - dy : pad - dy + height, pad - dx : pad - dx + width]


def unit_values(levels, recipe, *sample):
    """Return x in float64, with the sample's noise."""
    bins, q = 2**recipe.bits, levels.ravel() >> (8 - recipe.bits)
    x = q / (bins - 1 if recipe.dequantize == "none" else bins)
    if recipe.dequantize == "uniform":
        halves = np.array(words(q.size, 4, *sample), "<u4").view("<u2")
        x = x + halves[: q.size] / 2**16 / bins
    if recipe.gaussian:
        first, second = (np.array(words(2 * q.size, 5, *sample)) >> 8).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log((first + 1) / 2**24)), 2 * np.pi * second / 2**24
        normals = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()
        x = x + recipe.gaussian * normals[: q.size]
    return x.reshape(levels.shape)


def erasing_noise(key, count):
    blocks = [philox([block, 0, 0, 0], key) for block in range(count // 8 + 1)]
    halves = np.array(blocks, "<u4").view("<u2").ravel()[:count].tolist()
    return np.float32([statistics.NormalDist().inv_cdf((half + 0.5) / 2**16) for half in halves])


def view_seed(seed, view):
    return operation_seed(seed, "view", view) if view else seed


def weighted_draws(weights, count, seed, epoch, split="train"):
    running = list(itertools.accumulate(weight / max(weights) for weight in weights))
    pairs = (words(2, 7, place, seed, epoch, split) for place in range(count))
    return [
        bisect.bisect_right(running, (high << 21 | low >> 11) / 2**53 * running[-1])
        for high, low in pairs
    ]
