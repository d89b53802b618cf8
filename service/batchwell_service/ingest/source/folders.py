"""What folders say of splits and classes: flat, `class/`, `split/` or `split/class/`.

- Classes and files are ordered as by torchvision's `ImageFolder`. A folder with no image is no
  class. All splits share the class ids.
- A folder that is named for a split is that split, also when it is `PATH` itself. Split names
  ignore case. `valid` and `validation` mean `val`, and a pair such as `seg_train` and `seg_test`
  counts too. CycleGAN's `trainA` is the class `A` of `train`. Data without splits is `train`.
- A split's only folder is no class if it has a name such as `images`, `all` or `test_images`.
- Pictures of the dataset beside its splits, in a folder such as `preview/` or GTSRB's `Meta/`, are
  left out with a note.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.split_names import (
    FILLER_WORDS,
    split_named,
    split_within,
    words_of,
)
from batchwell_service.ingest.source.tree import FileTree, folder_of, folders_above, is_illustration
from batchwell_service.ingest.source.unused_files import excluding_only, first_few

_NO_CLASS = {*FILLER_WORDS, "unknown", "all"}  # with a split's name, what wraps an unlabelled one
_SPLIT_AND_DOMAIN = re.compile(r"([a-z]+|[A-Z][a-z]+)[-_]?([A-Z])")  # CycleGAN's trainA

Folders = dict[str, list[str]]  # the files directly in each folder; a folder ends with "/"


class Folder(NamedTuple):
    """The images directly in one folder."""

    files: list[str]
    split: str | None  # None if nothing names one
    class_name: str  # empty for no class


class _Root(NamedTuple):
    """The folder in which a split's classes lie."""

    path: str
    split: str | None
    class_name: str = ""  # if the folder's own name gives one


def by_folder(images: list[str]) -> Folders:
    folders: Folders = defaultdict(list)
    for file in images:
        folders[folder_of(file)].append(file)
    return dict(folders)


def arrange(tree: FileTree, notes: list[str]) -> list[Folder]:
    """Return the folders in `ImageFolder`'s order. Only illustrations are left out."""
    folders, depth = by_folder(tree.images), tree.flags.class_depth
    if tree.chosen:
        roots = _chosen_roots(tree, folders)
    else:
        roots = _split_roots(folders, tree.flags.only_split, depth, notes)
    paths, held = {root.path for root in roots}, defaultdict[str, Folders](dict)
    for folder, files in folders.items():
        path = next((each for each in folders_above(folder) if each in paths), None)
        if path is not None:
            held[path][folder] = files
    classes = {root: _classes(root, held[root.path], depth, notes) for root in roots}
    in_train = {name for root in roots if root.split == "train" for name in classes[root]}
    real_classes = in_train if len(in_train) > 1 else set()
    names = {name for each in classes.values() for name in each}
    no_class = set(filter(_is_wrapper, names)) - real_classes
    if tree.flags.columns and len(names) == 1:
        no_class = names  # the half of each pair that `--column` has left
    arranged = []
    for root, found in classes.items():
        if depth is None:
            _check_nesting(root.path, found)
            if len(found) == 1 and found.keys() & no_class:
                found[""] = found.popitem()[1]
        split = root.split or tree.own_split
        for name in sorted(found):
            label = "" if split in tree.flags.unlabelled_splits else name
            for folder in sorted(found[name], key=lambda folder: folder[:-1]):
                arranged.append(Folder(folders[folder], split, label))
    return _without_index_letters(arranged)


def _is_wrapper(name: str) -> bool:
    words = words_of(name)
    return bool(words) and all(word in _NO_CLASS or split_named(word) for word in words)


def _chosen_roots(tree: FileTree, folders: Folders) -> list[_Root]:
    """A subpath is where the classes lie, or with `--class-depth` may itself be one."""
    choices = dict.fromkeys(tree.chosen[file] for file in tree.images)
    roots = {}
    for split, path in choices:
        inside = [folder for folder in folders if folder.startswith(path)]
        root = _root_for(path, inside, tree.flags.class_depth)
        own_class = path.split("/")[-2] if len(root) < len(path) else ""
        several = len({each.root for each in choices if each.split == split}) > 1
        ends_in_split = path.count("/") > 1 and split_named(path.split("/")[-2])
        if several and inside == [path] and ends_in_split:
            own_class = path.split("/")[-3]  # as in cat/train/ and dog/train/
        elif several and inside == [path] and tree.flags.class_depth is None:
            raise InvalidInput(
                f"{path} is one of several folders of {split}, and has no classes in it: give "
                "--class-depth 1 if each is a class, or --class-depth 0 for no labels"
            )
        roots[path] = _Root(path, split, own_class) if own_class else _Root(root, split)
    return list(roots.values())


def _split_roots(
    folders: Folders, only_split: str | None, depth: int | None, notes: list[str]
) -> list[_Root]:
    """Folders that only wrap everything are passed through."""
    root = _common_folder(folders)
    children = {_child(root, folder) for folder in folders} - {""}
    if len(children) == 1 and root in folders and depth != 0:  # a banner beside the dataset
        _check_strays(root, folders, notes)
        del folders[root]
        return _split_roots(folders, only_split, depth, notes)
    levels = max(folder[len(root) :].count("/") for folder in folders)
    all_named = bool(children) and all(map(split_named, children))
    if depth in (None, 1) and root not in folders and (domains := _domains(root, children)):
        return domains
    may_be_splits = not (depth and levels <= depth)
    if may_be_splits and (all_named or _loosely_named_splits(root, children, folders, only_split)):
        if only_split and depth == 0:
            return [_Root(root, only_split)]
        _check_strays(root, folders, notes)
        return _roots_of_splits(root, children, folders, only_split, depth)
    wrappers = root.split("/")[:-1]
    for above in range(len(wrappers), 0, -1)[:2]:  # a lone split, perhaps with a lone class
        if (lone := split_named(wrappers[above - 1])) and (above == len(wrappers) or not children):
            return [_Root("/".join(wrappers[:above]) + "/", lone)]
    return [_Root(_root_for(root, folders, depth) if depth else root, only_split)]


def _domains(root: str, children: set[str]) -> list[_Root]:
    matches = [_SPLIT_AND_DOMAIN.fullmatch(child) for child in sorted(children)]
    roots = [
        _Root(f"{root}{m[0]}/", split_named(m[1]), m[2]) for m in matches if m and split_named(m[1])
    ]
    domains = {each.class_name for each in roots}
    return roots if len(roots) == len(children) and len(domains) > 1 else []


def _loosely_named_splits(
    root: str, children: set[str], folders: Folders, only_split: str | None
) -> bool:
    """Tell seg_train and seg_test, which are splits, from extra_large and test_tube."""
    named = {child: split for child in children if (split := split_within(child))}
    if len(set(named.values())) <= max(1, len(children) / 3):
        return False
    inside = {(_child(root, f), _child(f"{root}{_child(root, f)}/", f)) for f in folders}
    holders = Counter(name for child, name in inside if name and child in named)
    if max(holders.values(), default=0) > 1:  # they hold the same classes
        return True
    if only_split:
        return False
    remainders = {
        tuple(
            word for word in words_of(child) if not split_within(word) and word not in FILLER_WORDS
        )
        for child in named
    }
    if len(remainders) > 1:
        if "train" not in named.values() and len(named) < len(children):
            return False
        raise InvalidInput(
            f"the folders {first_few(sorted(children))} could be splits or classes: give --split "
            "NAME=SUBPATH for each split, or --class-depth 1"
        )
    return True


def _roots_of_splits(
    root: str, children: set[str], folders: Folders, only_split: str | None, depth: int | None
) -> list[_Root]:
    roots, paths = [], dict[str, str]()
    for child in sorted(children):
        split, path = split_within(child) or child.lower(), f"{root}{child}/"
        if not (split_within(child) or only_split or "pred" in split):
            raise InvalidInput(
                f"{path} lies beside the folders of splits, and is named for none: give --split "
                f"NAME=SUBPATH for each split, or {excluding_only(path[:-1], folders)}"
            )
        if paths.setdefault(split, path) != path and not only_split:
            raise InvalidInput(
                f"both {paths[split]} and {path} would be {split}: say which folders form which "
                "split with --split NAME=SUBPATH"
            )
        inside = [folder for folder in folders if folder.startswith(path)]
        roots.append(_Root(max(path, _root_for(path, inside, depth), key=len), split))
    return roots


def _root_for(path: str, inside: Collection[str], depth: int | None) -> str:
    """Pass through what wraps a split, as train.zip does the train/ in it, but not a lone class."""
    common = _common_folder(inside)
    if depth is not None:
        levels = max(folder[len(common) :].count("/") for folder in inside)
        return (above := folders_above(common))[min(max(depth - levels, 0), len(above) - 1)]
    if common == path or len(inside) > 1:
        return common
    last = common.split("/")[-2]
    return (
        common if split_named(last) or f"/{path}".endswith(f"/{last}/") else folder_of(common[:-1])
    )


def _classes(
    root: _Root, folders: Folders, depth: int | None, notes: list[str]
) -> dict[str, list[str]]:
    """Return the folders of each class. Unlabelled images are the class ""."""
    classes = defaultdict(list)
    for folder in folders:
        parts = folder[len(root.path) :].split("/")[:-1]
        classes[root.class_name or "/".join(parts[: 1 if depth is None else depth])].append(folder)
    if len(classes) > 1 and "" in classes:
        del classes[""]
        _check_strays(root.path, folders, notes)
    return classes


def _without_index_letters(folders: list[Folder]) -> list[Folder]:
    """SUN397 keeps abbey in a/, which is no part of its name."""
    if all(re.match(r"(.)/\1", each.class_name, re.I) for each in folders if each.class_name):
        return [each._replace(class_name=each.class_name[2:]) for each in folders]
    return folders


def _check_nesting(root: str, classes: dict[str, list[str]]) -> None:
    """Catch folders that stand where classes do, but hold whole datasets."""
    inside = {
        name: {part for folder in found for part in folder[len(root) :].split("/")[1:-1]}
        for name, found in classes.items()
    }
    for name, parts in inside.items():
        nested = {part for part in parts if split_named(part) or (part in inside and part != name)}
        if len(nested) > 1:
            raise InvalidInput(
                f"{root}{name}/ would be one class, but holds {first_few(sorted(nested), 4)}: give "
                "the path of the folder that holds the splits or the classes, or say which is "
                "which with --split NAME=SUBPATH, such as 'train=*/train'"
            )
    shared = Counter(part for parts in inside.values() for part in parts)
    if len(repeated := sorted(part for part, count in shared.items() if count > 1)) > 1:
        raise InvalidInput(
            f"the classes would be {first_few(sorted(classes))}, and several hold the folders "
            f"{first_few(repeated)}: if those are the classes, merge them with --split "
            "train=SUBPATH for each. If not, give --class-depth 1 or --class-depth 2"
        )


def _check_strays(root: str, folders: Folders, notes: list[str]) -> None:
    if strays := [file for file in folders.get(root, ()) if not is_illustration(file)]:
        way_out = excluding_only(strays[0], chain(*folders.values()))
        raise InvalidInput(
            f"{len(strays):,} image(s), such as {strays[0]}, lie beside the folders of images, and "
            f"would be left out: put them into folders, give {way_out}, or take all "
            "without labels, with --class-depth 0 --split train"
        )
    if root in folders:
        notes.append(f"the illustration {first_few(folders[root])} is left out")


def _common_folder(folders: Collection[str]) -> str:
    return posixpath.join(posixpath.commonpath(list(folders)), "")


def _child(root: str, folder: str) -> str:
    return folder[len(root) :].partition("/")[0]
