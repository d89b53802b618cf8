"""atheris on the parsers that are written here: `python -m tests.fuzz TARGET [libFuzzer flags]`."""

import io
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
from PIL import Image

if sys.argv[1:2] == ["jpeg"]:  # its parser is compiled, so a read out of bounds would go unseen
    cache = tempfile.TemporaryDirectory()
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache.name)
    # numba cannot compile what atheris has instrumented.
    from batchwell_service.decoders.jpeg.header import read_header
    from batchwell_service.decoders.jpeg.window import decode_window, find_entry_points

with atheris.instrument_imports(
    include=[
        "batchwell._core.protocol.wire",
        "batchwell._core.protocol.parts",
        "batchwell_service.writing.checks",
        "batchwell_service.ingest.layouts.idx",
        "batchwell_service.engine.ops",
    ],
    exclude=["batchwell_service.engine.ops.geometry.random_rotation"],  # its `trace` has a kernel
):
    from batchwell import BatchwellError
    from batchwell._core.protocol import parts, wire
    from batchwell._core.protocol.specs import class_specs, image_specs, text_specs
    from batchwell._core.protocol.writes import About, Call, ColumnSpec
    from batchwell_service.engine.ops.pipeline import Pipeline
    from batchwell_service.engine.ops.shapes import Shapes
    from batchwell_service.ingest.layouts import idx
    from batchwell_service.writing import checks

HEADER = wire.batch_header(
    1,
    class_specs("label", 1, None)
    + image_specs("image", 1, (1, 2, 2), "values", "float16", (), False)
    + text_specs("caption", 1, 3),
)
DOCUMENT = HEADER.encoded.ljust(HEADER.document_bytes, b"\1")
LABELS = bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9])


def headers(data):
    document = np.frombuffer(bytearray(data), np.uint8)
    if len(data) >= 8:
        wire.seal(document)  # no mutation would get past the checksum
    assert sum(tensor.nbytes for tensor in wire.parse(document).values()) <= len(data)


def frames(data):
    documents = wire.read_frames(io.BytesIO(data).readinto, lambda n: np.empty(n, np.uint8), 4096)
    assert b"".join(wire.pack_length(len(each)) + each.tobytes() for each in documents) == data


def uploaded_parts(data):
    """A part that passes the checks must be the same once it has been packed again."""
    document = np.frombuffer(bytearray(data), np.uint8)
    if len(data) >= 8:
        wire.seal(document)
    parts.count_values(document)
    if (part := parts.unpack(document)).about.call:
        checks.check_part(part, part.about.call)
        checks.check_files(part)
        again = parts.pack(part)
        assert parts.pack(parts.unpack(np.frombuffer(again, np.uint8))) == again


def sample_part():
    columns = {
        "image": [np.zeros((1, 2, 2), "u1"), b"P5 2 1 255 ab"],
        "mask": [np.ones((1, 2), "u2")] * 2,
        "class": [0, -1],
        "text": [["a", ""], ["b"]],
        "array": np.ones((2, 2), "f2"),
    }
    specs = {f"a_{kind}": ColumnSpec(kind=kind) for kind in columns}
    specs["a_array"] = ColumnSpec(kind="array", dtype="float16", shape=(2,), variants=True)
    about = About(split="a", specs=specs, call=Call(id="0" * 32, counts={"a": 9}))
    rows = dict(zip(specs, columns.values(), strict=True))
    return parts.pack(parts.Part(about, np.array([1, 4]), rows))


def idx_files(data):
    (scratch / "images").write_bytes(data)
    chunks = idx.read_pair("train", scratch / "images", scratch / "labels")
    assert b"".join(chunk.images.tobytes() for chunk in chunks) == data[16:]


def ops(data):
    shapes = Shapes([(3, 8, 8), (3, 1, 9)])
    pipeline = Pipeline(data.decode(errors="replace"))
    assert Pipeline(pipeline.text).text == pipeline.text
    pipeline.trace(shapes)


@atheris.instrument_func
def jpeg_files(data):
    """Compiled code gives the fuzzer no coverage, so its bytes choose edits to a good file."""
    rng = np.random.default_rng(list(data))
    good = np.frombuffer(JPEGS[rng.integers(len(JPEGS))], np.uint8)
    file, edits = good.copy(), rng.integers(4)
    places = rng.integers(rng.choice([200, len(file)]), size=edits)
    file[places] = rng.choice([*range(4), 0x11, 0x22, 0xFF, *rng.integers(256, size=7)], edits)
    file = file[: rng.integers(4 * len(file))]
    file.flags.writeable = False
    sides = np.clip(read_header(file)[:2], 1, 999)
    image = np.empty((rng.choice([1, 3]), *sides), np.uint8)
    noise = rng.integers(1 << 63, size=30, dtype=np.uint64) >> rng.integers(64, dtype=np.uint64)
    for entries in (*(find_entry_points(x, rng.integers(30)) for x in (file, good)), noise):
        window = np.ravel([sorted(rng.integers(side + 1, size=2)) for side in sides])
        decode_window(file, entries, window, image)


def sample_jpeg(mode, subsampling):
    levels, file = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8), io.BytesIO()
    picture = Image.fromarray(levels).resize((35, 40)).convert(mode)
    picture.save(file, "JPEG", optimize=True, subsampling=subsampling)
    return file.getvalue()


JPEGS = [sample_jpeg(*each) for each in (("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2))]
OPS = b"""RandomCrop(8, (1, 2), True, padding_mode="edge"),
RandomApply([ColorJitter(.4, hue=[0, .1])], p=1),
RandomChoice([RandomRotation(9, 2, True), RandAugment(fill=None)]), Resize((4, 5)), Cutout(2)"""

TARGETS = {
    "ops": (ops, OPS),
    "jpeg": (jpeg_files, b"1"),
    "headers": (headers, DOCUMENT),
    "frames": (frames, 2 * (wire.pack_length(len(DOCUMENT)) + DOCUMENT)),
    "parts": (uploaded_parts, sample_part()),
    "idx": (idx_files, bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4])),
}

if __name__ == "__main__":
    target, sample = TARGETS[sys.argv[1]]
    temporary = tempfile.TemporaryDirectory()
    (scratch := Path(temporary.name, "corpus")).mkdir()
    (scratch / "labels").write_bytes(LABELS)
    (scratch / "sample").write_bytes(sample)
    target(sample)

    def refuses_or_reads(data):
        with suppress(BatchwellError):
            target(data)

    atheris.Setup([sys.argv[0], *sys.argv[2:], str(scratch)], refuses_or_reads)
    atheris.Fuzz()
