"""From a path to the contents that a layout finds there.

Loose files are tried first. Archives are unpacked only if those lack something, since torchvision
and most people keep the archive beside what came out of it.
"""

import os
import re
import tarfile
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.columns.partners import Partners
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX, Unpacker, without_archive_suffix
from batchwell_service.ingest.layouts import LAST_RESORT, all_layouts, layouts_for
from batchwell_service.ingest.published import CATALOGUE, owner_of
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags, choose, files_under, matching, within
from batchwell_service.ingest.source.split_names import split_and_no_more, split_of_path
from batchwell_service.ingest.source.tree import (
    MAX_ILLUSTRATIONS,
    FileTree,
    folder_of,
    folders_above,
    folders_holding,
    name_of,
)
from batchwell_service.ingest.source.unused_files import first_few

_ARCHIVE_DEPTH = 3
_ARCHIVE = f".*{ARCHIVE_SUFFIX}"


def discover(
    name: str, path: Path, scratch: Path, flags: Flags
) -> tuple[Contents, FileTree, list[str]]:
    """Return a layout's answer, its tree, and all the files, of which it may not have used some."""
    layouts_for(flags)  # a wrong --layout is refused before anything is listed
    if not path.exists():
        raise InvalidInput(f"{path} does not exist")
    root = path if path.is_dir() else path.parent
    own_name = os.path.basename(os.path.abspath(path))  # noqa: PTH100, PTH119
    if (
        path.is_file()
        and not path.suffix
        and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path))
    ):
        Unpacker(path).unpack(path, root := scratch / "unpacked")
        path = root
    own_split = split_and_no_more(own_name) if path.is_dir() else None
    exclusions = _Exclusions(root, flags)
    listed = exclusions.remaining(_list(path) if path.is_dir() else [path.name])
    if flags.mask_names:  # which would otherwise be taken for a table of labels
        names_file = within(root, flags.mask_names.absolute())
        listed = [file for file in listed if file != names_file]
    everything = FileTree(name, {"": root}, listed, scratch, flags, own_split)
    found = everything.files
    for files in _candidates(name, everything.files) if path.is_dir() else [found]:
        tree, unpackers = replace(everything, files=files), dict[str, Unpacker]()
        others = set(everything.files).difference(files)
        for depth in range(_ARCHIVE_DEPTH + 1):
            partners = Partners(tree, chosen) if (chosen := _as_chosen(tree)) else None
            packed, archives = _archives_of_columns(tree), list[str]()
            if depth < _ARCHIVE_DEPTH:
                archives = _archives_to_unpack(partners.tree) if partners else tree.find(_ARCHIVE)
                archives = sorted({*archives, *packed})
            waits = bool(flags.columns and archives)
            if partners and not waits and (read := _recognise(partners.tree, not archives)):
                exclusions.check_each_matched()
                return partners.added_to(*read), read[1], sorted([*tree.files, *others])
            if not archives:
                break
            tree = _with_archives_unpacked(tree, archives, unpackers, others)
            tree = replace(tree, files=exclusions.remaining(tree.files))
            found = tree.files or found
    raise _nothing_readable(everything, path, found)


class _Exclusions:
    """The patterns of `--exclude`. One may match only once an archive is unpacked."""

    def __init__(self, root: Path, flags: Flags) -> None:
        self._patterns = [
            "./" * each.startswith("./") + within(root, Path(each)) for each in flags.exclude
        ]
        self._matched: set[str] = set()

    def remaining(self, files: list[str]) -> list[str]:
        gone = {pattern: matching(pattern, files) for pattern in self._patterns}
        self._matched.update(pattern for pattern in gone if gone[pattern])
        return list(filterfalse(set().union(*gone.values()).__contains__, files))

    def check_each_matched(self) -> None:
        for pattern in sorted(set(self._patterns) - self._matched):
            raise InvalidInput(f"--exclude {pattern} names no file of the source: mend it")


def _nothing_readable(tree: FileTree, path: Path, found: list[str]) -> InvalidInput:
    listed = first_few(found, 6) or "no files"
    for split, subpath in tree.flags.subpaths:
        if not files_under(subpath, found):
            return InvalidInput(f"--split {split}={subpath} names no file. Found: {listed}")
    layouts = layouts_for(tree.flags)
    expected = "".join(f"\n  - {name}: {layout.EXPECTS}" for name, layout in layouts.items())
    narrowed = "" if len(layouts) == len(all_layouts()) else " with these flags"
    return InvalidInput(
        f"{path.name} holds nothing that can be read as {tree.name}{narrowed}. Found: {listed}. "
        f"Expected a folder, zip or tar with one of these, which --layout can name:{expected}"
    )


def _candidates(name: str, files: list[str]) -> list[list[str]]:
    """For a catalogue name: the files that are marked as its own, then all but other datasets'."""
    if name not in CATALOGUE:
        return [files]
    owners = list(map(owner_of, files))
    own, possible = (
        [file for file, owner in zip(files, owners, strict=True) if owner in accepted]
        for accepted in ((name,), (name, None))
    )
    return [own, possible] if 0 < len(own) < len(possible) else [possible]


def _as_chosen(tree: FileTree) -> FileTree | None:
    """Narrow a source to the subpaths of `--split`, unless one of them is still in an archive."""
    if not (subpaths := tree.flags.subpaths):
        return tree
    if not all(files_under(subpath, tree.files) for _, subpath in subpaths):
        return None
    chosen = choose(subpaths, tree.files)
    files = [file for file in tree.files if file in chosen]
    beside = [file for file in tree.others if file not in chosen]
    return replace(tree, files=files, chosen=chosen, beside=beside)


def _recognise(tree: FileTree, with_last_resort: bool) -> tuple[Contents, FileTree] | None:
    found: dict[str, tuple[Contents, FileTree]] = {}
    for name, layout in layouts_for(tree.flags).items():
        if layout.RANK >= LAST_RESORT and (found or not with_last_resort):
            break
        if found and tree.name in CATALOGUE:
            break  # under a catalogue name, a second layout is a copy of the same data
        tree.used = set()
        if contents := layout.read(tree):
            found[name] = contents, tree
            tree = replace(tree)  # with an account of its own for the next layout
    if len(found) > 1:
        first, second, *_ = found
        raise InvalidInput(
            f"the source holds both {found[first][0].layout} and {found[second][0].layout}: give "
            f"--layout {first} or --layout {second}, the path of one, or a catalogue name"
        )
    return next(iter(found.values()), None)


def _archives_to_unpack(tree: FileTree) -> list[str]:
    """Return the archives that must be opened before the images can be read as folders."""
    archives = tree.find(_ARCHIVE)
    if not tree.images or not archives:
        return archives
    if named := _named_archives(tree):
        return named
    folders = set(map(folder_of, tree.images))
    filled = folders_holding(folders)
    archives = [each for each in archives if f"{without_archive_suffix(each)}/" not in filled]
    if len(folders) == 1 and len(tree.images) <= MAX_ILLUSTRATIONS:
        banners = not split_of_path(*folders) and not tree.flags.gives_splits
        if banners and tree.bytes_of(archives) > 2 * tree.bytes_of(tree.images):
            return archives
    loose_splits = {tree.split_of(file, "") for file in tree.images} if tree.chosen else ()
    return [
        archive
        for archive in archives
        if (archive in tree.chosen and tree.split_of(archive, "") not in loose_splits)
        or re.search(r"\.(csv|tsv|txt|jsonl)\.zip$", archive)  # as Kaggle packs a table
        # As in ImageNet's train/, which has a tar for each class.
        or (split_of_path(folder_of(archive)) and folder_of(archive) not in filled)
    ]


def _named_archives(tree: FileTree) -> list[str]:
    """Return those that `--split` names with their suffix. They take the place of their folders."""
    subpaths = [each for _, each in tree.flags.subpaths if each != without_archive_suffix(each)]
    return sorted({file for each in subpaths for file in files_under(each, tree.find(_ARCHIVE))})


def _archives_of_columns(tree: FileTree) -> list[str]:
    """Return those that a subpath of `--column` names or leads through, unless unpacked."""
    archives, packed = tree.find(_ARCHIVE) if tree.flags.columns else [], list[str]()
    for flag in tree.flags.columns:
        if (under := files_under(flag.subpath, tree.files)).keys() <= set(archives):
            parts = set(map(without_archive_suffix, flag.subpath.split("/")))
            packed += under or (a for a in archives if without_archive_suffix(name_of(a)) in parts)
    return packed


def _with_archives_unpacked(
    tree: FileTree, archives: list[str], unpackers: dict[str, Unpacker], others: set[str]
) -> FileTree:
    """Put each archive's files in its place, and add other datasets' files to `others`."""
    stale = tuple(f"{without_archive_suffix(a)}/" for a in _named_archives(tree) if a in archives)
    files = [file for file in set(tree.files).difference(archives) if not file.startswith(stale)]
    folders = dict(tree.folders)
    taken = folders_holding(files)
    for archive in archives:
        prefix = f"{without_archive_suffix(archive)}/"
        while prefix in folders or prefix in taken:
            prefix = f"{prefix[:-1]}_/"
        outer = next(
            (unpackers[each] for each in folders_above(archive) if each in unpackers), None
        )
        unpackers[prefix] = outer or Unpacker(tree.path(archive))
        folders[prefix] = tree.scratch / uuid.uuid4().hex
        unpackers[prefix].unpack(tree.path(archive), folders[prefix])
        if outer:
            tree.path(archive).unlink()  # it lies in scratch, where it would double the space
        inside = _list(folders[prefix])
        own = _candidates(tree.name, inside)[-1]
        files += (prefix + file for file in own)
        others.update(prefix + file for file in set(inside).difference(own))
    return replace(tree, folders=folders, files=sorted(files))


def _list(folder: Path) -> list[str]:
    """Return the visible files, or those of a hidden folder that wraps everything."""
    return sorted(_walk(str(folder), "", (), False)) or sorted(_walk(str(folder), "", (), True))


def _walk(folder: str, prefix: str, above: tuple[str, ...], unwrap: bool) -> Iterator[str]:
    """Links are followed, except back up the tree."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        names = {entry.name: entry.is_dir() for entry in entries if entry.name != "__MACOSX"}
    visible = [name for name in names if not name.startswith(".")]
    if unwrap and not visible:
        visible = [name for name, is_folder in names.items() if is_folder]
    for name in visible:
        if names[name]:
            yield from _walk(f"{folder}/{name}", f"{prefix}{name}/", (*above, real), unwrap)
        else:
            yield prefix + name
