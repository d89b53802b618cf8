"""A column that was added is served with the values that it was made from."""

import copy
import json

import pytest
from PIL import Image
from torchvision import transforms as T

from batchwell import DatasetUnavailable, InvalidInput
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from batchwell_service.upkeep.removing import remove_old_versions
from batchwell_service.upkeep.verifying import verify_versions
from tests.support.data import random_split

IMAGES = random_split(24)[0]


def quiet(*_):
    pass


def lengths_as(column):
    return lambda batch: {column: list(map(len, batch.caption))}


@pytest.fixture
def name(name, client):
    captions = [["x" * (10 * n + k) for k in range(3 + n % 3)] for n in range(24)]
    client.create(name, list(zip(IMAGES, captions, strict=True)), columns=["image", "caption"])
    return name


def pairs(client, name, *columns, **options):
    loader = client.loader(name, columns=columns, **options)
    served = [[*zip(*batch, strict=True)] for _ in range(4) for batch in loader]
    return [[len(v) if isinstance(v, str) else int(v) for v in row] for b in served for row in b]


def test_each_caption_is_served_with_its_own_embedding(client, name):
    notes = client.add_columns(name, lengths_as("n"), columns=["caption"])["notes"]
    assert "up to 5 variants" in notes[0]
    client.add_columns(name, lengths_as("m"), columns=["image", "caption"])
    client.add_columns(name, lambda batch: {"k": batch.n}, columns=["n"])
    for columns in (["caption", "n"], ["m", "n"], ["k", "caption"]):
        served = pairs(client, name, *columns)
        assert all(a == b for a, b in served)
        assert {a % 10 for a, _ in served} == {0, 1, 2}
    assert {a % 10 for (a,) in pairs(client, name, "caption")} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("options", [{"variant": 2}, {"views": 2, "flip": True}])
def test_a_column_of_one_variant_holds_the_captions_to_it(client, name, options):
    client.add_columns(name, lengths_as("n"), columns=["image", "caption"], **options)
    client.add_columns(name, lengths_as("m"), columns=["caption"])
    served = pairs(client, name, "caption", "n", "m")
    assert {(a - b, a - c, a % 10) for a, b, c in served} == {(0, 0, options.get("variant", 0))}
    with pytest.raises(InvalidInput, match="would not match"):
        client.loader(name, columns=["caption", "n"], variant=1)


def test_a_column_is_not_served_beside_inputs_that_have_changed(client, name):
    client.add_columns(name, lengths_as("n"), columns=["caption"])
    longer = lambda batch: {"caption": [text + "!" for text in batch.caption]}  # noqa: E731
    client.add_columns(name, longer, columns=["caption"], replace=True)
    with pytest.raises(InvalidInput, match="n was made from other values of caption"):
        client.loader(name, columns=["caption", "n"])
    client.add_columns(name, lengths_as("n"), columns=["caption"], replace=True)
    assert all(a == b for a, b in pairs(client, name, "caption", "n"))


def test_views_without_classes_and_a_batchs_names(client, name):
    transforms = [T.ToTensor(), T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])]
    (batch,) = client.loader(name, columns=["image", "caption"], transform=transforms)
    assert batch.images[0].flip(-1).equal(batch.images[1])
    copy.copy(batch).caption = None
    assert (len(batch.caption), "caption" in batch, "label" in batch) == (24, True, False)


def test_mending_by_import_keeps_added_columns_and_the_only_whole_copy(
    client, home, name, tmp_path
):
    def import_with(word):
        rows = [{"file_name": f"{n}.png", "caption": word * n} for n in range(1, 5)]
        (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
        import_dataset(store, name, tmp_path, replace=True)

    def spoil(pattern):
        path = max(home.glob(f"datasets/{name}/*/{pattern}"), key=lambda p: p.stat().st_mtime_ns)
        path.chmod(0o600)
        path.write_bytes((data := path.read_bytes())[:-1] + bytes([data[-1] ^ 1]))

    def damaged():
        return [isinstance(each, Exception) for each in verify_versions(Store(home), name, quiet)]

    for n in range(1, 5):
        Image.fromarray(IMAGES[n].transpose(1, 2, 0)).save(tmp_path / f"{n}.png")
    (store := Store(home)).remove(name)
    import_with("a")
    client.add_columns(name, lengths_as("n"), columns=["caption"])
    client.add_columns(name, lambda batch: {"of_n": batch.n}, columns=["n"])
    client.add_columns(name, lambda batch: {"z": batch.indices + 1})
    spoil("train-images.npy")
    import_with("a")
    assert not any(damaged())
    remove_old_versions(Store(home), name, quiet)
    assert all(a == b == c for a, b, c in pairs(client, name, "caption", "n", "z"))

    import_with("bb")
    assert {"n", "of_n", "z"} & client.describe(name)["columns"].keys() == {"z"}
    spoil("train-images.npy")
    with pytest.raises(DatasetUnavailable, match="train-images"):
        remove_old_versions(Store(home), name, quiet)
    import_with("ccc")
    (store.folder(name, store.versions(name)[1]).path / "manifest.json").unlink()
    assert damaged()[1]
