"""`--mask-names`: each id in a mask has the name that the file gives it."""

import json

import pytest

from batchwell import InvalidInput
from tests.support.files.layouts import write
from tests.support.files.trees import plant
from tests.support.importing import read_back, run_import

BY_ID = {"3": "tench, Tinca tinca", "1": "猫"}
CATEGORIES = [{"id": int(number), "name": name} for number, name in BY_ID.items()]


def import_with(folder, file, data, planted="images/a.png masks/a.png", flags=""):
    plant(folder, planted)
    write(folder / file, data.encode())
    run_import(home := folder.parent / "named", folder, f"--mask-names {folder / file} {flags}")
    return read_back(home, "mine")


@pytest.mark.parametrize(
    ("file", "data"),
    [
        ("classes.txt", "\n猫\n\ntench, Tinca tinca\n"),
        ("names.TXT", "\ufeff0\r\n猫 \r\n\r\ntench, Tinca tinca\r\n\r\n"),
        ("id2label.json", json.dumps(BY_ID)),
        ("config.json", json.dumps({"id2label": BY_ID, "layers": 2})),
        ("categories.json", json.dumps({"categories": CATEGORIES})),
    ],
)
def test_an_id_keeps_its_place_after_one_without_a_name(folder, file, data):
    assert import_with(folder, file, data).class_names == ["0", "猫", "2", "tench, Tinca tinca"]


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("names.txt", "\n \n", "has no names"),
        ("names.csv", "0,wall", "give a .txt"),
        ("names.json", '["wall"]', "give a .txt"),
        ("names.json", '{"wall": 0}', "names by id"),
        ("labelmap.txt", "# label:color_rgb\nbackground:0,0,0", "has the line '# label"),
        ("labels.txt", "__ignore__\n_background_\nwall", "has the line '__ignore__"),
        ("labels.txt", "1: wall\n2: sky", "has the line '1: wall"),
        ("objects.txt", "Idx\tName\n1\twall", "has the line 'Idx"),
        ("names.json", '{"65536": "wall"}', "from 0 to 65,535"),
        ("names.json", '{"1": "wall", "01": "sky"}', "at most one name"),
    ],
)
def test_a_file_that_names_no_ids_is_refused(folder, file, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        import_with(folder, file, data)


def test_the_names_need_masks(folder):
    with pytest.raises(InvalidInput, match="no masks were found"):
        import_with(folder, "names.txt", "wall", "a.png b.png")


def test_the_names_never_replace_those_of_labels(folder):
    planted = "images/cat/a.png images/dog/b.png masks/cat/a.png masks/dog/b.png"
    with pytest.raises(InvalidInput, match="--class-depth 0"):
        import_with(folder, "names.txt", "wall", planted)
    stored = import_with(folder, "names.txt", "wall", planted, "--class-depth 0")
    assert stored.class_names == ["wall"]
