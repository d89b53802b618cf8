"""What the files of masks, arrays and second images give, and that they still match their image."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

from batchwell import InvalidInput, TooLarge
from batchwell_service.decoders.masks import NoMask, read_masks
from batchwell_service.decoders.npy import read_array
from batchwell_service.decoders.pages import PixelFlags
from batchwell_service.ingest.shaping import Shaping
from tests.support.files.layouts import encode, write
from tests.support.importing import values_of

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 4, (6, 8), np.uint8)
WIDE = RNG.integers(0, 65536, (6, 8), np.uint16)
COLOURS = RNG.integers(0, 256, (6, 8, 3), np.uint8)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def paletted(ids):
    image = Image.fromarray(ids)
    image.putpalette([90, 0, 0, 0, 200, 0, 7, 7, 7, 0, 0, 30])
    return image


def png(rows, width, bits, colour_type):
    """Pillow writes neither grey of 2 bits nor colours of 16."""
    chunks = [
        b"IHDR" + struct.pack(">2I5B", width, len(rows), bits, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def turned(pixels, orientation, kind="PNG"):
    (exif := Image.Exif())[0x112] = orientation
    return encode(pixels, kind, exif=exif)


def pages(frames):
    first, *others = map(Image.fromarray, frames)
    return encode(first, "TIFF", save_all=True, append_images=others)


MASKS = {
    "palette": (encode(paletted(IDS), transparency=0), IDS),
    "palette GIF": (encode(paletted(IDS), "GIF", optimize=False), IDS),
    "1 bit": (encode(IDS > 1), IDS > 1),
    "2 bits": (png((IDS.reshape(6, 2, 4) @ [64, 16, 4, 1]).astype("u1"), 8, 2, 0), IDS),
    "8 bits": (encode(IDS * 85), IDS * 85),
    "16 bits": (encode(WIDE), WIDE),
    "16 bits, few ids": (encode(IDS.astype("u2")), IDS),
    "16 bits, TIFF": (encode(WIDE, "TIFF"), WIDE),
    "32 bits, TIFF": (encode(WIDE.astype("i4"), "TIFF"), WIDE),
    "equal channels": (encode(np.dstack([IDS] * 3)), IDS),
    "equal channels of 16 bits": (png(np.dstack([WIDE] * 3).astype(">u2"), 8, 16, 2), WIDE),
    "opaque": (encode(Image.fromarray(IDS).convert("RGBA")), IDS),
    "lossless WebP": (encode(IDS, "WEBP", lossless=True), IDS),
    "PGM up to 3": (b"P5 8 6 3\n" + IDS.tobytes(), IDS),
    "PGM up to 999": (b"P5 8 6 999\n" + (WIDE % 999).astype(">u2").tobytes(), WIDE % 999),
    "npy": (npy(WIDE.astype(int)), WIDE),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_gives_its_ids(name):
    (mask,) = read_masks(MASKS[name][0], "it", PixelFlags())
    assert np.array_equal(mask.ids, MASKS[name][1])


NO_MASKS = {
    "colours": encode(COLOURS),
    "lossy JPEG": encode(IDS, "JPEG"),
    "lossy WEBP": encode(IDS, "WEBP"),
    "lossy TIFF": encode(IDS, "TIFF", compression="jpeg"),
    "transparency": encode(np.dstack([IDS * 0, IDS])),
    "float32": encode(IDS.astype("f4"), "TIFF"),
    "from -1": npy(IDS.astype(int) - 1),
    "to 65,536": npy(np.array([[65536]])),
    "2 pages": pages([IDS, IDS]),
}


@pytest.mark.parametrize("cause", NO_MASKS)
def test_what_says_no_ids_is_no_mask(cause):
    with pytest.raises(NoMask, match=cause):
        list(read_masks(NO_MASKS[cause], "it", PixelFlags()))


def test_a_mask_in_colours_is_a_doubt_that_is_not_skipped(settle, folder):
    write(folder / "images/0.png", encode(IDS))
    write(folder / "masks/0.png", encode(COLOURS))
    stored = settle(folder, "masks/0.png has colours", "--column rgb=masks:image", "--skip-bad")
    assert np.array_equal(values_of(stored, "rgb")[0].transpose(1, 2, 0), COLOURS)
    assert stored.channels == 1


@pytest.mark.parametrize(
    "array", [np.float16(1.5), IDS > 1, np.asfortranarray(WIDE), WIDE.astype(">f4")]
)
def test_an_array_keeps_its_numbers(take_in, folder, array):
    write(folder / "a/0.png", encode(IDS))
    write(folder / "b/0.npy", npy(array))
    (stored,) = values_of(take_in(folder, columns=["c=b"]), "c")
    assert np.array_equal(stored, array) and stored.dtype.name == array.dtype.name


def test_an_array_is_refused_by_its_header_or_its_length():
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**24 + 1,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(TooLarge, match="64 MiB"):
        read_array(file.getvalue(), "it")
    for data, cause in [
        (npy(np.array([print])), "pickled"),
        (npy(np.array(["text"])), "convert it"),
        (npy(IDS)[:-1], "cut short"),
        (npy(IDS) * 2, "more follows"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            read_array(data, "it")


def test_arrays_that_differ_are_named(take_in, folder):
    for number, array in enumerate([IDS, WIDE]):
        write(folder / f"a/{number}.png", encode(IDS))
        write(folder / f"b/{number}.npy", npy(array))
    with pytest.raises(InvalidInput, match=r"b/1.npy is uint16 \(6, 8\), and b/0.npy is uint8"):
        take_in(folder, columns=["c=b"])


def test_each_column_of_images_has_its_own_channels_and_storage(take_in, folder):
    for number, (mixed, late) in enumerate([(IDS, IDS), (IDS[1:], COLOURS)]):
        for name, pixels in {"a": IDS, "mixed": mixed, "late": late}.items():
            write(folder / f"{name}/{number}.png", encode(pixels))
    stored = take_in(folder, columns=["mixed=mixed:image", "late=late"])
    assert np.array_equal(stored.train.images, [[IDS]] * 2)
    assert np.array_equal(values_of(stored, "late"), [[IDS] * 3, COLOURS.transpose(2, 0, 1)])
    assert stored.train.column("mixed").read_file(1).tobytes() == encode(IDS[1:])


def test_a_second_image_of_twelve_bits_is_a_doubt_beside_a_bright_one(take_in, folder):
    write(folder / "a/0.png", encode(WIDE))
    write(folder / "b/0.png", encode(WIDE >> 4))
    with pytest.raises(InvalidInput, match=r"in b/0\.png: give --bits 12"):
        take_in(folder, columns=["c=b:image"])


@pytest.mark.parametrize(
    ("shaping", "steps"),
    [
        (Shaping(size=13), [v2.Resize(13), v2.CenterCrop(13)]),
        (
            Shaping(size=50, crop=(1, 2, 20, 11)),
            [lambda mask: v2.functional.crop(mask, 1, 2, 20, 11), v2.Resize(50), v2.CenterCrop(50)],
        ),
        (Shaping(ops="Resize((41, 7), 'bicubic'), Grayscale()"), [v2.Resize((41, 7))]),
        (Shaping(ops="CenterCrop((30, 20))"), [v2.CenterCrop((30, 20))]),
        (Shaping(ops="Pad((1, 2, 3, 4), 9)"), [v2.Pad((1, 2, 3, 4), 9)]),
        (Shaping(ops="Pad(3, padding_mode='reflect')"), [v2.Pad(3, padding_mode="reflect")]),
    ],
)
def test_a_mask_is_shaped_as_by_torchvision_v2(shaping, steps):
    rng = np.random.default_rng(1)
    for shape in rng.integers(21, 120, (40, 2)):
        ids = rng.integers(0, 65536, shape, np.uint16)
        theirs = v2.Compose(steps)(tv_tensors.Mask(torch.from_numpy(ids.astype(np.int32))))
        assert np.array_equal(shaping.apply_to_mask(ids, "it"), theirs)


@pytest.mark.parametrize("flags", [{"size": 30}, {"crop": (9, 5, 30, 40)}, {"ops": "AdmCrop(20)"}])
def test_partners_still_match_their_image(take_in, folder, flags):
    blocks = np.kron(IDS * 60, np.ones((20, 20), np.uint8))
    for name in ("images", "masks", "copies"):
        write(folder / f"{name}/0.png", encode(blocks))
    stored = take_in(folder, columns=["copy=copies:image"], **flags)
    assert np.array_equal(values_of(stored, "copy"), image := stored.train.images)
    (mask,) = values_of(stored, "segmentation")
    assert {*mask.flat} <= {0, 60, 120, 180} and (abs(mask - image[0, 0]) < 30).mean() > 0.75


@pytest.mark.parametrize(
    ("partner", "flags", "cause"),
    [
        ("mask", {}, "b/0.png is 8x6, and a/0.png is 16x12, which --size"),
        ("mask", {"size": 4, "crop": (0, 0, 4, 4)}, "--size N alone"),
        ("image", {"crop": (0, 0, 4, 4)}, "give only --size"),
        ("image", {"ops": "CenterCrop(4)"}, "give only --size"),
    ],
)
def test_a_partner_of_another_scale_follows_only_size(take_in, folder, partner, flags, cause):
    write(folder / "a/0.png", encode(IDS.repeat(2, 0).repeat(2, 1)))
    write(folder / "b/0.png", encode(IDS))
    with pytest.raises(InvalidInput, match=cause):
        take_in(folder, columns=[f"c=b:{partner}"], **flags)
    (value,) = values_of(take_in(folder, columns=[f"c=b:{partner}"], size=6), "c")
    assert np.array_equal(value.squeeze(), IDS[:, 1:7])


@pytest.mark.parametrize(
    ("shape", "flags", "fits"),
    [
        ((32, 32), {}, True),
        ((32, 32), {"size": 16}, False),
        ((4, 8, 8), {"size": 16}, True),
        ((4, 8, 8), {"crop": (0, 0, 16, 16)}, False),
        ((77, 12), {"crop": (0, 0, 16, 16)}, True),
    ],
)
def test_a_map_of_the_image_is_not_left_behind(take_in, folder, shape, flags, fits):
    write(folder / "a/0.png", encode(np.eye(32, dtype=np.uint8)))
    write(folder / "b/0.npy", npy(np.ones(shape)))
    if fits:
        assert take_in(folder, columns=["c=b"], **flags).columns["c"].shape == list(shape)
    else:
        with pytest.raises(InvalidInput, match="no longer match"):
            take_in(folder, columns=["c=b"], **flags)


@pytest.mark.parametrize("kind", ["mask", "image"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_partner_is_turned_with_its_image(take_in, folder, orientation, kind):
    data = turned(IDS, orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    partners = [data, turned(IDS, orientation, "TIFF"), encode(IDS), encode(upright)]
    for number, partner in enumerate(partners):
        write(folder / f"a/{number}.png", turned(IDS, orientation, "TIFF") if number % 2 else data)
        write(folder / f"b/{number}.png", partner)
    if orientation < 5:  # the shape does not tell the last two apart
        with pytest.raises(InvalidInput, match=r"EXIF turns a/2\.png"):
            take_in(folder, columns=[f"c=b:{kind}"])
    values = values_of(take_in(folder, columns=[f"c=b:{kind}"], skip_bad=True), "c")
    assert np.array_equal(np.squeeze(values), [upright] * (2 if orientation < 5 else 4))


def test_pages_are_paired_in_order(take_in, folder):
    write(folder / "images/0.tif", pages([IDS, ~IDS]))
    write(folder / "images/0.txt", "a stack")
    write(folder / "masks/0.tif", pages([IDS + 1, IDS + 2]))
    stored = take_in(folder, pixels=PixelFlags(pages="all"))
    assert np.array_equal(values_of(stored, "segmentation"), [IDS + 1, IDS + 2])
    assert values_of(stored, "caption") == ["a stack"] * 2
    write(folder / "masks/0.tif", pages([IDS + 1]))
    with pytest.raises(InvalidInput, match=r"masks/0\.tif .* --pages first"):
        take_in(folder, pixels=PixelFlags(pages="all"))
    stored = take_in(folder, pixels=PixelFlags(pages="first"))
    assert np.array_equal(values_of(stored, "segmentation"), [IDS + 1])
