"""A window of a JPEG file has Pillow's pixels."""

import io
import itertools

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from batchwell_service.decoders import kept
from batchwell_service.decoders.jpeg.window import decode_window, find_entry_points
from batchwell_service.store.columns.packed import Decoder
from batchwell_service.store.stored_array import read_only


def encoded(height, width, sampling, seed=0, **options):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 2, (5, 6, 3), np.uint8) * 255).resize((width, height))
    levels = np.asarray(coarse) ^ rng.integers(0, 32, (height, width, 3), np.uint8)
    if sampling in ("440", "411"):
        return simplejpeg.encode_jpeg(levels, 90, colorsubsampling=sampling)
    picture, file = Image.fromarray(levels).convert("L" if sampling == "L" else "RGB"), io.BytesIO()
    picture.save(file, "JPEG", subsampling=2 if sampling == "L" else sampling, **options)
    return file.getvalue()


def windows(height, width, rng, more):
    """The whole, each corner's pixel, each edge, and some at random."""
    spans = [[(0, side), (0, 1), (side - 1, side)] for side in (height, width)]
    yield from (rows + columns for rows, columns in itertools.product(*spans))
    for _ in range(more):
        yield [int(x) for n in (height, width) for x in sorted(rng.choice(n + 1, 2, False))]


def stored_entries(data):
    pixels = np.atleast_3d(Image.open(io.BytesIO(data)))
    return kept.kept_as(data, pixels.transpose(2, 0, 1), pixels).entry_points


def decoded(data, entries, window, shape):
    image, file = np.zeros(shape, np.uint8), np.frombuffer(data, np.uint8)
    return image if decode_window(file, read_only(entries), np.array(window), image) else None


def assert_windows_match(data, entries, more, mode=None):
    whole = np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode)).transpose(2, 0, 1)
    for window in windows(*whole.shape[1:], np.random.default_rng(len(data)), more):
        part = np.s_[:, window[0] : window[1], window[2] : window[3]]
        assert np.array_equal(decoded(data, entries, window, whole.shape)[part], whole[part]), (
            window
        )


@pytest.mark.parametrize("sampling", [0, 1, 2, "440", "L"])
def test_every_subsampling_size_and_spacing(sampling):
    sides = [1, 2, 4, 5, 8, 16, 17, 18, 20, 21, 33, 49, 100]
    for seed, (height, width) in enumerate(itertools.product(sides, [15 + side for side in sides])):
        options = {"optimize": bool(seed % 2), "quality": (5, 75, 100)[seed % 3]}
        data = encoded(height, width, sampling, seed, **options)
        entries = find_entry_points(np.frombuffer(data, np.uint8), (13, 30, 999, 13, 50)[seed % 5])
        assert_windows_match(data, entries, 6, "RGB" if seed % 2 else None)


@pytest.mark.slow
def test_real_photographs(real_data):
    files, indexed, index_bytes = (
        [*real_data.glob("photos/**/*.jpg"), *real_data.glob("coco/**/*.jpg")],
        0,
        0,
    )
    for path in files:
        if entries := stored_entries(data := path.read_bytes()):
            assert_windows_match(data, np.frombuffer(entries, np.uint64), 2)
            indexed, index_bytes = indexed + 1, index_bytes + len(entries) + 16
    assert indexed > 0.95 * len(files)
    assert index_bytes < 0.05 * sum(path.stat().st_size for path in files)


@pytest.mark.parametrize(
    "other",
    [
        {"progressive": True},
        {"restart_marker_rows": 1},
        {"keep_rgb": True},
        {"sampling": "411"},
        {"width": 15},
    ],
)
def test_other_kinds_of_file_get_no_entry_points(other):
    for options, is_usual in (({}, True), (other, False)):
        data = encoded(**{"height": 99, "width": 99, "sampling": 0, "quality": 95, **options})
        assert bool(stored_entries(data)) == is_usual


def segment(kind, content):
    return bytes([0xFF, kind]) + (2 + len(content)).to_bytes(2, "big") + content


BLEMISHES = {
    "JFIF 2": lambda x: x.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "Adobe's transform 5": lambda x: x[:2] + segment(0xEE, b"Adobe\0d\0\0\0\0\5") + x[20:],
    "part 3 of 2 of a profile": lambda x: x[:20] + segment(0xE2, b"ICC_PROFILE\0\3\2ab") + x[20:],
    "a scan of no coefficients": lambda x: x.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
    "bytes before the end": lambda x: x[:-2] + segment(0xFE, b"") + b"abc" + x[-2:],
    "no end": lambda x: x[:-2] + segment(0xFE, b""),
}


@pytest.mark.parametrize("blemish", BLEMISHES)
def test_a_file_that_only_pillow_forgives_stays_with_pillow(blemish):
    """`verify` reads every other with libjpeg-turbo, and would call this one damaged."""
    good = encoded(99, 99, 2, quality=95)
    assert stored_entries(good + b"bytes after the end")
    pixels = kept.decode_with_pillow(data := BLEMISHES[blemish](good), 3)
    with pytest.raises(ValueError, match=r"JFIF|Adobe|JPEG"):
        kept.decode_jpeg(data, 3)
    assert kept.kept_as(data, pixels.transpose(2, 0, 1), pixels).decoder == Decoder.PILLOW


def test_a_subsampling_that_simplejpeg_cannot_name_gets_no_entry_points():
    data = bytearray(encoded(96, 96, "411"))
    data[data.index(b"\xff\xc0") + 11] = 0x14  # four blocks down, not across
    assert not stored_entries(bytes(data))


def test_a_file_that_is_cut_or_wrong_entry_points_give_no_window():
    file = np.frombuffer(encoded(64, 64, 2), np.uint8)
    entries = find_entry_points(file, 99)
    for length in range(0, len(file) - 3, 7):
        assert not len(find_entry_points(file[:length], 99))
        assert decoded(file[:length], entries, (0, 64, 0, 64), (3, 64, 64)) is None
    for wrong in (entries[:0], entries[1:], ~entries):
        assert decoded(file, wrong, (20, 60, 20, 40), (3, 64, 64)) is None
    for shape in ((1, 64, 64), (3, 64, 65), (3, 63, 64)):
        assert decoded(file, entries, (20, 60, 20, 40), shape) is None
