"""Writers of the layouts that users hold. Each takes a folder and `{split: (images, labels)}`."""

import gzip
import io
import json
import pickle
import struct

import numpy as np
import pyarrow
import pyarrow.parquet
import scipy.io
from PIL import Image


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def nhwc(images):
    return images[:, 0] if images.shape[1] == 1 else images.transpose(0, 2, 3, 1)


def encode(picture, kind="PNG", **options):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def idx(folder, splits, name="{0}-{1}-idx{2}-ubyte"):
    for split, (images, labels) in splits.items():
        for kind, array in (("images", images[:, 0]), ("labels", labels.astype("u1"))):
            data = (
                struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
                + array.tobytes()
            )
            file = name.format(split.replace("test", "t10k"), kind, array.ndim)
            write(folder / file, gzip.compress(data) if file.endswith(".gz") else data)


def csv(folder, splits, header=True):
    for split, (images, labels) in splits.items():
        rows = np.column_stack([labels, images.reshape(len(images), -1)]).tolist()
        names = ["label", *(f"{y}x{x}" for y in range(1, 29) for x in range(1, 29))]
        lines = (",".join(map(str, row)) + "\n" for row in [names] * header + rows)
        write(folder / f"digits_{split}.csv", "".join(lines))


def python2_pickle(fields):
    """As cPickle wrote the official files: every string is a byte string."""

    class Pickler(pickle._Pickler):
        def save_as_string(self, value):
            data = value if isinstance(value, bytes) else value.encode()
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

        dispatch = pickle._Pickler.dispatch | {bytes: save_as_string, str: save_as_string}

    Pickler(file := io.BytesIO(), 2).dump(fields)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def _batches(splits, train_names, other_name):
    (images, labels), other = splits.values()
    parts = (np.array_split(each, len(train_names)) for each in (images, labels))
    for name, images, labels in [*zip(train_names, *parts, strict=True), (other_name, *other)]:
        yield name, images.reshape(len(images), -1), labels


def cifar10(folder, splits, dump=python2_pickle):
    for name, data, labels in _batches(
        splits, [f"data_batch_{n}" for n in range(1, 6)], "test_batch"
    ):
        if dump:
            write(folder / name, dump({"data": data, "labels": labels.tolist()}))
        else:
            write(folder / f"{name}.bin", np.column_stack([labels, data]).astype("u1").tobytes())


def cifar100(folder, splits, dump=python2_pickle):
    names = [f"fine {n}" for n in range(100)]
    for name, data, labels in _batches(splits, ["train"], "test"):
        coarse = labels // 5
        if dump:
            fields = {
                "data": data,
                "fine_labels": labels.tolist(),
                "coarse_labels": coarse.tolist(),
            }
            write(folder / name, dump(fields))
            write(folder / "meta", dump({"fine_label_names": names}))
        else:
            write(
                folder / f"{name}.bin",
                np.column_stack([coarse, labels, data]).astype("u1").tobytes(),
            )
            write(folder / "fine_label_names.txt", "\n".join(names) + "\n\n")


def chrabaszcz(folder, splits, dump=pickle.dumps):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data, labels in _batches(
        splits, [f"train_data_batch_{n}" for n in range(1, 11)], "val_data"
    ):
        fields = {"data": data, "labels": (labels + 1).tolist(), "mean": data.mean(0)}
        write(folder / name, dump(fields)) if dump else np.savez(folder / name, **fields)


def svhn(folder, splits):
    for split, (images, labels) in splits.items():
        y = np.where(labels == 0, 10, labels).astype("u1")[:, None]
        scipy.io.savemat(folder / f"{split}_32x32.mat", {"X": images.transpose(2, 3, 1, 0), "y": y})


def image_folders(folder, splits, name="{split}/{label}/{number:04}.png"):
    for split, (images, labels) in splits.items():
        for number, (pixels, label) in enumerate(zip(nhwc(images), labels, strict=True)):
            write(folder / name.format(split=split, label=label, number=number), encode(pixels))


def keras(folder, splits):
    arrays = {f"x_{split}": nhwc(images) for split, (images, _) in splits.items()}
    arrays |= {f"y_{split}": labels[:, None].astype("u1") for split, (_, labels) in splits.items()}
    np.savez_compressed(folder / "all.npz", **arrays)


def npz(folder, splits):
    for split, (images, labels) in splits.items():
        np.savez(folder / split, images=images, labels=labels)


def npy(folder, splits):
    for split, (images, labels) in splits.items():
        np.save(folder / f"{split}_images", np.asfortranarray(nhwc(images)))
        np.save(folder / f"{split}_labels", labels)


def parquet(folder, splits, image="image", label="label", names=()):
    features = json.dumps({"info": {"features": {label: {"names": list(names)}}}})
    for split, (images, labels) in splits.items():
        files = [{"bytes": encode(pixels), "path": None} for pixels in nhwc(images)]
        table = pyarrow.table({image: files, label: labels}, metadata={"huggingface": features})
        for number, shard in enumerate([table[:3], table[3:]]):
            pyarrow.parquet.write_table(shard, folder / f"{split}-{number:05}-of-00002.parquet")


def edm(folder, splits):
    images, labels = splits["train"]
    names = [f"{number // 7:05}/img{number:08}.png" for number in range(len(images))]
    for name, pixels in zip(names, nhwc(images), strict=True):
        write(folder / name, encode(pixels))
    pairs = None if labels[0] < 0 else list(zip(names, labels.tolist(), strict=True))[::-1]
    write(folder / "dataset.json", json.dumps({"labels": pairs}, indent=1))


def hdf5(folder, splits, images="{split}/images", labels="{split}/labels"):
    import h5py

    with h5py.File(folder / "all.h5", "w") as file:
        for split, (pixels, ids) in splits.items():
            file.create_dataset(images.format(split=split), data=nhwc(pixels), compression="gzip")
            file[labels.format(split=split)] = ids


def webdataset(folder, splits, per_shard=4, extra=lambda label: {"cls": int(label)}):
    from webdataset import TarWriter

    for split, (images, labels) in splits.items():
        for start in range(0, len(images), per_shard):
            with (
                (folder / f"{split}-{start // per_shard:06}.tar").open("wb") as file,
                TarWriter(file) as shard,
            ):
                for n in range(start, min(start + per_shard, len(images))):
                    shard.write(
                        {"__key__": f"{n:04}", "png": encode(nhwc(images)[n]), **extra(labels[n])}
                    )


def save_to_disk(folder, splits, names=10):
    import datasets

    label = (
        datasets.ClassLabel(names) if isinstance(names, int) else datasets.ClassLabel(names=names)
    )
    features = datasets.Features({"picture": datasets.Image(), "digit": label})
    parts = {
        split: datasets.Dataset.from_dict(
            {"picture": [{"bytes": encode(each)} for each in nhwc(images)], "digit": labels},
            features,
        )
        for split, (images, labels) in splits.items()
    }
    datasets.DatasetDict(parts).save_to_disk(folder, num_shards=dict.fromkeys(splits, 2))


def lsun(folder, splits, category="bedroom"):
    import lmdb

    for split, (images, _) in splits.items():
        with (
            lmdb.open(str(folder / f"{category}_{split}_lmdb")) as database,
            database.begin(write=True) as writer,
        ):
            for number, pixels in enumerate(nhwc(images)):
                writer.put(b"%040x" % number, encode(pixels, "WEBP", lossless=True))


def stl10(folder, splits):
    for split, (images, labels) in splits.items():
        write(folder / f"{split}_X.bin", images.transpose(0, 1, 3, 2).tobytes())
        if split != "unlabeled":
            write(folder / f"{split}_y.bin", (labels + 1).astype("u1").tobytes())


def emnist(folder, splits, kind="letters", suffix=".gz"):
    for split, (images, labels) in splits.items():
        name = f"emnist-{kind}-{split}-{{1}}-idx{{2}}-ubyte{suffix}"
        idx(folder, {split: (images.transpose(0, 1, 3, 2), labels)}, name)


def listed(folder, splits):
    """All images in one folder, and a list for each split."""
    image_folders(folder, splits, "images/{split}_{number:04}.png")
    for split, (_, labels) in splits.items():
        rows = (f"images/{split}_{n:04}.png {label}\n" for n, label in enumerate(labels))
        write(folder / f"{split}.txt", "".join(rows))


def devkit(folder, wnids, ground_truth):
    """`wnids` is in the devkit's order, and the ground truth counts it from 1."""
    rows = [(n, wnid, "a thing", "", 0) for n, wnid in enumerate(wnids, 1)] + [
        (1001, "n99", "all", "", 2)
    ]
    names = ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")
    synsets = np.array(rows, [(name, object) for name in names])[:, None]
    data = folder / "ILSVRC2012_devkit_t12/data"
    write(data / "ILSVRC2012_validation_ground_truth.txt", "".join(f"{n}\n" for n in ground_truth))
    scipy.io.savemat(data / "meta.mat", {"synsets": synsets})
    return data.parent
