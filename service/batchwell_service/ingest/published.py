"""The datasets that batchwell knows by name. URLs and MD5s are those that torchvision pins."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from batchwell_service.ingest.source.tree import is_image


@dataclass(frozen=True)
class Entry:
    """What is known about a catalogue dataset before it is downloaded."""

    counts: dict[str, int]  # the official size of each split
    image_shape: tuple[int, int, int]
    marker: str  # matches the names of its folders and files, in a root that holds several datasets
    home_page: str
    class_names: tuple[str, ...] = ()
    mirrors: tuple[str, ...] = ()
    md5s: dict[str, str] = field(default_factory=dict)  # by file; none if the terms bar a download
    mean: tuple[float, ...] = ()  # of train's channels: it tells other pixels, in any order


_DIGITS = tuple("0123456789")
_CIFAR10_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
_FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
_CIFAR_PAGE = "https://www.cs.toronto.edu/~kriz/cifar.html"
_CIFAR_MIRRORS = ("https://www.cs.toronto.edu/~kriz/",)
_SVHN_PAGE = "http://ufldl.stanford.edu/housenumbers/"

CATALOGUE = {
    "mnist": Entry(
        {"train": 60_000, "test": 10_000},
        (1, 28, 28),
        r"(?<![a-z])mnist",
        "https://github.com/cvdfoundation/mnist",
        _DIGITS,
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
        (0.130660,),
    ),
    "fashion-mnist": Entry(
        {"train": 60_000, "test": 10_000},
        (1, 28, 28),
        r"fashion.?mnist",
        "https://github.com/zalandoresearch/fashion-mnist",
        _FASHION_CLASSES,
        (
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        ),
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
        (0.286041,),
    ),
    "cifar10": Entry(
        {"train": 50_000, "test": 10_000},
        (3, 32, 32),
        r"cifar.?10(?!0)",
        _CIFAR_PAGE,
        _CIFAR10_CLASSES,
        _CIFAR_MIRRORS,
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
        (0.491400, 0.482158, 0.446531),
    ),
    "cifar100": Entry(
        {"train": 50_000, "test": 10_000},
        (3, 32, 32),
        r"cifar.?100",
        _CIFAR_PAGE,
        mirrors=_CIFAR_MIRRORS,
        md5s={"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    ),
    "svhn": Entry(
        {"train": 73_257, "test": 26_032, "extra": 531_131},
        (3, 32, 32),
        r"svhn|_32x32\.mat$",
        _SVHN_PAGE,
        _DIGITS,
        (_SVHN_PAGE,),
        {  # extra is 1.3 GB and rarely wanted, so it is left to `import`
            "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
            "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "celeba": Entry(
        {"train": 162_770, "val": 19_867, "test": 19_962},
        (3, 64, 64),
        r"celeba|^list_eval_partition",
        "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
    ),
    **{
        f"imagenet{side}": Entry(
            {"train": 1_281_167, "val": 50_000},
            (3, side, side),
            rf"imagenet.?{side}|^(train|valid)_{side}x{side}(\.tar)?$",
            "https://image-net.org/download-images.php",
        )
        for side in (32, 64)
    },
}
_ALIASES = {"cifar": "cifar10", "imnet32": "imagenet32", "imnet64": "imagenet64"}
# The first match wins. MNIST's relatives have the same file names as it has.
_MARKERS = {
    "a relative of mnist": r"^[keq]mnist",
    "fashion-mnist": CATALOGUE["fashion-mnist"].marker,
    **{name: entry.marker for name, entry in CATALOGUE.items()},
}


def canonical(name: str) -> str:
    return _ALIASES.get(name, name)


def owner_of(file: str) -> str | None:
    """Return the dataset that a relative path names, by the deepest part of it that names one."""
    return _owner(file.rpartition("/")[0] if is_image(file) else file)


@lru_cache(maxsize=1024)
def _owner(path: str) -> str | None:
    for part in reversed(path.lower().split("/")):
        for name, marker in _MARKERS.items():
            if re.search(marker, part):
                return name
    return None
