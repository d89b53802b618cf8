"""NVIDIA DALI on the CPU, in the trainer's process. It decodes only the crop of each file."""

from collections.abc import Iterator
from typing import Any

from nvidia import dali
from nvidia.dali import fn

from benchmarks.contenders import CORES, CROP, IMAGENET_MEAN, IMAGENET_STD, Work

SETTINGS = [
    f"{count} threads, {how}"
    for count in (CORES, CORES + 1)
    for how in ("antialiased", "not antialiased", "not antialiased, fast IDCT")
]


def batches(work: Work, setting: str) -> Iterator[tuple[Any, Any]]:
    threads = int(setting.split()[0])

    @dali.pipeline_def(batch_size=work.batch_size, num_threads=threads, device_id=None)
    def steps() -> tuple[object, ...]:
        files, y = fn.readers.file(file_root=work.photos, shuffle_after_epoch=True)
        x = fn.decoders.image_random_crop(files, use_fast_idct="fast IDCT" in setting)
        x = fn.resize(x, size=(CROP, CROP), antialias="not antialiased" not in setting)
        mean, std = ([255 * each for each in values] for values in (IMAGENET_MEAN, IMAGENET_STD))
        return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), mean=mean, std=std), y

    pipeline = steps()
    pipeline.build()
    while True:
        yield pipeline.run()


def epochs(work: Work, setting: str) -> Iterator[int]:
    for images, _ in batches(work, setting):
        yield len(images)
