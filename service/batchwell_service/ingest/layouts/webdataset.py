"""WebDataset's tar shards: for each sample an image, and perhaps a .cls or a .json."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.arrays.conversion import npy_as_png
from batchwell_service.ingest.files.shard_samples import Sample, into_samples, members_of
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, numbered
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.shard_series import check_series
from batchwell_service.ingest.source.split_names import natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.source.unused_files import is_noise
from batchwell_service.ingest.tables.shard_rows import Row, ShardSurvey, is_label, is_picture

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
    rows = survey.settled({file: list(survey.rows_of(file)) for file in shards})
    every = [row for found in rows.values() for row in found]
    ids, class_names = numbered(row.label for row in every if row.label)

    def images() -> Iterator[Encoded]:
        for file, found in rows.items():
            for row, name, data in _images_of(tree, file, {row.place: row for row in found}):
                yield Encoded(row.split, name, ids.get(row.label or "", -1), data)

    return Contents(
        "WebDataset",
        images=images,
        count=len(every),
        class_names=class_names,
        notes=survey.notes,
        labelled_by=list(survey.labelled_by),
        label_counts=Counter((row.split, ids.get(row.label or "", -1)) for row in every),
        image_column=tree.flags.image_column,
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


def _images_of(tree: FileTree, file: str, rows: dict[int, Row]) -> Iterator[tuple[Row, str, bytes]]:
    for place, member, data in members_of(tree.path(file), lambda place, *_: place in rows):
        if place in rows:
            name = f"{member} in {file}"
            if data is None:
                raise InvalidInput(
                    f"{name} is a link: pack the shard with tar --dereference --hard-dereference"
                )
            yield rows[place], name, npy_as_png(data, name) if member.endswith(".npy") else data
