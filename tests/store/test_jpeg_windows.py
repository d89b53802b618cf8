"""A window of a JPEG file has Pillow's pixels."""

import io
import itertools

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from batchwell_service.decoders import kept
from batchwell_service.decoders.jpeg_window import cut_window, find_entry_points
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


def assert_windows_match(data, entries, more):
    whole, file = np.atleast_3d(Image.open(io.BytesIO(data))), np.frombuffer(data, np.uint8)
    for window in windows(*whole.shape[:2], np.random.default_rng(len(data)), more):
        pixels, y, x = kept.decode_jpeg_window(window, file, entries, whole.shape[2])
        top, bottom, left, right = window
        assert pixels.shape[0] <= bottom - top + 36
        assert pixels.shape[1] <= right - left + 70
        ours = pixels[top - y : bottom - y, left - x : right - x]
        assert np.array_equal(ours, whole[top:bottom, left:right]), window


@pytest.mark.parametrize("sampling", [0, 1, 2, "440", "411", "L"])
def test_every_subsampling_size_and_spacing(sampling):
    sides = [1, 2, 4, 5, 8, 16, 17, 18, 20, 21, 33, 49, 100]
    for seed, (height, width) in enumerate(itertools.product(sides, sides)):
        options = {"optimize": bool(seed % 2), "quality": (5, 75, 100)[seed % 3]}
        data = encoded(height, width, sampling, seed, **options)
        entries = find_entry_points(np.frombuffer(data, np.uint8), (13, 30, 999, 13, 50)[seed % 5])
        assert_windows_match(data, entries, 6)


@pytest.mark.slow
def test_real_photographs(real_data):
    files, indexed, index_bytes = (
        [*real_data.glob("photos/**/*.jpg"), *real_data.glob("coco/**/*.jpg")],
        0,
        0,
    )
    for path in files:
        pixels = np.atleast_3d(Image.open(path))
        if entries := kept.kept_as(data := path.read_bytes(), pixels).entry_points:
            assert_windows_match(data, np.frombuffer(entries, np.uint64), 2)
            indexed, index_bytes = indexed + 1, index_bytes + len(entries) + 16
    assert indexed > 0.95 * len(files)
    assert index_bytes < 0.05 * sum(path.stat().st_size for path in files)


@pytest.mark.parametrize("options", [{"progressive": True}, {"restart_marker_rows": 1}])
def test_other_kinds_of_file_get_no_entry_points(options):
    data = encoded(64, 64, 2, **options)
    assert not len(find_entry_points(np.frombuffer(data, np.uint8), 99))


def test_a_file_that_is_cut_or_wrong_entry_points_give_no_window():
    file = np.frombuffer(encoded(64, 64, 2), np.uint8)
    entries = find_entry_points(file, 99)
    for length in range(0, len(file) - 3, 7):
        assert not len(find_entry_points(file[:length], 99))
        assert not len(cut_window(file[:length], read_only(entries), 0, 64, 0, 64)[0])
    for wrong in (entries[:0], entries[1:], ~entries, entries[::-1].copy()):
        assert not len(cut_window(file, read_only(wrong), 20, 60, 20, 40)[0])
