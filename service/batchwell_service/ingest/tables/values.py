"""From the values of JSON, Arrow and a shard's members to the columns that a sample keeps.

A first pass sees the forms that each field takes, and chooses one for all its values. What fits no
kind of column is kept as JSON text, or else left out. A note says which.

Each form in the source is stored as follows.

- Text: Text, to the letter. Times and decimals are text too.
- Numbers, bools, and lists of them of one shape: An array. Parquet, Arrow and `.npy` keep their
  dtype. JSON gives int64, float64 or bool.
- A list of strings: Variants.
- Several rows for an image: One value if they agree for every image. Otherwise the list of their
  values, so that captions become variants.
- Image bytes, or exact paths of other images, as in `edges_file_name`: An image, which is then no
  sample. A name that ends in `mask`, `seg`, `label` or `annotation` means a mask.
- A null, or a missing key: NaN among floats, and empty text in a column that has no other empty
  text. A split with nothing but nulls lacks the column.
- Records, ragged lists, mixed types, whole numbers past 64 bits, and other nulls: JSON text, for
  `json.loads`. The whole column is then JSON.
- Other bytes, and JSON text that could pass 1 MiB: Nothing.

A note names the columns of the last three rows. A column of a CSV is numbers or bools only if every
cell is one and nothing is lost. So `007`, a 30-digit id, `1,5` and a column with empty cells stay
text, as does `1.200` between semicolons. A table without a header keeps no column, except that one
named as `captions.txt` is gives `caption`.

A column named `image`, `label` or `path` that is not the dataset's own gets a number, as in
`label_2`. Two tables that name the same image do not share a column. An image without the row or
the member that others of its split have is refused by name, unless `--skip-bad` leaves it out.
`--exclude` does without a table. The limits on these values are checked before any image is
decoded.
"""

import io
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.dtypes import DTYPES
from batchwell._core.schema import IMAGE, LABEL, MAX_ARRAY_AXES, MAX_TEXT_BYTES, Array, column_name
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.ingest.source.contents import Partner, Row
from batchwell_service.ingest.source.split_names import words_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.store.columns.array import check_array
from batchwell_service.store.writer import MAX_COLUMNS

_MASK = re.compile("masks?|seg|segmentations?|segmaps?|labels?|annotations?|trimaps?").fullmatch
_JSON_BYTES_OF_NUMBER, _JSON_BYTES_OF_CHARACTER = 28, 6  # at most
_EXACT = 2**53  # float64 holds every whole number up to this


class Field(NamedTuple):
    """A column as the source has it. Two of one name stay apart if their origins differ."""

    name: str
    origin: str = ""

    def __str__(self) -> str:
        return f"{self.name!r:.70}" + (f" of {self.origin}" if self.origin else "")


Cells = Mapping[Field, Any]  # a sample's. None, or no entry, is a null
Convert = Callable[[Any, str], Any]  # takes a cell, and its sample's name for messages


class _Form(NamedTuple):
    """What one value is."""

    kind: Literal["text", "empty text", "numbers", "picture", "bytes", "record", "nothing"]
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] = ()
    is_wide: bool = False  # whether it has a whole number that float64 would round


_TEXT, _EMPTY, _RECORD, _NOTHING = map(_Form, ("text", "empty text", "record", "nothing"))  # type: ignore[arg-type]


class _Survey:
    """The forms of a field's values."""

    def __init__(self, field: Field) -> None:
        self.field, self.forms, self.counts = field, set[_Form](), Counter[str]()  # by split
        self.json_bytes: float = 0  # at most, of one value
        self.has_picture = False

    def add(self, split: str, where: str, cell: Any) -> None:
        self.counts[split] += 1
        if isinstance(cell, str):
            form = self._text([cell], where) if cell else _EMPTY
        elif isinstance(cell, list) and cell and all(isinstance(each, str) for each in cell):
            form = self._text(cell, where)
        elif isinstance(cell, Partner):
            form, self.has_picture = _Form("picture"), True
        elif isinstance(cell, bytes):
            form = _Form("bytes")
            self.has_picture |= self.counts.total() <= 8 and is_picture(cell)
        else:
            form = self._numbers(cell, where) or self._record(cell)
        self.forms.add(form)

    def _text(self, texts: list[str], where: str) -> _Form:
        for text in texts:
            try:
                nbytes = len(text if text.isascii() else text.encode())
            except UnicodeError:
                raise InvalidInput(
                    f"{self.field} has half of a surrogate pair for {where}: mend it"
                ) from None
            if nbytes > MAX_TEXT_BYTES:
                raise TooLarge(
                    f"{self.field} has {nbytes:,} bytes for {where}, past the limit of 1 MiB for "
                    "a text: shorten it"
                )
        most = _JSON_BYTES_OF_CHARACTER * (sum(map(len, texts)) + len(texts))
        self.json_bytes = max(self.json_bytes, most)
        return _TEXT

    def _numbers(self, cell: Any, where: str) -> _Form | None:
        if (array := _as_numbers(cell)) is None:
            return None
        if array.dtype.name not in DTYPES:
            return _NOTHING
        is_long = array.dtype.kind in "iu" and array.itemsize == 8
        is_wide = is_long and max(map(abs, array.ravel().tolist())) > _EXACT
        if (form := _Form("numbers", array.dtype, array.shape, is_wide)) not in self.forms:
            kind = Array(dtype=array.dtype.name, shape=array.shape)
            check_array(f"{self.field}, for {where},", kind)
            most = math.inf if array.dtype.kind == "c" else array.size * _JSON_BYTES_OF_NUMBER
            self.json_bytes = max(self.json_bytes, most)
        return form

    def _record(self, cell: Any) -> _Form:
        if isinstance(cell, list) and any(isinstance(each, Partner) for each in cell):
            return _NOTHING
        try:
            self.json_bytes = max(self.json_bytes, len(as_json(cell).encode()))
        except (TypeError, ValueError, RecursionError):
            return _NOTHING
        return _RECORD

    def conversion(self, has_nulls: bool) -> tuple[Convert | None, str]:
        """Return how to convert a cell, and what a note should say of it."""
        kinds = {form.kind for form in self.forms}
        if self.has_picture and kinds <= {"picture", "bytes"}:
            return self._partner, ""
        if kinds <= {"text", "empty text"} and not (has_nulls and _EMPTY in self.forms):
            return lambda cell, _: cell or "", "have empty text for a null" if has_nulls else ""
        if kinds == {"numbers"} and (dtype := self._dtype()) is not None:
            shape = next(iter(self.forms)).shape
            if not has_nulls or dtype.kind == "f":
                return (
                    lambda cell, _: np.full(shape, np.nan if cell is None else cell, dtype)
                ), "have NaN for a null" if has_nulls else ""
        if kinds & {"picture", "bytes", "nothing"} or self.json_bytes > MAX_TEXT_BYTES:
            return None, "are left out, since no kind of column can hold them"
        return lambda cell, _: as_json(cell), (
            "are kept as JSON text, since they hold records, nulls, huge numbers, or values of "
            "several shapes or types"
        )

    def _dtype(self) -> np.dtype[Any] | None:
        """Return one that holds all the numbers as they are, if they have one shape."""
        dtypes = {form.dtype for form in self.forms if form.dtype is not None}
        dtype = np.result_type(*dtypes)
        rounds = dtype.kind in "fc" and any(form.is_wide for form in self.forms)
        mixes_bools = len({each.kind == "b" for each in dtypes}) > 1
        is_ragged = len({form.shape for form in self.forms}) > 1
        return None if rounds or mixes_bools or is_ragged or dtype.name not in DTYPES else dtype

    def _partner(self, cell: Partner | bytes | None, where: str) -> Partner:
        """An empty file is refused by name, or left out, as any bad image is."""
        if isinstance(cell, Partner):
            return cell
        return partner(self.field.name, f"{self.field.name} of {where}", cell or b"")


class KeptColumns:
    """Gives all the rows of a split the same columns, and a column one kind in all splits."""

    def __init__(
        self,
        samples: Iterable[tuple[str, str, Cells]],
        own: Collection[str],
        notes: list[str],
        blanks: Cells | None = None,
    ) -> None:
        """`samples` has each one's split, name and cells. `own` names the layout's own columns.

        `blanks` has what a null stands for in some fields.
        """
        surveys, sizes, self._blanks = dict[Field, _Survey](), Counter[str](), blanks or {}
        for split, where, cells in samples:
            sizes[split] += 1
            for field, cell in cells.items():
                if field not in surveys:
                    surveys[field] = _Survey(field)
                if cell is not None:
                    surveys[field].add(split, where, cell)
        remarks, converts = defaultdict[str, list[str]](list), {}
        for field, survey in surveys.items():
            has_nulls = any(count < sizes[split] for split, count in survey.counts.items())
            convert, remark = None, "are left out, since they have no values"
            if survey.counts:
                convert, remark = survey.conversion(has_nulls and field not in self._blanks)
            if remark:
                remarks[remark].append(f"{field.name:.70}")
            if convert:
                converts[field] = convert
        notes += (f"the columns {first_few(names, 8)} {what}" for what, names in remarks.items())
        names = _names(converts, {IMAGE, LABEL, *own}, notes)
        self._columns = {
            split: [(names[f], f, converts[f]) for f in converts if surveys[f].counts[split]]
            for split in sizes
        }
        for split, columns in self._columns.items():
            if (count := len({IMAGE, LABEL, *own}) + len(columns)) > MAX_COLUMNS:
                raise TooLarge(
                    f"{split} would have {count:,} columns, past the limit of {MAX_COLUMNS}: join "
                    "numbers into a list, take some columns out, or give --exclude for a table"
                )

    def row(self, split: str, where: str, cells: Cells) -> Row:
        return {
            name: convert(self._blanks.get(f) if (cell := cells.get(f)) is None else cell, where)
            for name, f, convert in self._columns.get(split, ())
        }


def _names(fields: Collection[Field], taken: set[str], notes: list[str]) -> dict[Field, str]:
    """Those that can keep their names choose first."""
    names = {}
    for field in sorted(fields, key=lambda each: column_name(each.name) != each.name):
        names[field] = column_name(field.name, taken)
        taken.add(names[field])
    if renamed := [f"{f} is stored as {name}" for f, name in names.items() if name != f.name]:
        notes.append(f"the column {first_few(renamed, 8)}")
    return names


def path_of(file: str) -> str:
    """A file name's bytes need not be UTF-8. Those that are not are spelled as \\xe9."""
    return file.encode(errors="surrogateescape").decode(errors="backslashreplace")


def partner(column: str, name: str, data: str | bytes) -> Partner:
    """The last word of a column's name says whether its pictures are masks."""
    words = [word for word in words_of(column) if word not in ("image", "map", "path", "file")]
    return Partner("mask" if words and _MASK(words[-1]) else "image", name, data)


def is_picture(data: bytes) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(io.BytesIO(data)):
        return True
    return False


def as_json(cell: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes | complex):
            raise TypeError("JSON has no such value")
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return json.dumps(cell, ensure_ascii=False, default=plain)


def _as_numbers(cell: Any) -> Any:
    """Return numbers as an array, or None if that would change any of them."""
    if isinstance(cell, np.ndarray | np.generic):
        array = np.asarray(cell)
    elif isinstance(cell, bool | float) or (isinstance(cell, int) and abs(cell) <= _EXACT):
        return np.asarray(cell)
    elif isinstance(cell, list | int):
        try:
            array, given = np.array(cell), np.array(cell, object).ravel().tolist()
        except (ValueError, OverflowError):
            return None
        are_bools = {isinstance(each, bool) for each in given}
        if array.dtype.kind not in "biuf" or len(are_bools) > 1:
            return None
        if any(a != b and b == b for a, b in zip(array.ravel().tolist(), given, strict=True)):
            return None
    else:
        return None
    return array if array.size and array.ndim <= MAX_ARRAY_AXES else None
