"""How a sample's random words are numbered, and the specification of what a seed gives.

Every seed that users have published depends on this file: its results never change.

A sample's values depend on the data, the resolved recipe, the seed, the view, the epoch and its
stored index. With `indices`, `weights` or `repeats`, its place stands for that index. They do not
depend on the batch size, the rank, the replica or the release, since a saved state must resume to
the same bytes. A new random operation takes a new purpose and is off by default.

Requests for one URL on one kind of back end give the same bytes. So do the service's CPU and the
trainer's, and therefore the two wires. Without noise, so do a CPU and CUDA. With noise they draw
the same random bits, and x agrees within 1e-6.

`tests/support/references/spec.py` is this specification in plain Python. The kernels are tested
against it and against golden values.

Random words
------------

The generator is Philox4x32-10 (Salmon et al., 2011). Its key is the seed, low word first. Its
counter is `(block, stored index, epoch, purpose << 24 | split id)`. The split id is the first three
bytes, big-endian, of the SHA-256 of the stored split's name; for `holdout` that is `train`. Blocks
0, 1, 2, ... give the words w0, w1, w2, ..., four to a block. The purposes are:

- 0 order: With index 0, w0 to w11 are the keys of the epoch's permutation.
- 1 holdout: The same, with seed 0 and epoch 0. Stored sample i is held out if `permutation[i] <
  holdout`.
- 2 shift: w0 gives dx, to the right, and w1 gives dy, downwards.
- 3 flip: The image is mirrored if the top bit of w0 is set.
- 4 uniform: Element i takes half of word i // 2, the low half first: u = half / 2^16.
- 5 gaussian: Elements 2j and 2j+1 take r cos t and r sin t, where r = sqrt(-2 ln(((w[2j] >> 8) + 1)
  / 2^24)) and t = 2 pi (w[2j+1] >> 8) / 2^24.
- 6 operation: One of `ops`, under a key of its own: see below.
- 7 weighted: With the place in the epoch as the index, u = (w0 2^21 + floor(w1 / 2^11)) / 2^53. The
  draw is the first sample whose running sum of weight / largest weight, in float64, is above u
  times the total.
- 8 variant: u is made as for 7, with the sample's own index, and the variant is floor(u n) of its
  n. The seed is the first eight bytes, little-endian, of the SHA-256 of `SEED variant NAME`. NAME
  is the first in sorted order of the columns with variants that were written together.
- 9 local: Before a loader runs a sample's local steps, w0 seeds torch's CPU generator, w1
  `np.random` and w2 `random`. Generator k of those that the steps hold, from 0, gets (w3 + k) mod
  2^32.
- 11 subset: As for 0, with `subset_seed` as the seed and epoch 0, for a permutation of the whole
  stored split. `per_class` keeps each class's first N in it, among those that `holdout` and
  `classes` leave.

With `indices` or `weights`, the counter holds a sample's place in the list, or in the epoch's
draws, in place of its stored index. With `repeats=N` above 1, place p of the epoch holds the sample
that place p // N would hold without it, and the counter holds p, also with `indices`. For view V
above 0, the seed of purposes 2 to 6, 8 and 9 is the first eight bytes, little-endian, of the
SHA-256 of the text `SEED view V`.

Elements are counted through the output image in C, H, W order, after `size` or `ops`, flip and
shift. u has 16 bits so that q + u is exact in float32, and never rounds into the next bin.

The flip comes before the shift. A shift is `floor((2w / 2^32 - 1) R + 1/2)`, where the reach R is
`pad_crop + 1/2` or `translate * side`, rounded to a multiple of 2^-16. As in torchvision,
`translate` is not uniform: at 32 px and 0.1, each of -3 and 3 has probability 7/64, the others
10/64.

Operations
----------

Each operation has its own Philox key: the first eight bytes, little-endian, of the SHA-256 of the
text `SEED NAME USE`. `USE` counts the operations of that name before it in the list's text, from 0.
So inserting an operation of another kind changes no random word. The counter is as above, with
purpose 6.

An operation takes its words in a fixed order, as u = w / 2^32. A whole number below n is floor(u
n), an event of probability p is u < p, and a number in a range is rounded to float32, as torch's
are. Its `draw` method shows the order. `TimmRandAugment` keeps float64, as timm does. It takes six
words for each layer: the primitive, whether it is applied, the sign, the filter, and two for the
magnitude. Their top 24 bits give u and v, and the normal number sqrt(-2 ln(1 - u)) cos(2 pi v).

The kernels of operations have their own sine, cosine, tangent and exponential and no fused
multiply-add, so their bits are the same on every machine.

Noise in erased boxes
---------------------

Each box has a Philox key of its own, which its operation draws as two words, the low one first.
They are w23 and w24 for `RandomErasing`, and w[24k+24] and w[24k+25] for box k of `TimmErasing`.
The counter is `(block, 0, 0, 0)`.

Element i takes half of word i // 2, the low half first. Its value is the standard normal quantile
of (half + 1/2) / 2^16, rounded to float32 and then to the dtype. So no value is beyond ±4.33. With
`"pixel"` the elements are counted through the box in C, H, W order, and with `"channel"` element c
fills channel c. The values are looked up in a table, so a GPU gives every byte that a CPU does.

The permutation
---------------

Any place in an epoch's order is computed without the rest, so a resume costs nothing. For n
samples, let `b = max(8, ceil(log2 n))`. A number is split into its `b // 2` low bits and its high
bits. For each pair of keys (k, k'), with each half kept to its width:

    low  ^= mix(high ^ k)
    high ^= mix(low ^ k')

`mix` is MurmurHash3's 32-bit finalizer. The twelve rounds repeat until the result is below n. That
result is a position in the selection, which lists its samples in stored order.

Buckets
-------

Bucket b's samples have an order of their own, by the permutation under the key that is derived with
the text `bucket b`. A step takes the next places of one bucket. If it begins at the place p of n
and spans s places, its time is (p + u s) / n, rounded down to 2^-64. Steps come by time, and then
by bucket. Here u is 0 without `shuffle`. Otherwise it is the top 32 bits, over 2^32, of XXH3-64
with the seed, of the text `SPLIT b K`, where K = epoch n + p.

Arithmetic
----------

A recipe without noise is two (C,256) tables, of values and of log-dets, which `Processor` computes
on the CPU. Kernels and the client look values up, or use arithmetic that was checked against the
whole table. Log-dets are summed as integers, or multiplied in a fixed order. The CPU kernel has its
own logarithm, sine and cosine and no fast-math, so its results do not depend on the vector width or
on the system's maths library.
"""

import hashlib
from typing import NamedTuple

ORDER, HOLDOUT, SHIFT, FLIP, UNIFORM, GAUSSIAN, OPERATION, WEIGHTED, VARIANT = range(9)
LOCAL = 9  # seeds the generators of a transform's local steps
SUBSET = 11

REACH_BITS = 16  # the reach of a shift is a fixed-point number of pixels
MAX_NORMAL = 5.7682  # sqrt(-2 ln 2^-24), rounded up: no Gaussian value is larger


class EpochKey(NamedTuple):
    """The part of the key and counter that all samples of an epoch share."""

    seed_low: int
    seed_high: int
    epoch: int
    split_id: int

    @classmethod
    def of(cls, seed: int, epoch: int, split: str) -> "EpochKey":
        split_id = int.from_bytes(hashlib.sha256(split.encode()).digest()[:3], "big")
        return cls(seed & 0xFFFFFFFF, seed >> 32, epoch, split_id)

    def for_operation(self, name: str, use: int) -> "EpochKey":
        """Return the key of one use of one kind of operation, which no other use shares."""
        return self._derived(f"{name} {use}")

    def for_variants(self, draw: str) -> "EpochKey":
        """Return the key of the columns that were written together under this name."""
        return self._derived(f"variant {draw}")

    def for_bucket(self, bucket: int) -> "EpochKey":
        return self._derived(f"bucket {bucket}")

    def for_view(self, view: int) -> "EpochKey":
        return self._derived(f"view {view}") if view else self

    def _derived(self, purpose: str) -> "EpochKey":
        text = f"{self.seed_high << 32 | self.seed_low} {purpose}"
        seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")
        return self._replace(seed_low=seed & 0xFFFFFFFF, seed_high=seed >> 32)


def shift_reach(pad_crop: int, translate: float, side: int) -> int:
    """Both shifts are round(U(-r, r)): with r = p + 1/2 that is uniform over -p..p."""
    return round((pad_crop + 0.5 if pad_crop else translate * side) * (1 << REACH_BITS))
