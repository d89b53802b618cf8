"""The samples of WebDataset shards as rows: which member is the image, and what labels it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.shard_samples import Sample, into_samples, members_of
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, as_id
from batchwell_service.ingest.source.headings import label_heading
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, is_image
from batchwell_service.ingest.source.unused_files import first_few, is_noise
from batchwell_service.ingest.tables.containers import Samples, Shard
from batchwell_service.ingest.tables.roles.contents import hints_at_classes, is_other_text
from batchwell_service.ingest.tables.shard_members import (
    field_of,
    is_array,
    is_label,
    is_picture,
    is_text,
)
from batchwell_service.ingest.tables.table import as_text
from batchwell_service.ingest.tables.values import Field

_MASK = re.compile(r"mask|seg|depth|label|annot").search
_DOCUMENT = re.compile(r"\D*\.(txt|json|csv|md|ya?ml)").fullmatch  # such as classes.txt
_LONGEST_LABEL = 1024  # bytes


class Row(NamedTuple):
    """A sample that has an image."""

    place: int  # of the image in its shard
    key: str
    kinds: tuple[str, ...]  # of the other members that can be kept
    places: tuple[int, ...]


class ShardSurvey:
    """Finds each sample's image, split and label without reading an image."""

    def __init__(self, tree: FileTree, files: list[str]) -> None:
        self._tree, self._flags = tree, tree.flags
        self._kinds: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that rows share them
        self._unread = Counter[str]()  # by kind
        self._imageless: list[str] = []
        self._labels: set[str] = set()  # the kinds of member that are named so
        self._in_folders: str | None = None  # a shard whose samples lie in several
        self.rows: dict[str, list[Row]] = {}
        shards = {file: Shard(split_of_path(file), self._table_of(file)) for file in files}
        if self._imageless and not (self._flags.skip_bad and any(self.rows.values())):
            raise InvalidInput(
                f"{len(self._imageless):,} sample(s) have no image, such as {self._imageless[0]}: "
                "name its member with --image-column NAME, convert an unknown format to PNG, or "
                "leave such samples out with --skip-bad"
            )
        asked = self._flags.label_column
        if asked and not any(asked in each.cells.column_names for each in shards.values()):
            asked = asked.lower().removeprefix(".")
        label = min(sorted(self._labels), key=len, default="")
        self.samples = Samples(tree, shards, replace(self._flags, label_column=asked), label)
        if self._in_folders and not (self.samples.has_labels or self._flags.unlabelled):
            raise InvalidInput(
                f"{self._in_folders} has no labels, but its samples lie in several folders: if "
                f"those are classes give --layout image-folders, or else {TAKE_THE_IMAGES_ALONE}"
            )
        notes = self.samples.notes
        if lost := self._imageless:
            notes.append(f"left out {len(lost):,} sample(s) with no image, such as {lost[0]}")
        self.samples.check_labelled(lambda file, n: f"{self.rows[file][n].key} in {file}")
        self._check_members()
        unread = [(k, n) for k, n in self._unread.most_common() if k not in self.samples.taken]
        if kinds := first_few([f"{n:,} .{kind}" for kind, n in unread]):
            notes.append(f"the shards' other members are left out: {kinds}")

    def _table_of(self, file: str) -> pa.Table:
        """Add a shard's rows, and return their fields as text."""

        def wanted(_: int, name: str, size: int) -> bool:
            return bool(is_text(name.lower())) or (size <= _LONGEST_LABEL and not is_image(name))

        samples = into_samples(list(members_of(self._tree.path(file), wanted)))
        if len({folder_of(each.key) for each in samples if any(map(is_picture, each.members))}) > 1:
            self._in_folders = file
        found = []
        for sample in samples:
            where = f"{sample.key} in {file}"
            if (image := self._image_of(sample, where)) is None:
                names = [member.name for member in sample.members.values()]
                if len(names) == 1 and (is_noise(names[0]) or _DOCUMENT(names[0])):
                    self._unread.update(sample.members.keys())
                else:
                    self._imageless.append(f"{where}, which has {_listed(sample.members)}")
                continue
            fields, read = self._fields_of(sample, where)
            others = [kind for kind in sample.members if kind != image]
            kinds = tuple(k for k in others if is_picture(k) or is_array(k) or k in read)
            self._unread.update(kind for kind in others if kind not in kinds)
            self._labels.update(kind for kind in others if kind in fields and is_label(kind))
            places = tuple(sample.members[kind].place for kind in kinds)
            kinds = self._kinds.setdefault(kinds, kinds)
            found.append((Row(sample.members[image].place, sample.key, kinds, places), fields))
        found.sort(key=lambda pair: pair[0].place)
        self.rows[file] = [row for row, _ in found]
        columns, asked = {}, (self._flags.label_column or "").lower().removeprefix(".")
        for name in dict.fromkeys(name for _, fields in found for name in fields):
            cells = [each.get(name) for _, each in found]
            texts = [None if cell is None else as_text(cell) for cell in cells]
            is_words = any(isinstance(cell, str) and as_id(cell) is None for cell in cells)
            if is_words and (is_other_text(name) or name == "txt") and name.lower() != asked:
                name = "caption" if name == "txt" else name
                texts = [None] * len(found)  # so that they are not held in memory
            columns[name] = pa.array(texts, pa.string())
        return pa.table({**columns, "": pa.nulls(len(found), pa.string())})

    def _check_members(self) -> None:
        """A sample must have the members that others of its split have. Labels were seen to."""
        verdicts, due = self.samples.verdicts, defaultdict[str, dict[Field, str]](dict)
        having = defaultdict[tuple[str, tuple[str, ...]], list[tuple[str, int]]](list)
        for file, rows in self.rows.items():
            for n, (row, verdict) in enumerate(zip(rows, verdicts[file], strict=True)):
                if verdict:
                    having[verdict[0], row.kinds].append((file, n))
        for split, kinds in sorted(having):
            due[split] |= {field_of(kind): kind for kind in kinds if not is_label(kind)}
        for (split, kinds), places in having.items():
            if absent := due[split].keys() - map(field_of, kinds):
                file, n = places[0]
                cause = (
                    f"{len(places):,} sample(s) that lack a member which others have, such as "
                    f"{self.rows[file][n].key} in {file}, which has no "
                    f".{due[split][min(absent)]} that can be read"
                )
                if not self._flags.skip_bad:
                    raise InvalidInput(
                        f"there are {cause}: add it, or leave them out with --skip-bad"
                    )
                self.samples.notes.append(f"left out {cause}")
                for file, n in places:
                    verdicts[file][n] = None

    def _image_of(self, sample: Sample, where: str) -> str | None:
        if column := self._flags.image_column:
            name = column.lower().removeprefix(".")
            kinds = [kind for kind in sample.members if kind == name] or [
                kind for kind in sample.members if is_picture(kind) and kind.startswith(f"{name}.")
            ]
        else:
            kinds = list(filter(is_picture, sample.members))
        if len(kinds) > 1:
            raise InvalidInput(
                f"{where} has several images, {_listed(kinds)}: choose one with --image-column "
                f"NAME, such as --image-column {kinds[-1]}. If they are different samples, take "
                "the dots out of their keys"
            )
        if kinds and not column and _MASK(kinds[0]):
            raise InvalidInput(
                f"{where} has {_listed(sample.members)}, and .{kinds[0]} is not named as a "
                "photograph is: say which member is the image with --image-column NAME"
            )
        return kinds[0] if kinds else None

    def _fields_of(self, sample: Sample, where: str) -> tuple[dict[str, Any], set[str]]:
        """Return the text of a sample's members by kind, and its .json's values by key.

        Also return the kinds of text that could be read.
        """
        fields, read = dict[str, Any](), set[str]()
        for kind, member in sample.members.items():
            if is_picture(kind):
                continue
            try:
                if member.data is None:
                    raise ValueError("it is a link, or too long")
                text = member.data.decode("utf-8-sig")
                value = json.loads(text) if kind.endswith("json") else text.strip()
            except (ValueError, RecursionError) as error:
                needed = kind.endswith("json") or label_heading(kind.split(".")) or is_label(kind)
                if needed and not self._flags.unlabelled:
                    raise InvalidInput(
                        f"the .{kind} of {where} cannot be read as a label ({error!s:.100}): mend "
                        f"it, or {TAKE_THE_IMAGES_ALONE}"
                    ) from None
                continue
            fields = value | fields if isinstance(value, dict) else fields | {kind: value}
            read.update([kind] if is_text(kind) else ())
        records = [(name, each) for name, each in fields.items() if isinstance(each, dict)]
        inner = {f"{name}.{key}": cell for name, each in records for key, cell in each.items()}
        plain = (name for name, cell in inner.items() if not isinstance(cell, dict | list))
        return fields | {name: inner[name] for name in plain if hints_at_classes(name)}, read


def _listed(kinds: Iterable[str]) -> str:
    return first_few([f".{kind}" for kind in kinds], 6)
