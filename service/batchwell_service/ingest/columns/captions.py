"""Captions from NAME.txt beside NAME.jpg, and from COCO's captions_*.json."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from batchwell._core.schema import MAX_TEXT_BYTES
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.ingest.columns.found import Found, Values
from batchwell_service.ingest.files.text import read_json
from batchwell_service.ingest.source.split_names import split_of_path, split_within
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.source.unused_files import (
    OF_COCO_TASKS,
    excluding,
    first_few,
    is_noise,
)

CAPTION = "caption"

# YOLO's line for an object: a class, then a box or an outline in fractions of the image.
_BOX = re.compile(rb"\s*\d+(\.0+)?([ \t]+-?(\d+\.?\d*|\.\d+)(e-?\d+)?){4,}[ \t]*(\r|\n|$)").match
_NAMES_A_TABLE = re.compile(r"labels|metadata|classes|train|val|test", re.IGNORECASE).fullmatch
_WITHOUT_SIDECARS = excluding("*.txt")


def sidecars(tree: FileTree) -> Iterator[Found]:
    texts = {file[:-4]: file for file in tree.others if file[-4:].lower() == ".txt"}
    stems = ((image, image.rpartition(".")[0]) for image in (tree.images if texts else ()))
    files = {image: texts[stem] for image, stem in stems if stem in texts}
    if not all(is_noise(f) or _NAMES_A_TABLE(name_of(f)[:-4]) for f in files.values()):
        yield Found(
            CAPTION, files.values(), partial(_read_sidecars, tree, files), _WITHOUT_SIDECARS
        )


def _read_sidecars(tree: FileTree, files: Mapping[str, str], images: Sequence[str]) -> Values:
    captions, boxes = dict[str, str](), list[str]()
    for image in filter(files.__contains__, images):
        try:
            with Path(tree.location(file := files[image])).open("rb") as opened:
                data = opened.read(4096)  # a read costs by what it asks for
                data += opened.read(MAX_TEXT_BYTES) if len(data) == 4096 else b""
        except OSError as error:
            raise InvalidInput(f"{file} cannot be read ({error.strerror}): mend it") from None
        if _BOX(data := data.removeprefix(codecs.BOM_UTF8)):
            boxes.append(file)
        else:
            captions[image] = _as_caption(data, file)
    if boxes and (worded := next((i for i, text in captions.items() if text.strip()), None)):
        raise InvalidInput(
            f"{boxes[0]} has boxes, as YOLO writes them, and {files[worded]} has a caption: mend "
            f"one, or give {_WITHOUT_SIDECARS}"
        )
    captions = {} if boxes else captions
    return Values(captions, [files[image] for image in captions], "the .txt beside each image")


def _as_caption(data: bytes, file: str) -> str:
    if len(data := data.removesuffix(b"\n").removesuffix(b"\r")) > MAX_TEXT_BYTES:
        raise TooLarge(
            f"{file} is past the limit of 1 MiB for a text: shorten it, or give {_WITHOUT_SIDECARS}"
        )
    try:
        if b"\0" not in data:  # as UTF-16 has
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise InvalidInput(f"{file} is not UTF-8 text: save it as UTF-8, or give {_WITHOUT_SIDECARS}")


def coco(tree: FileTree) -> Iterator[Found]:
    """The files of COCO's other tasks go with them, since those label objects and not images."""
    if tree.images and (files := tree.find(r"captions_.*\.json")):
        folders = set(map(folder_of, files))
        others = [file for file in tree.find(OF_COCO_TASKS) if folder_of(file) in folders]
        without = f"{excluding('captions_*.json')} --class-depth 0"
        yield Found(CAPTION, [*files, *others], partial(_read_coco, tree, files), without)


def _read_coco(tree: FileTree, files: Sequence[str], images: Sequence[str]) -> Values:
    by_name = defaultdict(list)
    for image in images:
        by_name[name_of(image)].append(image)
    captions, origins, strays = dict[str, list[str]](), dict[str, str](), list[str]()
    for file in files:
        split, absent = split_within(name_of(file)), list[str]()
        listed = _captions_by_name(read_json(tree.path(file)), file)
        for name, texts in listed.items():
            fitting = [each for each in by_name.get(name_of(name), ()) if _fits(each, name, split)]
            if not fitting:
                absent.append(f"{name} in {file}")
                continue
            if len(fitting) > 1:
                raise InvalidInput(
                    f"{name} in {file} could be {first_few(fitting)}: leave the others out with "
                    "--exclude PATTERN"
                )
            if origins.setdefault(fitting[0], file) != file:
                raise InvalidInput(
                    f"both {origins[fitting[0]]} and {file} have captions for {fitting[0]}: give "
                    f"{excluding(file)}"
                )
            captions[fitting[0]] = texts
        strays += absent if len(absent) < len(listed) else ()  # else it is of a split not here
    used = sorted(set(origins.values()))
    return Values(captions, used, first_few(used), strays)


def _fits(image: str, name: str, split: str | None) -> bool:
    same_split = not split or split_of_path(name_of(folder_of(image)[:-1])) in (None, split)
    return same_split and (f"/{image}".endswith(f"/{name}") or f"/{name}".endswith(f"/{image}"))


def _captions_by_name(fields: Any, file: str) -> dict[str, list[str]]:
    def fault(cause: str) -> InvalidInput:
        return InvalidInput(f"{file} {cause}: mend it, or give {excluding(file)}")

    if not (isinstance(fields, dict) and {"images", "annotations"} & fields.keys()):
        return {}  # some other tool's
    if not all(isinstance(fields.get(key), list) for key in ("images", "annotations")):
        raise fault("lacks COCO's list of images or of annotations")
    names, captions = dict[str, str](), defaultdict[str, list[str]](list)
    for entry in fields["images"]:
        match entry:
            case {"id": int() | str() as number, "file_name": str(name)}:
                if names.setdefault(str(number), name) != name:
                    raise fault(f"gives the id {number!r:.40} to two images")
            case _:
                raise fault(f"has {entry!r:.80} where an id and a file_name are due")
    for entry in fields["annotations"]:
        match entry:
            case {"image_id": int() | str() as number, "caption": str(caption)}:
                if str(number) not in names:
                    raise fault(f"has a caption for the id {number!r:.40}, which no image has")
                if len(caption.encode(errors="replace")) > MAX_TEXT_BYTES:
                    raise TooLarge(f"{file} has a caption past the limit of 1 MiB: shorten it")
                captions[names[str(number)].replace("\\", "/").removeprefix("./")].append(caption)
            case _:
                raise fault(f"has {entry!r:.80} where an image_id and a caption are due")
    return captions
