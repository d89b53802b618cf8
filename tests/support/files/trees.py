"""Small sources whose every image is told apart by its first level."""

import numpy as np

from tests.support.files.layouts import encode, write


def plant(folder, names):
    """Write an image for each name, whose first level is its place in the list."""
    names = names.split() if isinstance(names, str) else names
    for number, name in enumerate(names):
        write(folder / name, encode(np.array([[number, 0, 255]], np.uint8)))
    return names


def placed(stored, names):
    """Return `split:class` for each planted name, or `-` for one that was left out."""
    found = {
        int(image[0, 0, 0]): f"{split}:{stored.class_names[label] if label >= 0 else ''}"
        for split in stored.splits
        for image, label in zip(
            getattr(stored, split).images, getattr(stored, split).labels, strict=True
        )
    }
    return " ".join(found.get(number, "-") for number in range(len(names)))


def assert_notes(stored, *parts):
    """Each note has one of the parts, and each part is in a note."""
    assert [part for part in parts if not any(part in each for each in stored.notes)] == [], (
        stored.notes
    )
    assert [each for each in stored.notes if not any(part in each for part in parts)] == []
