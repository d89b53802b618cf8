"""A photograph that a recipe cannot serve is named to the trainer."""

import pytest
from PIL import Image

from batchwell import InvalidInput, TooLarge
from batchwell_service.api.admission.limits import check_batch
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.settings import Settings
from batchwell_service.store.store import Store
from tests.support.data import make_job

NAMED = r"65000 wide and 1 high, sample 7 of odd's train, 'b/7\.png', is the {}: .*--exclude"


@pytest.fixture(scope="module")
def dataset(home, tmp_path_factory):
    """Squares of many sizes, among them a strip and a shorter strip."""
    folder, sizes = tmp_path_factory.mktemp("odd"), [(side, side) for side in range(8, 18)]
    sizes[7], sizes[8] = (65000, 1), (1, 1500)
    for number, size in enumerate(sizes):
        (folder / "ab"[number > 4]).mkdir(exist_ok=True)
        Image.new("RGB", size, "red").save(folder / "ab"[number > 4] / f"{number}.png")
    import_dataset(Store(home), "odd", folder)
    yield Store(home).open("odd")
    Store(home).remove("odd")


@pytest.fixture
def odd(client, dataset):
    return lambda **options: list(client.loader(dataset.name, batch_size=5, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "imagenet", "augment": False},
        {"recipe": "dit"},
        {"size": 64},
        {"recipe": "dit", "classes": [1]},
    ],
)
def test_the_error_names_the_file(odd, options):
    with pytest.raises(TooLarge, match=NAMED.format("cause")):
        odd(**options)


def test_a_size_names_the_most_oblong(odd):
    with pytest.raises(InvalidInput, match=NAMED.format("most oblong")):
        odd(size=8)


def test_among_many_proportions_a_size_names_a_crop_and_blames_no_image(odd):
    with pytest.raises(InvalidInput, match=r'"Resize\(8\), CenterCrop\(8\)"$'):
        odd(size=8, indices=[0, 7, 8])


def test_the_error_and_the_name_are_of_the_same_image(odd):
    with pytest.raises(InvalidInput, match=r"of 3x(\d+)x(\d+):.* \2 wide and \1 high, sample"):
        odd(ops="RandomCrop(12)")


def test_a_lack_of_memory_names_the_image_that_needs_the_most(engine, dataset):
    job = make_job(engine, dataset, ops="Resize(16), CenterCrop(8)", batch_size=5)
    with pytest.raises(TooLarge, match=r"memory.*sample 7 of odd's train, 'b/7\.png', needs the"):
        check_batch(job, Settings(max_in_flight_bytes=64 << 20, max_response_bytes=1 << 20))


def test_what_can_take_it_serves_it(odd):
    assert sum(len(batch.images) for batch in odd(recipe="imagenet")) == 10
    assert sum(len(batch.images) for batch in odd(recipe="dit", classes=[0])) == 5
