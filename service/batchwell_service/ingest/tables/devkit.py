"""ImageNet's devkit as a table: a line for each validation image, in ids that meta.mat explains."""

import re
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import field, read_mat
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX, Unpacker
from batchwell_service.ingest.files.text import read_lines
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.tables.index import stem_of
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.roles.labels import Labels
from batchwell_service.ingest.tables.table import Column

DEVKIT = rf".*devkit.*{ARCHIVE_SUFFIX}"

_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})")


def _validation_images(tree: FileTree) -> dict[int, int]:
    """Return each validation image's line in the ground truth, counted from 1."""
    named = ((n, stem_of(file)) for n, file in enumerate(tree.images) if "ILSVRC2012_val_" in file)
    return {image: int(m[1]) for image, stem in named if (m := _VALIDATION_IMAGE.fullmatch(stem))}


def read_devkit(tree: FileTree, given: Path | None = None) -> Listing | None:
    """Read the devkit in the source, or the folder, archive or ground truth that is `given`."""
    if not (lines := _validation_images(tree)) or not (truth := _ground_truth(tree, given)):
        return None
    wnids = _wnids(truth.with_name("meta.mat"))
    ids = read_lines(truth)
    if unknown := set(ids) - wnids.keys():
        raise InvalidInput(
            f"{truth.name} has {min(unknown)!r:.40}, which meta.mat lacks: fetch the devkit again"
        )
    if not 1 <= min(lines.values()) <= max(lines.values()) <= len(ids):
        raise InvalidInput(f"{truth.name} has only {len(ids):,} lines: fetch the devkit again")
    classes = [wnids[ids[line - 1]] for line in lines.values()]
    table = pa.table({"file": [stem_of(tree.images[image]) for image in lines], "label": classes})
    labels = Labels(Column.of(classes), "the devkit")
    splits = None if tree.flags.gives_splits else Column.all_of("val", len(lines))
    return Listing(truth.name, table, 0, np.array(list(lines)), labels, splits)


def is_devkit(path: Path) -> bool:
    return path.is_dir() or path.name == _GROUND_TRUTH or bool(re.fullmatch(DEVKIT, path.name))


def _ground_truth(tree: FileTree, given: Path | None) -> Path | None:
    if given is None:
        loose, archives = map(tree.find_companions, (re.escape(_GROUND_TRUTH), DEVKIT))
        if not (loose or archives):
            return None
        given = tree.path((loose or archives)[0])
        tree.used.update(loose, archives, tree.find_companions(r"meta\.mat"))
        tree.used.update(file for file in [*tree.others, *tree.beside] if "devkit" in file)
    if given.name == _GROUND_TRUTH:
        return given
    if not given.is_dir():
        Unpacker(given).unpack(given, given := tree.scratch / uuid.uuid4().hex)
    return next(given.rglob(_GROUND_TRUTH), None)


def _wnids(path: Path) -> dict[str, str]:
    if not path.exists():
        raise InvalidInput(f"meta.mat is missing beside {_GROUND_TRUTH}: add the whole devkit")
    synsets = np.ravel(field(read_mat(path, "synsets"), "synsets", path.name))
    try:
        return {
            str(int(each["ILSVRC2012_ID"].item())): str(each["WNID"].item()) for each in synsets
        }
    except (ValueError, TypeError, IndexError):
        raise InvalidInput(
            "meta.mat's synsets lack ILSVRC2012_ID or WNID: use ILSVRC2012_devkit_t12"
        ) from None
