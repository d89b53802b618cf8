"""The samples of WebDataset shards as rows: which member is the image, and what labels it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import (
    TAKE_AS_ATTRIBUTES,
    Attributes,
    attributes_in,
    note_on_attributes,
)
from batchwell_service.ingest.files.shard_samples import Sample, into_samples, members_of
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, as_id, is_several_labels
from batchwell_service.ingest.source.headings import label_heading, says_split
from batchwell_service.ingest.source.label_fields import could_name_labels, unrecognised_labels
from batchwell_service.ingest.source.split_names import split_named, split_of_path
from batchwell_service.ingest.source.tree import FileTree, folder_of, is_image
from batchwell_service.ingest.source.unused_files import first_few, is_noise
from batchwell_service.ingest.tables.roles import are_measurements, in_doubt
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
    split: str
    label: str | None
    kinds: tuple[str, ...]  # of the other members that can be kept
    places: tuple[int, ...]


class ShardSurvey:
    """Finds each sample's image, split and label without reading an image."""

    def __init__(self, tree: FileTree) -> None:
        self._tree, self._flags = tree, tree.flags
        self.notes: list[str] = []
        self.labelled_by: dict[str, str] = {}  # each field that gave labels, and where it first did
        self.attributes: Attributes | None = None
        self.label_field: str | None = None  # which is not kept as a column too
        self._first_with: dict[str, str] = {}  # each label, and where it first is
        self._kinds: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that rows share them
        self._having: dict[tuple[str, tuple[str, ...]], str] = {}  # the first of a split with those
        self._unread = Counter[str]()  # by kind
        self._imageless: list[str] = []
        self._unlabelled: dict[str, str] = {}  # the first such sample of each split
        self._like_labels: dict[str, bool] = {}  # whether all of a field's values could be classes
        self._in_folders: str | None = None  # a shard whose samples lie in several

    def rows_of(self, file: str) -> Iterator[Row]:
        def wanted(_: int, name: str, size: int) -> bool:
            return bool(is_text(name.lower())) or (size <= _LONGEST_LABEL and not is_image(name))

        samples = into_samples(list(members_of(self._tree.path(file), wanted)))
        if len({folder_of(each.key) for each in samples if any(map(is_picture, each.members))}) > 1:
            self._in_folders = file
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
            label, field = self._label_in(fields, where)
            others = [kind for kind in sample.members if kind != image]
            kinds = tuple(
                kind for kind in others if is_picture(kind) or is_array(kind) or kind in read
            )
            self._unread.update(kind for kind in others if kind not in (*kinds, field))
            own = (split_named(str(fields[name])) for name in fields if says_split(name))
            split = self._tree.split_of(file, split_of_path(file) or next(own, None))
            if label is None:
                self._unlabelled.setdefault(split, where)
            self._having.setdefault((split, kinds := self._kinds.setdefault(kinds, kinds)), where)
            places = tuple(sample.members[kind].place for kind in kinds)
            yield Row(sample.members[image].place, split, label, kinds, places)

    def settled(self, rows: dict[str, list[Row]]) -> dict[str, list[Row]]:
        """Raise the doubts that only all the shards together show, and return the rows to keep."""
        skip_bad = self._flags.skip_bad
        if self._imageless:
            if not (skip_bad and any(rows.values())):
                raise InvalidInput(
                    f"{len(self._imageless):,} sample(s) have no image, such as "
                    f"{self._imageless[0]}: name its member with --image-column NAME, convert an "
                    "unknown format to PNG, or leave such samples out with --skip-bad"
                )
            self.notes.append(
                f"left out {len(self._imageless):,} sample(s) with no image, such as "
                f"{self._imageless[0]}"
            )
        if not self._flags.unlabelled:
            self._check_label_fields(min(rows))
        labelled = {row.split for found in rows.values() for row in found if row.label}
        partly = labelled.intersection(self._unlabelled).difference(self._flags.unlabelled_splits)
        if not self._settle_labels(may_be_attributes=not (partly and self._flags.unlabelled)):
            partly = set()
            rows = {
                file: [row._replace(label=None) for row in found] for file, found in rows.items()
            }
        kept = {
            file: [row for row in found if row.label or row.split not in partly]
            for file, found in rows.items()
        }
        if lacking := sum(map(len, rows.values())) - sum(map(len, kept.values())):
            cause = f"{lacking:,} sample(s) with no label, such as {self._unlabelled[min(partly)]}"
            if not skip_bad:
                raise InvalidInput(
                    f"among labelled samples there are {cause}: leave them out with --skip-bad, or "
                    f"{TAKE_THE_IMAGES_ALONE}"
                )
            self.notes.append(f"left out {cause}")
        kept = self._with_all_members(kept)
        if self._unread:
            kinds = first_few([f"{n:,} .{kind}" for kind, n in self._unread.most_common()])
            self.notes.append(f"the shards' other members are left out: {kinds}")
        return kept

    def _settle_labels(self, may_be_attributes: bool) -> bool:
        """Return whether the rows' labels are classes or attributes."""
        field, unlabelled = min(self.labelled_by, default=None), self._flags.unlabelled
        if may_be_attributes and (found := attributes_in(self._first_with, unlabelled)):
            self.attributes, self.label_field = found, field if found.is_certain else None
            self.notes.append(note_on_attributes(f"the shards' {field}"))
            return True
        if unlabelled or (are_measurements(self._first_with) and not self._flags.label_column):
            self.labelled_by = {}
            return False
        for label, where in self._first_with.items():
            if is_several_labels(label) or label.startswith("{"):
                raise InvalidInput(f"{where} is multi-label ({label:.40}): {TAKE_AS_ATTRIBUTES}")
        self.label_field = field
        return True

    def _with_all_members(self, rows: dict[str, list[Row]]) -> dict[str, list[Row]]:
        """A sample must have the members that others of its split have. Labels were seen to."""
        due = defaultdict[str, dict[Field, str]](dict)
        present = {(row.split, row.kinds) for found in rows.values() for row in found}
        for split, kinds in sorted(present):
            due[split] |= {field_of(kind): kind for kind in kinds if not is_label(kind)}
        lacking = {
            (split, kinds): f"{where}, which has no .{due[split][min(absent)]} that can be read"
            for (split, kinds), where in self._having.items()
            if (split, kinds) in present and (absent := due[split].keys() - map(field_of, kinds))
        }
        kept = {
            file: [row for row in found if (row.split, row.kinds) not in lacking]
            for file, found in rows.items()
        }
        if count := sum(map(len, rows.values())) - sum(map(len, kept.values())):
            first = next(iter(lacking.values()))
            cause = f"{count:,} sample(s) that lack a member which others have, such as {first}"
            if not self._flags.skip_bad:
                raise InvalidInput(f"there are {cause}: add it, or leave them out with --skip-bad")
            self.notes.append(f"left out {cause}")
        return kept

    def _check_label_fields(self, file: str) -> None:
        if len(self.labelled_by) > 1:
            sources = [f"{field} for {where}" for field, where in self.labelled_by.items()]
            raise InvalidInput(
                f"the labels would come from {' and from '.join(sources[:2])}: choose one with "
                "--label-column NAME"
            )
        if self.labelled_by or self._flags.label_column:
            return
        if possible := [name for name, is_like in self._like_labels.items() if is_like]:
            raise unrecognised_labels(file, possible)
        if self._in_folders:
            raise InvalidInput(
                f"{self._in_folders} has no labels, but its samples lie in several folders: if "
                f"those are classes give --layout image-folders, or else {TAKE_THE_IMAGES_ALONE}"
            )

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
        return fields, read

    def _label_in(self, fields: dict[str, Any], where: str) -> tuple[str | None, str | None]:
        """Return the label and its field."""
        if column := self._flags.label_column:
            field = column if column in fields else column.lower().removeprefix(".")
        else:
            field = (
                min(filter(is_label, fields), key=len, default="") or label_heading([*fields]) or ""
            )
        if not field:
            # Beside a caption, other text is a crawler's notes, such as img2dataset's status.
            captioned = bool(fields.keys() & {"txt", "caption", "url"})
            is_prose = isinstance(text := fields.get("txt"), str) and " " in text
            doubted = in_doubt(fields, [*fields, "caption"] if is_prose else fields)
            for name, value in fields.items():
                is_word = isinstance(value, str) and not captioned and value.count(" ") < 3
                is_like = name in doubted and (is_word or as_id(str(value)) is not None)
                if value is not None and could_name_labels(name):
                    self._like_labels[name] = is_like and self._like_labels.get(name, True)
        value = fields.get(field)
        if not (label := "[]" if value == [] else as_text(value).strip()):
            return None, None
        self._first_with.setdefault(label, where)
        self.labelled_by.setdefault(field, where)
        return label, field


def _listed(kinds: Iterable[str]) -> str:
    return first_few([f".{kind}" for kind in kinds], 6)
