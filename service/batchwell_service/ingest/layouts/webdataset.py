"""WebDataset's tar shards: for each sample an image, and perhaps a .cls and other members."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import Any

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.arrays.conversion import npy_as_png
from batchwell_service.ingest.files.shard_samples import (
    Member,
    Sample,
    in_groups,
    into_samples,
    members_of,
)
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.shard_series import check_series
from batchwell_service.ingest.source.split_names import natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.source.unused_files import is_noise
from batchwell_service.ingest.tables.shard_members import cells_in, is_label, is_picture
from batchwell_service.ingest.tables.shard_rows import ShardSurvey
from batchwell_service.ingest.tables.values import Cells, path_of

EXPECTS = "WebDataset shards: train-000000.tar, with an image and a .cls for each sample"
RANK = 25

_TAR = r".*\.(tar|tgz|tar\.(gz|bz2|xz))"
_SHARD = re.compile(r"(.*?)(\d{3,})(-of-\d+)?\.(tar|tgz|tar\.\w+)", re.IGNORECASE)


def read(tree: FileTree) -> Contents | None:
    tars = sorted(tree.find_data(_TAR), key=natural_order)
    if not any(_is_shard(tree, file) for file in tars[:8]):
        _check_no_loose_labels(tree)
        return None
    # A shard that is empty or odd must not pass for a stray archive.
    series = {_series_of(file) for file in tars if _is_shard(tree, file)}
    shards = [file for file in tars if _series_of(file) in series]
    tree.used.update(shards)
    check_series(tree, {file: tree.split_of(file, split_of_path(file)) for file in shards})
    survey = ShardSurvey(tree, shards)
    taken = survey.samples.taken

    def rows(file: str, wanted: list[int], with_images: bool) -> Iterator[tuple[str, Cells, Any]]:
        found = [survey.rows[file][n] for n in wanted]
        pairs = (zip(row.kinds, row.places, strict=True) for row in found)
        kinds = [{kind: place for kind, place in each if kind not in taken} for each in pairs]
        firsts = ([row.place] if with_images else [] for row in found)
        groups = [[*first, *own.values()] for first, own in zip(firsts, kinds, strict=True)]
        every = _read(tree, file, groups) if with_images else in_groups(tree.path(file), groups)
        for own, members in zip(kinds, every, strict=True):
            name = f"{members[0].name} in {file}" if members else file
            image = (path_of(members[0].name), _file(members[0], name)) if with_images else None
            yield name, cells_in(zip(own, members[with_images:], strict=True), file, taken), image

    return survey.samples.contents("WebDataset", rows)


def _series_of(file: str) -> str:
    return named[1] if (named := _SHARD.fullmatch(file)) else file


def _is_shard(tree: FileTree, file: str) -> bool:
    """A .cls gives a shard away. Without one it takes a shard's name, and no class folders."""
    if tree.flags.layout:
        return True
    named = _SHARD.fullmatch(name_of(file))
    with suppress(BatchwellError), closing(members_of(tree.path(file), lambda *_: False)) as every:
        samples = into_samples([each for each in islice(every, 64) if not is_noise(each.name)])
        kinds = {kind for each in samples for kind in each.members}
        if any(map(is_label, kinds)) and ("cls" in kinds or any(map(is_picture, kinds))):
            return True
        samples = list(filter(_could_hold_an_image, samples))
        if not (named and samples):
            return False
        if all(len(each.members) > 1 for each in samples[:8]):
            return True
        flat = not any(folder_of(each.key) for each in samples)
        return flat and bool(split_of_path(named[1]) or re.search("shard|part|data", named[1]))
    return bool(named and named[1].endswith("-"))  # if it is a damaged shard, reading it says so


def _could_hold_an_image(sample: Sample) -> bool:
    kind, *more = sample.members
    return bool(more) or is_picture(kind) or (kind == "npy" and sample.key[-3:].isdigit())


def _check_no_loose_labels(tree: FileTree) -> None:
    """A tar whose labels all follow its images is not known for a shard until it is unpacked."""
    if (labels := tree.find(r".*\.cls")) and tree.flags.class_depth is None:
        stems = {image.rpartition(".")[0] for image in tree.images}
        for file in (file for file in labels if file[:-4] in stems):
            raise InvalidInput(
                f"{file} labels the image beside it, as in a WebDataset shard: import the tar of "
                f"these files with --layout webdataset, or {TAKE_THE_IMAGES_ALONE}"
            )


def _read(tree: FileTree, file: str, groups: list[list[int]]) -> Iterator[list[Member]]:
    """Each group's image is first. Where samples are mingled, images are read apart, not held."""
    path = tree.path(file)
    if all(max(before) < min(after) for before, after in pairwise(groups)):
        return in_groups(path, groups)
    images = in_groups(path, [group[:1] for group in groups])
    return map(list.__add__, images, in_groups(path, [group[1:] for group in groups]))


def _file(image: Member, name: str) -> bytes:
    if image.data is None:
        raise InvalidInput(
            f"{name} is a link: pack the shard with tar --dereference --hard-dereference"
        )
    return npy_as_png(image.data, name) if image.name.endswith(".npy") else image.data
