"""Columns from a second folder: those that `--column` names, and the usual folders of masks.

`KIND` is `image`, `mask` or `array`. Without it, a name such as `mask`, `seg` or `trimaps` means
masks, `.npy` files mean arrays, and colours or JPEG mean images. Anything else is refused.

- `image`: Any image, read as the samples' own are. Each column is grey or RGB as a whole, and is
  kept as files if its sizes differ. With `--size`, `--crop` or `--ops` it gets the same steps. If
  its size is not its image's, only `--size` may move pixels.
- `mask`: A palette's indices, grey levels of 1 to 16 bits, or a `.npy` of whole numbers. Colours,
  transparency and lossy formats are doubts. With `--size`, `--crop` or `--ops` it gets the
  geometry, as torchvision v2 gives it to a `Mask`. It must have its image's size, or with `--size`
  alone its proportions.
- `array`: `.npy` files of one shape and dtype, and never pickles. It stays as it is. One that looks
  like a map of its image is refused if it would no longer match.

If EXIF turns an image, a partner follows its own orientation. Without one, its shape must tell
whether it is upright already. Where it cannot, as for a half turn, the sample is refused. With
`--pages all`, each page gets the file's caption, and its own page of a mask or a second image.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

from batchwell._core.pillow import BadImage
from batchwell._core.schema import SEGMENTATION
from batchwell.errors import InvalidInput
from batchwell_service.decoders.masks import NoMask, read_masks
from batchwell_service.decoders.pages import PixelFlags
from batchwell_service.ingest.columns.found import Found, Values
from batchwell_service.ingest.columns.pairing import one_to_one, pair
from batchwell_service.ingest.source.contents import Partner, PartnerKind
from batchwell_service.ingest.source.flags import ColumnFlag, files_under
from batchwell_service.ingest.source.split_names import words_of
from batchwell_service.ingest.source.tree import (
    FileTree,
    folder_of,
    folders_holding,
    is_image,
    name_of,
)
from batchwell_service.ingest.source.unused_files import excluding, first_few

_SAYS_MASK = re.compile("(mask|seg|segmentation|trimap|annotation)s?").fullmatch
# A folder of masks, and the folder of images that it must lie beside.
_USUAL = [
    (re.compile(r"(.*/|)(masks)/", re.I), r"\1images/"),
    (re.compile(r"(.*/|)(masks)/", re.I), r"\1imgs/"),
    (re.compile(r"(.*/|)(masks)/([^/]+)/", re.I), r"\1\3/"),  # masks/val2017/ beside val2017/
    (re.compile(r"(.*/|)(annotations)/(training|validation)/"), r"\1images/\3/"),
    (re.compile(r"(.*/|)(SegmentationClass)/"), r"\1JPEGImages/"),
]
_PEEKED = 8


def flagged(tree: FileTree) -> Iterator[Found]:
    """Several flags with one name add to one column, as those of `--split` do to a split."""
    by_name = defaultdict(list)
    for flag in tree.flags.columns:
        by_name[flag.name].append(flag)
    for name, flags in by_name.items():
        under = {flag: list(files_under(flag.subpath, tree.files)) for flag in flags}
        files = {file for each in under.values() for file in each}
        yield Found(name, files, partial(_read_flagged, tree, under), f"no --column {name}")


def usual_masks(tree: FileTree, images: Collection[str]) -> Iterator[Found]:
    """`images` are those that `--split` has left."""
    matches = [
        (match, beside)
        for folder in folders_holding(tree.images)
        for pattern, beside in _USUAL
        if (match := pattern.fullmatch(folder))
    ]
    held = {folder.lower() for folder in folders_holding(images)} if matches else ()
    roots = {
        f"{match[1]}{match[2]}/": match[2]
        for match, beside in matches
        if match.expand(beside).lower() in held
    }
    if not roots:
        return
    files = [file for file in tree.images if _lies_in(roots, folder_of(file))]
    name = min(roots.values())

    def read(images: Sequence[str]) -> Values:
        pairs, rule = pair(images, files)
        return _as_values(tree, pairs, files, "mask", f"{name}/ {rule}")

    yield Found(SEGMENTATION, files, read, excluding(name))


def _lies_in(roots: Collection[str], folder: str) -> bool:
    return any(folder[: end.end()] in roots for end in re.finditer("/", folder))


def _read_flagged(
    tree: FileTree, under: dict[ColumnFlag, list[str]], images: Sequence[str]
) -> Values:
    kinds, files, pairs, origins = set[PartnerKind](), list[str](), list[tuple[str, str]](), []
    for flag, found in under.items():
        pictures = list(filter(is_image, found))
        arrays = [file for file in found if file.lower().endswith(".npy")]
        kinds.add(kind := flag.kind or _kind(tree, flag, pictures, arrays))
        if not (taken := {"image": pictures, "array": arrays, "mask": pictures or arrays}[kind]):
            wanted = ".npy file" if kind == "array" else "image or .npy file"
            raise InvalidInput(
                f"{flag} names no {'image' if kind == 'image' else wanted}: give a folder within "
                f"the source, which has {first_few(found or tree.files)}"
            )
        own, rule = pair(images, taken)
        if not own:
            raise InvalidInput(
                f"{flag}: no file, such as {taken[0]}, has the path or the number of an image "
                f"file{f', such as {images[0]}' if images else ''}: name them alike"
            )
        files += taken
        pairs += own.items()
        origins.append(f"{flag.subpath} {rule}")
    if len(kinds) > 1:
        raise InvalidInput(f"--column {flag.name} is {' and '.join(sorted(kinds))}: give one KIND")
    return _as_values(tree, one_to_one(pairs), files, kind, ", ".join(origins))


def _kind(tree: FileTree, flag: ColumnFlag, pictures: list[str], arrays: list[str]) -> PartnerKind:
    choices: tuple[PartnerKind, ...] = ("image", "mask", "array")
    if not (pictures and arrays):
        if any(map(_SAYS_MASK, words_of(f"{flag.name} {name_of(flag.subpath)}"))):
            return "mask"
        if not pictures:
            return "array" if arrays else "mask"
        if not all(_could_be_mask(tree, file) for file in pictures[:_PEEKED]):
            return "image"
        choices = choices[:2]
    ways = " or ".join(str(flag._replace(kind=kind)) for kind in choices)
    raise InvalidInput(
        f"{flag}: its files, such as {pictures[0]}, leave the kind open: give {ways}"
    )


def _could_be_mask(tree: FileTree, file: str) -> bool:
    try:
        with suppress(BadImage):
            list(read_masks(tree.location(file), file, PixelFlags(pages="first")))
    except NoMask:
        return False
    return True


def _as_values(
    tree: FileTree, pairs: dict[str, str], files: Sequence[str], kind: PartnerKind, origin: str
) -> Values:
    partners = {image: Partner(kind, file, tree.location(file)) for image, file in pairs.items()}
    used = set(pairs.values())
    return Values(partners, used, origin, [file for file in files if file not in used])
