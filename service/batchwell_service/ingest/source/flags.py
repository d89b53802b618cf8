"""The flags by which a user settles what the importer would otherwise guess."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, get_args

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import without_archive_suffix
from batchwell_service.ingest.source.contents import PartnerKind
from batchwell_service.store.files import check_name

_DEEPEST_WRAPPING = 16


class Choice(NamedTuple):
    """What `--split` says of a file."""

    split: str
    root: str  # the folder that the flag's subpath led to


class ColumnFlag(NamedTuple):
    """One `--column`."""

    name: str
    subpath: str
    kind: PartnerKind | None = None

    def __str__(self) -> str:
        kind = f":{self.kind}" if self.kind else ""
        return f"--column {shlex.quote(f'{self.name}={self.subpath}{kind}')}"


@dataclass(frozen=True)
class Flags:
    """The flags of `batchwell import`. `--split` gives `only_split` or `subpaths`."""

    only_split: str | None = None
    subpaths: Sequence[tuple[str, str]] = ()  # pairs of a split and a subpath
    columns: Sequence[ColumnFlag] = ()
    layout: str | None = None
    labels: Sequence[Path] = ()  # tables
    label_column: str | None = None
    class_depth: int | None = None
    classes_from: str | None = None
    mask_names: Path | None = None
    image_column: str | None = None
    exclude: Sequence[str] = ()  # patterns
    unlabelled_splits: Sequence[str] = ()
    rename_class: Sequence[str] = ()  # each OLD=NEW
    distinct_classes: bool = False
    skip_bad: bool = False
    drop_bands: bool = False

    @property
    def unlabelled(self) -> bool:
        return self.class_depth == 0 and not self.labels

    @property
    def gives_splits(self) -> bool:
        return bool(self.only_split or self.subpaths)


def parse_splits(flags: Sequence[str], path: Path) -> tuple[str | None, list[tuple[str, str]]]:
    """Return the one split of everything, or else each split with its subpath."""
    subpaths = []
    for flag in flags:
        split, equals, subpath = flag.partition("=")
        check_name(split, "split")
        if not equals and len(flags) == 1:
            return split, []
        if not subpath:
            raise InvalidInput(
                f"--split {flag}: give NAME=SUBPATH for each split, or a single NAME for all files"
            )
        subpaths.append((split, within(path, Path(subpath))))
    return None, subpaths


def parse_column(flag: str, path: Path) -> ColumnFlag:
    name, _, rest = flag.partition("=")
    subpath, colon, word = rest.rpartition(":")
    kind = next((each for each in get_args(PartnerKind) if colon and word == each), None)
    subpath = subpath if kind else rest
    if not (name and subpath) or (colon and not kind and word.isalpha()):
        raise InvalidInput(
            f"--column {flag}: give NAME=SUBPATH, and perhaps :image, :mask or :array after it"
        )
    return ColumnFlag(name, within(path, Path(subpath)), kind)


def within(path: Path, subpath: Path) -> str:
    """Return a subpath relative to the source, also if it was given as the shell completes it."""
    inner, outer = (Path(os.path.abspath(each)) for each in (subpath, path))  # noqa: PTH100
    if inner.is_relative_to(outer) and (subpath.is_absolute() or not (path / subpath).exists()):
        subpath = inner.relative_to(outer)
    return subpath.as_posix()


def files_under(subpath: str, files: Sequence[str]) -> dict[str, str]:
    """Return the files that a subpath names, each with the folder that it leads to.

    It may hold `*` and `?`, may leave out wrapping folders, and names an archive also once that
    is unpacked.
    """
    if subpath == ".":
        return dict.fromkeys(files, "")
    pattern = _as_pattern(subpath, "/".join(map(without_archive_suffix, subpath.split("/"))))
    candidates = list(filter(_at_any_depth(pattern).search, files))
    for depth in range(_DEEPEST_WRAPPING):
        match = re.compile(f"(?:[^/]*/){{{depth}}}(?:{pattern})(?:/|$)").match
        if found := {file: head[0] for file in candidates if (head := match(file))}:
            return {file: head[: head.rfind("/") + 1] for file, head in found.items()}
    return {}


def matching(subpath: str, files: Iterable[str]) -> set[str]:
    """Return the files that a subpath names or holds: at any depth, unless it begins with ./"""
    pattern = _at_any_depth(_as_pattern(subpath.removeprefix("./")))
    return set(filter(pattern.match if subpath.startswith("./") else pattern.search, files))


def _as_pattern(*spellings: str) -> str:
    pattern = "|".join(map(re.escape, sorted(set(spellings))))
    return pattern.replace(r"\*", "[^/]*").replace(r"\?", "[^/]")


def _at_any_depth(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:^|/)(?:{pattern})(?:/|$)")


def renaming(old: str, others: Sequence[str]) -> str:
    """Spell the flag that joins a class with the likeliest of some others."""
    by_folded = {other.casefold(): other for other in others}
    (new,) = get_close_matches(old.casefold(), by_folded, 1, 0)
    return f"--rename-class {shlex.quote(f'{old}={by_folded[new]}')}"


def choose(subpaths: Sequence[tuple[str, str]], files: Sequence[str]) -> dict[str, Choice]:
    """Give each file that `--split` names its split. Of nested folders, the inner one wins."""
    chosen: dict[str, Choice] = {}
    for split, subpath in sorted(subpaths, key=lambda pair: pair[1] != "."):
        for file, root in files_under(subpath, files).items():
            other = chosen.get(file)
            if other and other.split != split and other.root == root != "":
                raise InvalidInput(f"--split puts {file} in both {other.split} and {split}")
            if not other or len(root) >= len(other.root):
                chosen[file] = Choice(split, root)
    return chosen
