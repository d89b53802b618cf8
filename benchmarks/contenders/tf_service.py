"""tf.data service over loopback, with its worker in another process.

It binds every interface, so the harness starts this in a network namespace of its own.
"""

import multiprocessing
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from benchmarks.contenders import LOGIT, MEAN, STD, Work

SETTINGS = [f"{how}, {wire}" for how in ("by image", "by batch") for wire in ("float32", "uint8")]

service = tf.data.experimental.service


def _work_for(dispatcher: str) -> None:
    worker = service.WorkerServer(service.WorkerConfig(dispatcher))
    multiprocessing.parent_process().join()
    del worker


def epochs(work: Work, setting: str) -> Iterator[int]:
    images, labels = work.arrays()
    pad = 4 if work.recipe == "crown-ibp" else 0
    images = np.pad(images.transpose(0, 3, 1, 2), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    stored, labels = tf.constant(images), tf.constant(labels)

    def by_image(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.image.random_crop(stored[index], (3, 32, 32)) if pad else stored[index]
        return tf.cond(tf.random.uniform(()) < 0.5, lambda: x[:, :, ::-1], lambda: x), labels[index]

    def by_batch(indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, count = tf.gather(stored, indices), work.batch_size
        if pad:
            for axis in (2, 3):
                start = tf.random.uniform((count, 1), 0, 2 * pad + 1, tf.int32)
                x = tf.gather(x, start + tf.range(32), axis=axis, batch_dims=1)
        mirror = tf.random.uniform((count, 1, 1, 1)) < 0.5
        return tf.where(mirror, tf.reverse(x, [3]), x), tf.gather(labels, indices)

    def finish(levels: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, ...]:
        x = tf.cast(levels, tf.float32)
        if pad:
            mean, std = (np.float32(each).reshape(3, 1, 1) for each in (MEAN, STD))
            return x * (1 / (255 * std)) - mean / std, y
        p = (x + tf.random.uniform(tf.shape(x))) * ((1 - 2 * LOGIT) / 256) + LOGIT
        log_p, log_q = tf.math.log(p), tf.math.log(1 - p)
        return log_p - log_q, y, tf.reduce_sum(log_p + log_q, (1, 2, 3))

    data = tf.data.Dataset.range(len(images)).shuffle(len(images)).repeat()
    if setting.startswith("by image"):
        data = data.map(by_image, tf.data.AUTOTUNE).batch(work.batch_size, drop_remainder=True)
    else:
        data = data.batch(work.batch_size, drop_remainder=True).map(by_batch, tf.data.AUTOTUNE)

    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    worker = multiprocessing.get_context("spawn").Process(target=_work_for, args=[address])
    worker.start()
    remote = service.distribute("parallel_epochs", dispatcher.target, compression=None)
    if setting.endswith("uint8"):
        data = data.prefetch(4).apply(remote).map(finish, tf.data.AUTOTUNE)
    else:
        data = data.map(finish, tf.data.AUTOTUNE).prefetch(4).apply(remote)
    batches = iter(data.prefetch(4))
    try:
        for batch in batches:
            yield len(batch[0])
    finally:
        del batches
        worker.kill()
