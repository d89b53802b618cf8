"""Image files of every mode, orientation and size, and broken ones."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from batchwell import InvalidInput
from batchwell_service.decoders.pages import PixelFlags
from tests.support.data import random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, write

NOISE = layouts.nhwc(random_split(20, (3, 40, 40))[0])


def fill(folder, *names):
    for name, pixels in zip(names, NOISE, strict=False):
        write(folder / name, encode(pixels))


def pixels_of(stored):
    return layouts.nhwc(stored.train.images)


def test_sixteen_bits(take_in, folder):
    write(folder / "wide.png", encode(np.array([[0, 32896, 65535]], np.uint16)))
    assert take_in(folder).train.images.tolist() == [[[[0, 128, 255]]]]


def test_mixed_modes(take_in, folder):
    def solid(name, mode, colour, kind="PNG"):
        write(folder / name, encode(Image.new(mode, (8, 8), colour), kind))

    solid("0.png", "L", 9)
    solid("1.png", "LA", (0, 0))
    solid("2.gif", "L", 77, "GIF")
    assert take_in(folder).train.images[:, :, 0, 0].tolist() == [[9], [255], [77]]
    solid("3.png", "P", (1, 2, 3))
    solid("4.png", "RGB", (4, 5, 6))
    solid("5.png", "RGBA", (255, 0, 0, 128))
    solid("6.jpg", "CMYK", (255, 0, 0, 0), "JPEG")
    expected = [[9] * 3, [255] * 3, [77] * 3, [1, 2, 3], [4, 5, 6], [255, 127, 127], [0, 255, 255]]
    assert take_in(folder).train.images[:, :, 0, 0].tolist() == expected


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "WEBP", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(take_in, folder, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(folder / "x.jpg", data := encode(NOISE[0, :2, :4], kind, exif=exif))
    stored = take_in(folder)
    assert stored.image_shape == ((3, 4, 2) if orientation > 4 else (3, 2, 4))
    assert np.array_equal(
        pixels_of(stored)[0], ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


def test_unreadable_exif_is_ignored(take_in, folder):
    write(folder / "x.jpg", encode(NOISE[0, :2, :4], "JPEG", exif=b"Exif\0\0nonsense"))
    assert take_in(folder).image_shape == (3, 2, 4)


def test_mixed_sizes_are_kept_unless_a_flag_gives_one(take_in, folder):
    fill(folder, "a.png")
    write(folder / "b.png", encode(NOISE[0, :30]))
    assert take_in(folder).train.shapes(np.arange(2)).tolist() == [[3, 40, 40], [3, 30, 40]]
    assert take_in(folder, size=16).train.images.shape == (2, 3, 16, 16)


@pytest.mark.parametrize("count", [3, 900])  # the second needs the pool of processes
@pytest.mark.slow
def test_half_a_jpeg(take_in, folder, count):
    images, labels = random_split(count, (3, 4, 4))
    layouts.image_folders(folder, {"train": (images, labels)}, "{number:04}.png")
    write(folder / f"{count - 2:04}b.jpg", encode(NOISE[0], "JPEG")[:1000])
    with pytest.raises(InvalidInput, match=rf"{count - 2:04}b.jpg cannot be read.*--skip-bad"):
        take_in(folder)
    stored = take_in(folder, skip_bad=True)
    assert np.array_equal(stored.train.images, images)
    assert stored.provenance["files_skipped"] == 1


def test_every_real_sample_image_imports(take_in, real_data):
    files = [path for path in real_data.glob("images/*/*") if path.name != "LICENSE"]
    stored = take_in(real_data / "images", size=32, pixels=PixelFlags(pages="first"))
    assert stored.train.images.shape == (len(files), 3, 32, 32)
    by_name = dict(
        zip((path.name for path in sorted(files)), stored.train.images.astype(int), strict=True)
    )
    for orientation in range(2, 9):
        assert (
            np.abs(by_name[f"hopper_orientation_{orientation}.jpg"] - by_name["hopper.png"]).mean()
            < 5
        )
    for name in (name for name in by_name if name.startswith("basi")):  # interlaced twins
        assert np.array_equal(by_name[name], by_name[name.replace("basi", "basn")])


def test_a_turned_grey_tiff_and_a_wide_one(take_in, folder):
    write(
        folder / "x.tif",
        encode(np.arange(8, dtype="u1").reshape(2, 4), "TIFF", tiffinfo={0x0112: 6}),
    )
    assert take_in(folder).train.images[0, 0].tolist() == [[4, 0], [5, 1], [6, 2], [7, 3]]
    write(folder / "x.tif", encode(np.array([[0, 128, 255]], np.int32), "TIFF"))
    with pytest.raises(InvalidInput, match="32-bit"):
        take_in(folder)
