"""Pascal VOC holds several tasks in one folder. With its masks, it is read for segmentation."""

import re

from batchwell_service.ingest.files.text import read_lines
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of

_LIST = re.compile(r"(.*/|)ImageSets/Segmentation/(train|val|test|trainval)\.txt").fullmatch
_OF_TASKS = ("ImageSets/", "Annotations/", "SegmentationObject/")


def of_other_tasks(tree: FileTree, notes: list[str]) -> set[str]:
    """Return the files to leave out. They include the images that no list of segmentation has."""
    lists = [match for match in map(_LIST, tree.find(r"[a-z]+\.txt")) if match]
    if len(roots := {match[1] for match in lists}) != 1 or tree.flags.labels:
        return set()
    root = roots.pop()
    if not any(file.startswith(f"{root}SegmentationClass") for file in tree.images):
        return set()
    taken = {each[0] for each in lists if each[2] != "trainval"} or {lists[0][0]}
    listed = {stem for file in taken for stem in read_lines(tree.path(file))}
    unlisted = {
        file
        for file in tree.images
        if re.match("JPEGImages/|SegmentationClass", file.removeprefix(root))
        and name_of(file).rpartition(".")[0] not in listed
    }
    if count := sum(folder_of(file) == f"{root}JPEGImages/" for file in unlisted):
        notes.append(
            f"{count:,} image(s) are in no list of {root}ImageSets/Segmentation/, and were left out"
        )
    others = tuple(root + folder for folder in _OF_TASKS)
    return unlisted | {file for file in tree.files if file.startswith(others)} - taken
