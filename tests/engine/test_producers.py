"""Steps that are made together give the frames that each gives alone, at the sizes foretold."""

import numpy as np
import pytest
import safetensors.numpy

from batchwell._core.schema import Class, Image
from batchwell_service.store.version import StoredVersion
from tests.support.data import dataset_of, make_job, random_split


def test_a_split_is_a_count_and_named_columns():
    images, labels = random_split(7, classes=2)
    split = StoredVersion.in_memory("pets", {"train": (images, labels)}, ["cat"]).split("train")
    kinds = {name: entry.holds for name, entry in split.entries.items()}
    assert (split.count, kinds) == (
        7,
        {"image": Image(channels=3, shape=(3, 8, 8)), "label": Class()},
    )


@pytest.mark.parametrize(
    ("recipe", "wire", "ops"),
    [
        ("glow", "values", None),
        ("realnvp", "pixels", "RandomCrop(6), RandomErasing()"),
        ("plain", "pixels", "RandomCrop(6), RandomErasing()"),
        ("plain", "values", "RandomCrop(6), RandomErasing()"),
        ("raw", "ragged", "RandomApply([Pad(2)]), RandomApply([Pad(1)])"),
    ],
)
def test_a_group_of_steps_equals_its_steps(engine, monkeypatch, recipe, wire, ops):
    # Scratch then holds a few images at a time, so its parts cross the frames' borders.
    monkeypatch.setattr("batchwell_service.engine.ops.scratch._PART_BYTES", 2500)
    job = make_job(engine, dataset_of(*random_split(30)), recipe, wire, ops=ops, batch_size=7)
    frames = [each.tobytes() for each in engine.render(job, range(5), framed=True)]
    assert frames == [engine.render(job, [step], framed=True)[0].tobytes() for step in range(5)]
    assert list(map(len, frames)) == [job.frame_bytes(step) for step in range(5)]
    assert len(set(map(len, frames))) > (2 if wire == "ragged" else 1)


def test_each_ragged_frame_holds_its_own_images(engine):
    images, labels = random_split(30)
    ops = "RandomApply([Pad(2)])"
    job = make_job(engine, dataset_of(images, labels), "raw", "ragged", ops=ops, batch_size=7)
    for document in engine.render(job, range(5)):
        batch = safetensors.numpy.load(document.tobytes())
        expected = [
            np.pad(images[index], [(0, 0), *[((side - 8) // 2,) * 2] * 2]).tobytes()
            for index, side in zip(batch["indices"], batch["shapes"][:, 1], strict=True)
        ]
        assert batch["pixels"].tobytes() == b"".join(expected)
        assert np.array_equal(batch["labels"], labels[batch["indices"]])
