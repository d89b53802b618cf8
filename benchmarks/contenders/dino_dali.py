"""NVIDIA DALI on the CPU, with its nearest steps to DINO's. It decodes each file once."""

from collections.abc import Iterator
from typing import Any

from nvidia import dali
from nvidia.dali import fn, types

from benchmarks.contenders import CORES, IMAGENET_MEAN, IMAGENET_STD, Work, dino

SETTINGS = [
    f"{count} threads, {how}"
    for count in (CORES, CORES + 1)
    for how in ("antialiased", "not antialiased")
]


def _happens(chance: float) -> Any:
    return fn.random.coin_flip(probability=chance, dtype=types.BOOL)


def _jittered(x: Any) -> Any:
    """One matrix does all four changes, in one order."""
    *factors, turn = dino.JITTER
    brightness, contrast, saturation = (fn.random.uniform(range=(1 - f, 1 + f)) for f in factors)
    hue = fn.random.uniform(range=(-360 * turn, 360 * turn))
    return fn.color_twist(
        x, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
    )


def _view(x: Any, crop: dino.Crop, antialias: bool) -> Any:
    resizing = {"interp_type": types.INTERP_CUBIC, "antialias": antialias}
    x = fn.random_resized_crop(x, size=crop.side, random_area=crop.scale, **resizing)
    if _happens(dino.JITTER_CHANCE):
        x = _jittered(x)
    if _happens(dino.GREY_CHANCE):
        x = fn.hsv(x, saturation=0)
    if _happens(crop.blur):
        x = fn.gaussian_blur(x, sigma=fn.random.uniform(range=dino.RADII))
    if crop.solarize and _happens(crop.solarize):
        solarized = [min(level, 255 - level) for level in range(256)]
        x = fn.lookup_table(x, keys=list(range(256)), values=solarized, dtype=types.UINT8)
    mean, std = ([255 * each for each in values] for values in (IMAGENET_MEAN, IMAGENET_STD))
    return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), mean=mean, std=std)


def epochs(work: Work, setting: str) -> Iterator[int]:
    sizes = {"batch_size": work.batch_size, "num_threads": int(setting.split()[0])}

    @dali.pipeline_def(**sizes, device_id=None, enable_conditionals=True)
    def steps() -> tuple[object, ...]:
        files, y = fn.readers.file(file_root=work.photos, shuffle_after_epoch=True)
        x = fn.decoders.image(files)
        return *[_view(x, crop, "not" not in setting) for crop in dino.CROPS], y

    pipeline = steps()
    pipeline.build()
    while True:
        yield len(pipeline.run()[-1])
