"""Import drops no bits, pages or bands unasked."""

import io
import struct
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageSequence, TiffImagePlugin

from batchwell import InvalidInput
from batchwell_service.decoders import tiff as tiff_reader
from batchwell_service.decoders.pages import PixelFlags
from batchwell_service.store.store import Store
from tests.store.test_photographs import all_levels
from tests.support.files.deep_images import png, ppm, tiff
from tests.support.files.layouts import encode, nhwc, write


def noise(bands, bits=8, shape=(19, 21)):
    samples = np.random.default_rng(bands).integers(0, 1 << bits, (*shape, bands))
    samples[0, 0] = (1 << bits) - 1
    return samples.astype("u1" if bits == 8 else "u2")


def pixels_of(stored):
    return stored.train.images.transpose(0, 2, 3, 1)


def pillows(kind, **options):
    return lambda samples: encode(samples[..., 0], kind, **options)


WRITERS = {
    "Pillow's PNG": (1, pillows("PNG")),
    "Pillow's TIFF": (1, pillows("TIFF")),
    "Pillow's BigTIFF": (1, pillows("TIFF", big_tiff=True)),
    "libtiff's LZW": (1, pillows("TIFF", compression="tiff_lzw", tiffinfo={317: 2}, strip_size=99)),
    "Pillow's PGM": (1, pillows("PPM")),
    "colour PNG": (3, png),
    "PPM": (3, ppm),
    "plain PGM": (1, partial(ppm, plain=True)),
    "colour TIFF": (3, tiff),
    "big-endian planes": (3, partial(tiff, order=">", planar=True)),
    "deflated tiles": (3, partial(tiff, order=">", tile=(16, 16), deflate=True)),
    "deflated planes": (3, partial(tiff, planar=True, deflate=True)),
    "its own maximum": (1, partial(tiff, MaxSampleValue=5000)),
    "a maximum that it passes": (1, partial(tiff, MaxSampleValue=255)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_twelve_bits_in_sixteen_need_the_flag(settle, take_in, folder, writer, monkeypatch):
    monkeypatch.setattr(tiff_reader, "_GROUP_BYTES", 300)
    bands, save = WRITERS[writer]
    write(folder / "x.png", save(samples := noise(bands, 12)))
    stored = settle(folder, r"4,095, in x\.png: give --bits 12 ", "--bits 12", "--skip-bad")
    assert np.array_equal(pixels_of(stored)[0], samples >> 4)
    assert stored.provenance["bits"] == 12
    write(folder / "y.png", save(full := noise(bands, 16)))
    stored = settle(folder, r"within 4,095, as x\.png does", "--bits 16")
    assert np.array_equal(pixels_of(stored), [samples >> 8, full >> 8])
    with pytest.raises(InvalidInput, match=r"y\.png has the level 65,\d+, which is past --bits 12"):
        take_in(folder, pixels=PixelFlags(bits=12), skip_bad=True)


def test_a_hot_pixel_says_nothing_of_the_depth(settle, folder):
    samples = noise(1, 12)
    samples[5, 5] = 65535
    write(folder / "x.png", png(samples))
    stored = settle(folder, "only 4,095", "--bits 12")
    assert np.array_equal(pixels_of(stored)[0], np.minimum(samples >> 4, 255))


def test_one_dark_file_among_many_and_a_burnt_out_one_are_no_doubt(take_in, folder):
    images = [noise(1, 12), *[noise(1, 12) | (noise(1) > 200) * np.uint16(65535)] * 4]
    for number, samples in enumerate(images):
        write(folder / f"{number}.png", png(samples))
    assert np.array_equal(pixels_of(take_in(folder)), np.stack(images) >> 8)


@pytest.mark.parametrize(
    ("save", "bands", "bits"),
    [
        (lambda samples: encode(samples, "PPM"), 3, 8),
        (pillows("PPM"), 1, 16),
        (ppm, 3, 16),
        (lambda samples: encode(Image.fromarray(samples[..., 0] > 0), "PPM"), 1, 1),
    ],
)
def test_ppm_images_end_to_end_are_pages(settle, folder, save, bands, bits):
    pages = np.stack([np.roll(noise(bands, bits), shift, 1) for shift in range(3)])
    write(folder / "x.ppm", save(pages[0]) + save(pages[1]) + b"\n" + save(pages[2]) + b"\n")
    stored = settle(folder, "3 pages", "--pages all")
    assert np.array_equal(pixels_of(stored), pages * 255 if bits == 1 else pages >> (bits - 8))


@pytest.mark.parametrize(
    ("bands", "bits", "save"),
    [
        (1, 12, partial(tiff, bits=12)),
        (3, 10, partial(tiff, bits=10, order=">")),
        (1, 14, partial(tiff, bits=14)),
        (1, 14, partial(tiff, MaxSampleValue=16383)),
        (3, 12, partial(tiff, SMaxSampleValue=[4095] * 3)),
        (1, 12, partial(ppm, maxval=4095)),
        (1, 12, lambda samples: png(samples << 4, sBIT=b"\x0c")),
        (3, 12, lambda samples: png(samples << 4 | samples >> 8, sBIT=b"\x0c" * 3)),
    ],
)
def test_a_declared_depth_is_taken_however_dark_the_image(take_in, folder, bands, bits, save):
    for samples in (noise(bands, bits), noise(bands, bits) >> 5):
        write(folder / "x.tif", save(samples))
        for flags in (PixelFlags(), PixelFlags(bits=9)):
            stored = take_in(folder, pixels=flags)
            assert np.array_equal(pixels_of(stored)[0], samples >> (bits - 8))
            assert "bits" not in stored.provenance


def test_sbit_is_not_believed_of_levels_that_were_never_scaled(settle, folder):
    write(folder / "x.png", png(noise(1, 12), sBIT=b"\x0c"))
    assert np.array_equal(pixels_of(settle(folder, "--bits 12", "--bits 12"))[0], noise(1, 12) >> 4)


@pytest.mark.parametrize("order", "<>")
def test_white_is_zero(take_in, settle, folder, order):
    write(folder / "x.tif", tiff(noise(1, 16), order, PhotometricInterpretation=0))
    assert np.array_equal(pixels_of(take_in(folder))[0], (65535 - noise(1, 16)) >> 8)
    write(folder / "x.tif", tiff(noise(1, 10), order, PhotometricInterpretation=0))
    stored = settle(folder, "--bits 10", "--bits 10")
    assert np.array_equal(pixels_of(stored)[0], (1023 - noise(1, 10)) >> 2)


@pytest.mark.parametrize(
    "data",
    [
        png(noise(2, 16)),
        png(noise(4, 16)),
        tiff(noise(4, 16), ExtraSamples=1),
        tiff(noise(4, 16), ExtraSamples=2, Orientation=6),
        tiff(noise(4, 16), PhotometricInterpretation=5),
        tiff(noise(4), ExtraSamples=2),
    ],
    ids=range(6),
)
def test_full_depth_and_true_alpha_give_pillows_levels(take_in, folder, data):
    write(folder / "x.tif", data)
    theirs = Image.open(io.BytesIO(data)).convert("RGBA")
    theirs = Image.alpha_composite(Image.new("RGBA", theirs.size, "white"), theirs)
    (ours,) = pixels_of(take_in(folder))
    assert np.array_equal(ours, np.asarray(theirs)[..., : ours.shape[2]])


def test_a_transparent_colour_and_an_alpha_deeper_than_the_colours(take_in, folder):
    samples = np.array([[[16, 32, 48], [16, 32, 49]]], "u2")
    write(folder / "a.png", png(samples, tRNS=struct.pack(">3H", 16, 32, 48)))
    write(folder / "b.png", png(np.dstack([samples, [[0, 65535]]])))
    write(folder / "c.png", png(np.dstack([samples, [[0, 4095]]])))
    stored = take_in(folder, pixels=PixelFlags(bits=12))
    assert pixels_of(stored).tolist() == [[[[255] * 3, [1, 2, 3]]]] * 3


@pytest.mark.parametrize(
    ("bands", "kept", "options"),
    [
        (4, 3, {}),
        (4, 3, {"ExtraSamples": 0}),
        (5, 3, {"ExtraSamples": [0, 0], "planar": True}),
        (13, 1, {"ExtraSamples": [0] * 12, "PhotometricInterpretation": 1, "deflate": True}),
    ],
)
@pytest.mark.parametrize("bits", [8, 16])
def test_further_bands_need_the_flag(settle, take_in, folder, bands, kept, options, bits):
    write(folder / "x.tif", tiff(samples := noise(bands, bits), **options))
    stored = settle(folder, rf"x\.tif has {bands} bands", "--drop-bands", "--skip-bad")
    assert np.array_equal(pixels_of(stored)[0], samples[..., :kept] >> (bits - 8))
    assert stored.provenance["drop_bands"] is True
    samples[..., kept:] = 0  # padding
    write(folder / "x.tif", tiff(samples, **options))
    assert take_in(folder).fingerprint == stored.fingerprint


def test_a_further_band_in_a_jpeg_compressed_tiff(settle, folder):
    picture = Image.frombytes("RGBX", (21, 19), noise(4).tobytes())
    write(folder / "x.tif", data := encode(picture, "TIFF", compression="jpeg"))
    stored = settle(folder, "4 bands", "--drop-bands")
    assert np.array_equal(pixels_of(stored)[0], Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_maps_infrared_is_not_taken_for_alpha(settle, take_in, folder):
    samples, scale = noise(4), {33550: (1.0, 1.0, 0.0)}
    write(folder / "x.tif", encode(samples, "TIFF", tiffinfo=scale))
    assert np.array_equal(pixels_of(settle(folder, "4 bands", "--drop-bands")), [samples[..., :3]])
    samples[..., 3] = np.where(clear := samples[..., 3] < 99, 0, 255)
    write(folder / "x.tif", encode(samples, "TIFF", tiffinfo=scale))
    assert np.array_equal(
        pixels_of(take_in(folder))[0], np.where(clear[..., None], 255, samples[..., :3])
    )


def test_imagejs_stack_with_one_directory(settle, take_in, folder):
    first = encode(noise(1)[..., 0], "TIFF", description="ImageJ=1.54f\nimages=2\n")
    write(folder / "x.tif", first)
    assert np.array_equal(pixels_of(take_in(folder)), [noise(1)])
    write(folder / "x.tif", first + (~noise(1)).tobytes())
    assert np.array_equal(
        pixels_of(settle(folder, "2 pages", "--pages all")), [noise(1), ~noise(1)]
    )


def stack(kind, frames, **options):
    first, *others = map(Image.fromarray, frames)
    return encode(first, kind, save_all=True, append_images=others, **options)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG", "AVIF"])
def test_further_pages_need_the_flag(settle, folder, kind):
    frames = [noise(1)[..., [0, 0, 0]], noise(3), 255 - noise(3)]
    write(folder / "a/x.png", encode(noise(1)[..., 0]))
    write(folder / "b/x.png", data := stack(kind, frames))
    theirs = [
        np.array(f.convert("RGB")) for f in ImageSequence.Iterator(Image.open(io.BytesIO(data)))
    ]
    stored = settle(folder, r"b/x\.png has 3 pages", "--pages all", "--skip-bad")
    assert np.array_equal(pixels_of(stored)[1:], theirs)
    assert (stored.train.labels.tolist(), stored.provenance["pages"]) == ([0, 1, 1, 1], "all")
    (_, first) = pixels_of(settle(folder, "3 pages", "--pages first"))
    assert np.array_equal(first, theirs[0][..., : first.shape[2]])


@pytest.mark.parametrize(("kind", "bits"), [("TIFF", 16), ("PNG", 16), ("GIF", 8)])
def test_grey_pages_stay_grey(take_in, folder, kind, bits):
    frames = np.stack([noise(1, bits), noise(1, bits) // 2])
    frames[1, 0, 0] = frames[1, -1, -1] = 0  # Pillow's writer sees no change among levels past 255
    write(folder / "x.tif", stack(kind, frames[..., 0]))
    stored = take_in(folder, pixels=PixelFlags(pages="all"))
    assert np.array_equal(pixels_of(stored), frames >> (bits - 8))


@pytest.mark.parametrize("step", [1, -1])
def test_a_reduced_page_is_no_further_page(take_in, folder, step):
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for pixels, reduced in [(noise(3), 0), (noise(3)[::2, ::2], 1)][::step]:
            Image.fromarray(pixels).save(writer, "TIFF", tiffinfo={254: reduced})
            writer.newFrame()
    write(folder / "x.tif", file.getvalue())
    assert np.array_equal(pixels_of(take_in(folder)), [noise(3)])


def test_a_cameras_preview_is_no_further_page_but_a_stereo_view_is(take_in, settle, folder):
    data = stack("MPO", [noise(3), 255 - noise(3)])
    second = data.index(b"MPF\0") + 70  # the type of the second image
    write(folder / "x.jpg", data[:second] + struct.pack("<I", 0x010001) + data[second + 4 :])
    assert np.array_equal(pixels_of(take_in(folder)), [np.array(Image.open(io.BytesIO(data)))])
    write(folder / "x.jpg", data[:second] + struct.pack("<I", 0x020002) + data[second + 4 :])
    assert len(settle(folder, "2 pages", "--pages all").train.labels) == 2


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(take_in, folder, mode, progressive):
    data = encode(Image.fromarray(noise(3)).convert(mode), "JPEG", progressive=progressive)
    write(folder / "x.jpg", data)
    whole = take_in(folder).fingerprint
    for end in (-1, -2):
        write(folder / "x.jpg", data[:end])
        assert take_in(folder).fingerprint == whole
    for end in (-5, data.rindex(b"\xff\xc4"), data.rindex(b"\xff\xda"), len(data) * 3 // 4):
        write(folder / "x.jpg", data[:end])
        with pytest.raises(InvalidInput, match=r"x\.jpg cannot be read.*--skip-bad"):
            take_in(folder)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "its format is HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "its format is HEIC"),
        (encode(noise(3), "JPEG2000"), "its format is JPEG 2000"),
        (b"<!DOCTYPE html>", "its format is HTML"),
        (b"what", "unknown format"),
        (tiff(noise(1, 16), SampleFormat=2), "negative numbers"),
        (tiff(noise(3, 16), StripOffsets=[10**6] * 10), "cut short"),
        (ppm(noise(3, 16))[:-1], "cannot be read"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_named(settle, folder, data, cause):
    write(folder / "a.png", encode(noise(3)))
    write(folder / "b.jpg", data)
    stored = settle(folder, rf"b\.jpg .*{cause}", "--skip-bad")
    assert np.array_equal(nhwc(stored.train.images), [noise(3)])
    assert cause in stored.notes[-1]


def test_the_service_gives_imports_levels_for_kept_files(take_in, folder, tmp_path, engine):
    jpeg, deep, wide = encode(noise(3), "JPEG"), noise(3, 12, (5, 6)), noise(5)
    exif = Image.Exif()
    exif[0x0112] = 3
    write(folder / "0.jpg", jpeg[:-2])
    write(folder / "1.png", png(deep, eXIf=exif.tobytes()[6:]))
    write(folder / "2.tif", tiff(wide))
    write(folder / "3.png", stack("PNG", [noise(3), 255 - noise(3)], exif=exif))
    take_in(folder, pixels=PixelFlags(12, "all", True))
    turned = [each[::-1, ::-1] for each in (deep >> 4, noise(3), 255 - noise(3))]
    expected = [Image.open(io.BytesIO(jpeg)), turned[0], wide[..., :3], *turned[1:]]
    served = all_levels(engine, Store(tmp_path / "home").open("mine"))
    for levels, pixels in zip(served, expected, strict=True):
        assert np.array_equal(levels.transpose(1, 2, 0), pixels)
