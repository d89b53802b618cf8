"""WebDataset's tar shards: for each sample an image, and perhaps a .cls and other members."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise

from batchwell._core.schema import PATH
from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.arrays.attributes import ATTRIBUTES
from batchwell_service.ingest.arrays.conversion import npy_as_png
from batchwell_service.ingest.files.shard_samples import (
    Member,
    Sample,
    in_groups,
    into_samples,
    members_of,
)
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, numbered
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.shard_series import check_series
from batchwell_service.ingest.source.split_names import natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.source.unused_files import is_noise
from batchwell_service.ingest.tables.shard_members import cells_in, is_label, is_picture
from batchwell_service.ingest.tables.shard_rows import Row, ShardSurvey
from batchwell_service.ingest.tables.values import Cells, Field, KeptColumns, path_of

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
    survey = ShardSurvey(tree)
    rows = survey.settled({file: sorted(survey.rows_of(file)) for file in shards})
    every = [row for found in rows.values() for row in found]
    attributes = survey.attributes
    ids, class_names = numbered(row.label for row in every if row.label and not attributes)

    def kept_members(row: Row) -> dict[str, int]:
        pairs = zip(row.kinds, row.places, strict=True)
        return {kind: place for kind, place in pairs if kind != survey.label_field}

    def cells_of(file: str, row: Row, members: list[Member]) -> Cells:
        cells = cells_in(zip(kept_members(row), members, strict=True), file, survey.label_field)
        if attributes and row.label:
            return {Field(ATTRIBUTES, "the labels"): attributes.of(row.label), **cells}
        return cells

    def samples() -> Iterator[tuple[str, str, Cells]]:
        for file, found in rows.items():
            groups = in_groups(tree.path(file), [[*kept_members(row).values()] for row in found])
            for row, members in zip(found, groups, strict=True):
                where = f"{members[0].name} in {file}" if members else file
                yield row.split, where, cells_of(file, row, members)

    kept = KeptColumns(samples(), [PATH], survey.notes)

    def images() -> Iterator[Encoded]:
        for file, found in rows.items():
            groups = [[row.place, *kept_members(row).values()] for row in found]
            for row, (image, *members) in zip(found, _read(tree, file, groups), strict=True):
                name = f"{image.name} in {file}"
                others = kept.row(row.split, name, cells_of(file, row, members))
                others = {PATH: path_of(image.name), **others}
                yield Encoded(
                    row.split, name, ids.get(row.label or "", -1), _file(image, name), others
                )

    return Contents(
        "WebDataset",
        images=images,
        count=len(every),
        class_names=class_names,
        notes=survey.notes,
        labelled_by=list(survey.labelled_by),
        label_counts=Counter((row.split, ids.get(row.label or "", -1)) for row in every),
        image_column=tree.flags.image_column,
        place_names={ATTRIBUTES: attributes.names} if attributes else {},
    )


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
