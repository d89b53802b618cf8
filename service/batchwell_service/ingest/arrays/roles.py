"""Which arrays are images and which are labels, and whether the rest may be left out."""

import math

import numpy as np

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.names import (
    IMAGE_WORDS,
    LABEL_WORDS,
    Stored,
    split_named_by,
    words_in,
)
from batchwell_service.ingest.source.classes import which_column
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.headings import could_name_labels, is_about_splits
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.source.unused_files import first_few


def by_role(
    files: list[list[Stored]], flags: Flags
) -> tuple[list[Stored], list[Stored], list[Stored]]:
    """Sort the arrays of each file into images, labels and others."""
    every = [stored for held in files for stored in held]
    roles = {str(stored): _role_of(stored, held) for held in files for stored in held}
    for role, column in (("images", flags.image_column), ("labels", flags.label_column)):
        if column:
            if not (chosen := _called(column, every)):
                raise InvalidInput(
                    f"--{role[:-1]}-column {column}: there is no such array, only "
                    f"{first_few(list(map(str, every)), 8)}"
                )
            roles = {name: None if given == role else given for name, given in roles.items()}
            roles |= dict.fromkeys(map(str, chosen), role)
    images, labels, others = (
        [stored for stored in every if roles[str(stored)] == role]
        for role in ("images", "labels", None)
    )
    return images, labels, others


def _called(column: str, arrays: list[Stored]) -> list[Stored]:
    """`image` means train_image and test/image, and image_mask only if there is nothing closer."""
    further_words = [
        (sum(not split_named(word) for word in words_in(stored.name)), stored)
        for stored in arrays
        if f"_{column}_".replace("/", "_") in f"_{stored.name}_".replace("/", "_")
    ]
    fewest = min((count for count, _ in further_words), default=0)
    return [stored for count, stored in further_words if count == fewest]


def _role_of(stored: Stored, held: list[Stored]) -> str | None:
    words, axes = set(words_in(stored.name)), len(stored.header.shape)
    if words & {"names", "name", "list"}:
        return None
    if words & LABEL_WORDS or stored.name == "arr_1":
        return "labels"
    if words & IMAGE_WORDS or stored.name == "arr_0":
        return None if axes < 2 and len(held) > 1 else "images"
    if axes > 2 and not any(each is not stored and len(each.header.shape) > 2 for each in held):
        return "images"
    return "images" if axes > 2 and split_named(stored.name) else None


def check_unread(unread: list[Stored], images: list[Stored], labelled: bool, flags: Flags) -> None:
    """Refuse to leave out an array that may hold images, splits or the only labels."""
    if not flags.image_column and (more := list(filter(_could_be_images, unread))):
        raise InvalidInput(
            f"{more[0]}, of shape {more[0].header.shape}, may be images too, and would be left "
            f"out: choose with --image-column NAME, such as --image-column {images[0].name}"
        )
    lists = [each for each in unread if each.rows and len(each.header.shape) <= 2]
    if not (flags.gives_splits or any(map(split_named_by, images))):
        for stored in lists:
            if is_about_splits(stored.name):
                raise InvalidInput(
                    f"{stored} may say which split an image is in: save the splits apart, as "
                    "x_train and x_test, or put all images into one with --split NAME"
                )
    counts = {sum(each.rows for each in images), *(each.rows for each in images)}
    likely = (each for each in lists if each.rows in counts and could_name_labels(each.name))
    possible = (
        () if labelled or flags.unlabelled else {x.name for x in likely if _could_be_labels(x)}
    )
    if possible:
        raise InvalidInput(which_column(images[0].file, sorted(possible)))


def _could_be_labels(stored: Stored) -> bool:
    if stored.header.dtype.kind != "f":
        return stored.header.dtype.kind in "biuSUO"
    with stored.opened() as array:
        return not (np.nan_to_num(array[:2000]) % 1).any()


def _could_be_images(stored: Stored) -> bool:
    """Boxes, landmarks, feature maps and a mean image could not. Flattened levels could."""
    shape, dtype = stored.header
    if {"mean", "std"}.intersection(words_in(stored.name)):
        return False
    if dtype == np.uint8 and math.prod(shape[1:]) >= 64:
        return True
    return shape[2] > 4 if len(shape) == 3 else len(shape) == 4 and min(shape[1], shape[3]) <= 4
