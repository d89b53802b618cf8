"""WebDataset's tar shards. Neighbouring members that share a stem are one sample."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.ingest.files.archives import tar_members
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    is_several_labels,
    numbered,
)
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.headings import label_heading
from batchwell_service.ingest.source.split_names import natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, is_image, name_of
from batchwell_service.ingest.source.unused_files import first_few, is_noise

EXPECTS = "WebDataset shards: train-000000.tar, with an image and a .cls for each sample"
RANK = 25

_TAR = r".*\.(tar|tgz|tar\.(gz|bz2|xz))"
_SHARD = re.compile(r"(.*?)(\d{3,})(-of-\d+)?\.(tar|tgz|tar\.\w+)", re.IGNORECASE)
_LABEL_KINDS = ("cls", "cls2", "class", "label")


class _Sample(NamedTuple):
    """A stem, and its members' bytes by what follows it."""

    key: str
    members: dict[str, bytes]


def read(tree: FileTree) -> Contents | None:
    tars = sorted(tree.find_data(_TAR), key=natural_order)
    if not any(_is_shard(tree, file) for file in tars[:8]):
        return None
    shards = [file for file in tars if _is_shard(tree, file)]
    tree.used.update(shards)
    labels, unread, count, labelled_by = Counter[str](), Counter[str](), 0, set[str]()
    for file in shards:
        for sample in _samples(tree.path(file), with_images=False):
            image, label, kind = _parts(tree, file, sample)
            unread.update(each for each in sample.members if not image or each not in (image, kind))
            count += bool(image)
            if image and label is not None:
                labels[label] += 1
                labelled_by.add(f".{kind}")
    ids, class_names = numbered(labels)

    def images() -> Iterator[Encoded]:
        for file in shards:
            split = tree.split_of(file, split_of_path(file) or "train")
            for sample in _samples(tree.path(file), with_images=True):
                image, label, _ = _parts(tree, file, sample)
                if image:
                    name = f"{sample.key}.{image} in {file}"
                    yield Encoded(
                        split, name, -1 if label is None else ids[label], sample.members[image]
                    )

    notes = list(_doubts_about_names(tree, shards))
    if unread:
        kinds = first_few([f"{n:,} .{kind}" for kind, n in unread.most_common()])
        notes.append(
            f"the shards' other members are left out ({kinds}): --label-column NAME takes the "
            "labels from such a member, or from a key of the .json"
        )
    if 0 < labels.total() < count:
        notes.append(f"{count - labels.total():,} samples have no label: give each a .cls")
    return Contents("WebDataset", (), images, count, class_names, notes, sorted(labelled_by))


def _is_shard(tree: FileTree, file: str) -> bool:
    """A .cls gives a shard away. Without one it takes a shard's name, and no class folders."""
    if tree.flags.layout:
        return True
    named = _SHARD.fullmatch(name_of(file))
    with suppress(BatchwellError), closing(_samples(tree.path(file), with_images=False)) as every:
        samples = [
            each for each in islice(every, 8) if any(is_image(f".{k}") for k in each.members)
        ]
        if any(kind in _LABEL_KINDS for each in samples for kind in each.members):
            return True
        if not (named and samples):
            return False
        if all(len(each.members) > 1 for each in samples):
            return True
        flat = not any(folder_of(each.key) for each in samples)
        return flat and bool(split_of_path(named[1]) or re.search("shard|part|data", named[1]))
    return bool(named and named[1].endswith("-"))  # if it is a damaged shard, reading it says so


def _samples(path: Path, with_images: bool) -> Generator[_Sample, None, None]:
    sample, nbytes = _Sample("", {}), 0
    with naming_damage(path), closing(tar_members(path)) as members:
        for archive, member in members:
            name = member.name.removeprefix("./")
            if member.isdir() or name_of(name).startswith(".") or is_noise(name):
                continue
            check_unpacked(path, nbytes := nbytes + member.size)
            stem, _, kind = name_of(name).partition(".")
            if (key := folder_of(name) + stem) != sample.key or kind.lower() in sample.members:
                if sample.members:
                    yield sample
                sample = _Sample(key, {})
            wanted = member.isreg() and (with_images or not is_image(name))
            data = file.read() if wanted and (file := archive.extractfile(member)) else b""
            sample.members[kind.lower()] = data
    if sample.members:
        yield sample


def _parts(tree: FileTree, file: str, sample: _Sample) -> tuple[str | None, str | None, str | None]:
    """Return the kind of the sample's image, its label, and the kind that holds the label."""
    image = next((kind for kind in sample.members if is_image(f".{kind}")), None)
    column, where = tree.flags.label_column, f"{sample.key} in {file}"
    if tree.flags.unlabelled:
        return image, None, None
    try:
        for kind in [column] if column else _LABEL_KINDS:
            if kind in sample.members:
                return image, _one_label(sample.members[kind].decode("utf-8-sig"), where), kind
        notes = json.loads(sample.members.get("json", b"{}"))
    except (UnicodeError, json.JSONDecodeError, RecursionError) as error:
        raise InvalidInput(
            f"the label of {where} cannot be read ({error!s:.100}): {TAKE_THE_IMAGES_ALONE}"
        ) from None
    if isinstance(notes, dict) and (key := column or label_heading(list(notes))) in notes:
        return image, None if notes[key] is None else _one_label(str(notes[key]), where), "json"
    return image, None, None


def _one_label(text: str, where: str) -> str | None:
    if is_several_labels(text := text.strip()):
        raise InvalidInput(f"{where} is multi-label ({text:.40}): {TAKE_THE_IMAGES_ALONE}")
    return text or None


def _doubts_about_names(tree: FileTree, shards: list[str]) -> Iterator[str]:
    series, sets = defaultdict(list), defaultdict(set)
    for file in shards:
        named = _SHARD.fullmatch(file)
        series[named[1] if named else file].append((int(named[2]) if named else 0, file))
        sets[split_of_path(file) or "train"].add(named[1] if named else file)
    for numbered_files in series.values():
        for (number, before), (following, after) in pairwise(numbered_files):
            if following > number + 1:
                yield f"shards seem to be missing between {before} and {after}: add them"
                break
    for split, names in sets.items():
        if len(names) > 1 and not tree.flags.gives_splits:
            yield (
                f"{split} joins the shards {first_few(sorted(names))}: if they are different sets, "
                "give --split NAME=SUBPATH for each"
            )
