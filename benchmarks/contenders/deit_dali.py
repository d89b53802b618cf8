"""NVIDIA DALI on the CPU, with its nearest steps to DeiT's. Its warps are at most bilinear."""

from collections.abc import Iterator

from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.auto_aug import rand_augment

from benchmarks.contenders import CROP, IMAGENET_MEAN, IMAGENET_STD, Work, photos_dali

SETTINGS = photos_dali.SETTINGS


def epochs(work: Work, setting: str) -> Iterator[int]:
    options = {"batch_size": work.batch_size, "num_threads": int(setting.split()[0])}

    @dali.pipeline_def(**options, device_id=None, enable_conditionals=True)
    def steps() -> tuple[object, ...]:
        files, y = fn.readers.file(file_root=work.photos, shuffle_after_epoch=True)
        x = fn.decoders.image_random_crop(files, use_fast_idct="fast IDCT" in setting)
        antialias = "not antialiased" not in setting
        x = fn.resize(x, size=(CROP, CROP), interp_type=types.INTERP_CUBIC, antialias=antialias)
        # timm applies each of two primitives half of the time, which is one on average.
        x = rand_augment.rand_augment(
            x, n=1, m=27, shape=[CROP, CROP], interp_type=types.INTERP_LINEAR
        )
        if fn.random.coin_flip(probability=0.25, dtype=types.BOOL):
            corner = fn.random.uniform(range=(0, 0.6), shape=2)
            x = fn.erase(x, anchor=corner, shape=(0.4, 0.4), axis_names="HW", normalized=True)
        mean, std = ([255 * each for each in values] for values in (IMAGENET_MEAN, IMAGENET_STD))
        return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), mean=mean, std=std), y

    pipeline = steps()
    pipeline.build()
    while True:
        yield len(pipeline.run()[0])
