"""Folders of images: flat, `class/`, `split/` or `split/class/`, in `ImageFolder`'s order."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from batchwell.errors import InvalidInput
from batchwell_service.sources.contents import Contents, Encoded
from batchwell_service.sources.readers import LAST_RESORT
from batchwell_service.sources.source import Source
from batchwell_service.sources.split_names import split_named, split_within

EXPECTS = "images: flat, or in class/, split/ or split/class/ folders"
RANK = LAST_RESORT

_NO_CLASS = {"images", "imgs", "unknown", "unlabeled"}  # what wraps an unlabelled split

Folders = dict[str, list[str]]  # the files directly in each folder; a folder ends with "/"


def read(source: Source) -> Contents | None:
    if not source.images:
        return None
    folders: Folders = defaultdict(list)
    for file in source.images:
        folders[file[: file.rfind("/") + 1]].append(file)
    warnings: list[str] = []
    roots = _split_roots(folders, warnings)
    classes = {split: _classes(root, folders, warnings) for split, root in roots.items()}
    for split, found in classes.items():
        _check_classes(roots[split], found, warnings)
        if len(found) == 1 and found.keys() & _NO_CLASS - classes.get("train", {}).keys():
            found[""] = found.popitem()[1]
    names = sorted({name for found in classes.values() for name in found if name})
    ids = {name: number for number, name in enumerate(names)}
    if "train" in classes and (strangers := ids.keys() - classes["train"].keys()):
        warnings.append(f"train has no image of the class {min(strangers)}")

    def images() -> Iterator[Encoded]:
        for split, found in classes.items():
            for name in sorted(found):
                for folder in sorted(found[name], key=lambda folder: folder[:-1]):
                    for file in folders[folder]:
                        yield Encoded(split, file, ids.get(name, -1), source.location(file))

    van_den_oord = not names and all(
        re.search(r"(train|valid)_(32x32|64x64)/$", root) for root in roots.values()
    )
    layout = "ImageNet (van den Oord)" if van_den_oord else "image folders"
    return Contents(layout, (), images, len(source.images), names, warnings)


def _split_roots(folders: Folders, warnings: list[str]) -> dict[str, str]:
    """Return the folder of each split. Folders that only wrap everything are passed through."""
    root = _common_folder(list(folders))
    children = {_child(root, folder) for folder in folders} - {""}
    if len(children) == 1 and root in folders:  # a banner beside the dataset
        _check_strays(root, folders, warnings)
        del folders[root]
        return _split_roots(folders, warnings)
    known = set(filter(None, map(split_within, children)))
    # A folder called train or test_tube, among many others, is a class.
    if (children and all(map(split_named, children))) or len(known) > max(1, len(children) / 3):
        _check_strays(root, folders, warnings)
        roots: dict[str, str] = {}
        for child in sorted(children):
            split = split_within(child) or child.lower()
            if split in roots:
                raise InvalidInput(f"both {roots[split]} and {root}{child}/ would be {split}")
            roots[split] = _innermost(f"{root}{child}/", folders)
        return roots
    wrappers = root.split("/")[:-1]
    for depth in range(len(wrappers), 0, -1)[:2]:  # a lone split, perhaps with a lone class
        if (lone := split_named(wrappers[depth - 1])) and (depth == len(wrappers) or not children):
            return {lone: "/".join(wrappers[:depth]) + "/"}
    return {"train": root}


def _innermost(root: str, folders: Folders) -> str:
    """Pass through what wraps a split, as train.zip does the train/ in it, but not a lone class."""
    inside = [folder for folder in folders if folder.startswith(root)]
    common = _common_folder(inside)
    lone_class = inside == [common] and not (
        split_named(last := common.split("/")[-2]) or last == root.split("/")[-2]
    )
    return common[: common.rfind("/", 0, -1) + 1] if lone_class and common != root else common


def _classes(root: str, folders: Folders, warnings: list[str]) -> dict[str, list[str]]:
    """Return the folders of each class. Unlabelled images are the class ""."""
    classes = defaultdict(list)
    for folder in folders:
        if folder.startswith(root):
            classes[_child(root, folder)].append(folder)
    if len(classes) > 1 and "" in classes:
        del classes[""]
        _check_strays(root, folders, warnings)
    return classes


def _check_classes(root: str, classes: dict[str, list[str]], warnings: list[str]) -> None:
    """Catch folders that stand where classes do, but hold whole datasets."""
    inside = {
        name: {part for folder in found for part in folder[len(root) :].split("/")[1:-1]}
        for name, found in classes.items()
    }
    for name, parts in inside.items():
        if (
            len(
                nested := {
                    part for part in parts if split_named(part) or (part in inside and part != name)
                }
            )
            > 1
        ):
            raise InvalidInput(
                f"{root}{name}/ would be one class, but holds {', '.join(sorted(nested)[:4])}: "
                "give the path of the folder that holds the splits or the classes, and nothing else"
            )
    shared = Counter(part for parts in inside.values() for part in parts)
    if len(repeated := sorted(part for part, count in shared.items() if count > 1)) > 1:
        warnings.append(
            f"the classes are {', '.join(sorted(classes)[:3])}, and several hold the folders "
            f"{', '.join(repeated[:3])}: if those are the classes, merge them into one folder"
        )


def _check_strays(root: str, folders: Folders, warnings: list[str]) -> None:
    if strays := folders.get(root):
        sorted_in = sum(len(files) for folder, files in folders.items() if folder.startswith(root))
        cause = f"{len(strays)} image(s), such as {strays[0]}, lie beside the folders of images"
        if 2 * len(strays) >= sorted_in:
            raise InvalidInput(f"{cause}: put all of them in folders, or none")
        warnings.append(f"{cause}, and were left out")


def _common_folder(folders: list[str]) -> str:
    return posixpath.join(posixpath.commonpath(folders), "")


def _child(root: str, folder: str) -> str:
    return folder[len(root) :].partition("/")[0]
