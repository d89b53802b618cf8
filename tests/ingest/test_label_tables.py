"""Tables and lists that name images."""

import csv
import gzip
import io
import json
import shutil

import pytest
from torchvision import datasets

from batchwell import InvalidInput
from tests.support.files import layouts
from tests.support.files.layouts import write
from tests.support.files.trees import assert_notes, placed, plant

PETS = ["images/a 1.png", "images/b2.png", "images/c3.png"]
RIGHT = "train:dog train:cat train:dog"


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/a 1.png,dog\nimages/b2.png,cat\nimages/c3.png,dog\n",
        "a 1.png,dog\nb2.png,cat\nc3.png,dog",
        "c3\tdog\nb2\tcat\na 1\tdog\n",
        "a 1.png dog\nb2.png   cat\nc3.png dog\n",
        'dog "a 1.png"\ncat b2.png\ndog c3.png\n',
        "\ufeffsep=;\r\nPets, 2024;;\r\n\r\nClass;Width;Image ID\r\ndog;1,5;a "
        "1\r\n;;\r\ncat;2;b2\r\ndog;3;c3\r\n",
        ",id,breed\n0,a 1,dog\n1,b2,cat\n2,c3,dog\n",
        "photo, species\nA 1.JPG, dog \nB2.JPG, cat\nC3.JPG, dog\n",
        "C:\\data\\images\\a 1.png,dog\n./images/b2.png,cat\n/home/x/images/c3.png,dog\n",
        "a 1.png\tdog\t0\t4\t9\t9\nb2.png\tcat\t1\t2\t9\t9\nc3.png\tdog\t0\t0\t8\t8\n",
        'path,note,label\nb2.png,"two\nlines",cat\nc3.png,,dog\na 1.png,"a, b",dog\n',
        "image,class_name,label\na 1,dog,1\nb2,cat,0\nc3,dog,1\n",
        "\n".join(
            json.dumps({"label": c, "file_name": f})
            for f, c in zip(PETS, ["dog", "cat", "dog"], strict=True)
        ),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("name", ["labels.csv", "meta/labels.txt.gz"])
def test_a_table_as_people_write_it(take_in, folder, text, name):
    plant(folder, PETS)
    write(folder / name, gzip.compress(text.encode()) if name.endswith("gz") else text)
    stored = take_in(folder)
    assert (placed(stored, PETS), stored.class_names, stored.notes) == (
        RIGHT,
        ["cat", "dog"],
        [],
    )
    assert name in stored.provenance["labels"]


@pytest.mark.parametrize("dialect", csv.list_dialects())
def test_names_survive_the_csv_modules_quoting(take_in, folder, dialect):
    classes = ['tench, "Tinca"', "great white; shark", "007 agent"]
    csv.writer(text := io.StringIO(), dialect).writerows(
        [("file", "label"), *zip(PETS, classes, strict=True)]
    )
    plant(folder, PETS)
    write(folder / "labels.csv", text.getvalue())
    assert placed(take_in(folder), PETS) == " ".join(f"train:{name}" for name in classes)


CASES = {
    "kaggle's splits share their names": (
        "train/1.png train/2.png test/1.png test/3.png",
        {
            "trainLabels.csv": "id,label\n1,frog\n2,cat\n3,cat\n",
            "sampleSubmission.csv": "id,label\n1,cat\n",
        },
        "train:frog train:cat test: test:",
        ["1 row(s) of trainLabels.csv name no image", "test has no labels"],
    ),
    "a table that names no split labels train": (
        "train/1.png train/2.png test/1.png",
        {"labels.csv": "id,label\n1,2\n2,1\n"},
        "train:2 train:1 test:",
        ["test has no labels"],
    ),
    "a spreadsheet dropped the zeros": (
        "001.png 002.png 003.png",
        {"labels.csv": ",label,id\n1,1,3\n2,1,2\n3,0,1\n"},
        "train:0 train:1 train:1",
        [],
    ),
    "a table labels only val": (
        "train/n2/images/a.png train/n1/images/b.png val/images/c.png val/images/d.png",
        {
            "val/val_annotations.txt": "c.png\tn2\t0\t0\t7\t7\nd.png\tn1\t0\t1\t7\t7\n",
            "train/n2/n2_boxes.txt": "a.png\t0\t3\t7\t7\n",
        },
        "train:n2 train:n1 val:n2 val:n1",
        ["leaves out train/n2/n2_boxes.txt"],
    ),
    "lists without labels keep the folders' classes": (
        "images/pie/1.png images/pie/2.png images/tea/1.png images/tea/2.png",
        {"meta/train.txt": "pie/1\ntea/2\n", "meta/test.txt": "pie/2\ntea/1\n"},
        "train:pie test:pie test:tea train:tea",
        [],
    ),
    "what only a test list leaves is train": (
        "a/1.png a/2.png b/3.png",
        {"testing_list.txt": "a/2.png\n"},
        "train:a test:a train:b",
        [],
    ),
    "what no list names is left out": (
        "1.png 2.png 3.png 4.png",
        {"train.txt": "0.png 0\n1.png 1\n2.png 0\n", "val.txt": "3.png 1\n"},
        "train:1 train:0 val:1 -",
        [
            "1 row(s) of train.txt name no image, or several, such as 0.png",
            "1 image(s) have no row in a list",
        ],
    ),
    "a split column": (
        "1.png 2.png 3.png",
        {"all.csv": "name,data set,class\n1.png,Training,a\n2.png,valid,b\n3.png,train,b\n"},
        "train:a val:b train:b",
        [],
    ),
    "a split column of numbers": (
        "1.png 2.png",
        {"all.csv": "name,is_valid,class\n1.png,0,a\n2.png,1,b\n"},
        "train:a train:b",
        ["column is_valid gives no splits"],
    ),
    "an image without a row": (
        "1.png 2.png 3.png 4.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,\n"},
        "train:a train:b train: train:",
        ["2 image(s) have no row with a label"],
    ),
    "a table for each folder": (
        "train/0.png train/1.png test/0.png",
        {
            "train/metadata.csv": "file_name,label\n0.png,b\n1.png,a\n",
            "test/metadata.csv": "file_name,label\n0.png,a\n",
        },
        "train:b train:a test:a",
        [],
    ),
    "folders that are no classes": (
        "one/1.png one/2.png two/3.png two/4.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,a\n"},
        "train:a train:b train:a train:",
        ["differ from the folders", "1 image(s) have no row"],
    ),
    "images beside folders": (
        "1.png 2.png more/3.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,a\n"},
        "train:a train:b train:a",
        [],
    ),
    "ids beside class folders": (
        "train/cat/1.png train/dog/2.png val/3.png val/4.png",
        {"val.txt": "3.png 1\n4.png 0\n"},
        "train:cat train:dog val:dog val:cat",
        ["count the sorted folders from 0"],
    ),
    "ids that a list explains": (
        "train/cat/1.png train/dog/2.png val/3.png",
        {"train.txt": "cat/1.png 1\ndog/2.png 0\n", "val.txt": "3.png 1\n"},
        "train:cat train:dog val:cat",
        ["the folder cat the label 1, and ImageFolder 0"],
    ),
    "a list of classes is no list of images": (
        "cat/0.png cat/1.png dog/2.png",
        {"classes.txt": "0 cat\n1 dog\n"},
        "train:cat train:cat train:dog",
        ["leaves out classes.txt"],
    ),
    "a column of labels is no list of images": (
        "0.png 1.png 2.png",
        {"val_labels.txt": "1\n0\n1\n"},
        "train: train: train:",
        ["leaves out val_labels.txt"],
    ),
    "another column does not replace the folders": (
        "cat/1.png dog/2.png",
        {"credits.csv": "file,photographer\n1.png,X\n2.png,X\n"},
        "train:cat train:dog",
        ["leaves out credits.csv"],
    ),
    "captions": (
        "1.png 2.png",
        {
            "metadata.jsonl": '{"file_name": "1.png", "text": "a"}\n'
            '{"file_name": "2.png", "text": "b"}',
            "1.txt": "2",
        },
        "train: train:",
        ["leaves out 1.txt, metadata.jsonl"],
    ),
    "several labels in a cell": (
        "1.png 2.png",
        {"labels.csv": "id,label\n1,3 4\n2,1\n"},
        "train: train:",
        ["multi-label"],
    ),
    "several rows for an image": (
        "1.png 2.png",
        {"labels.csv": "1.png,a\n2.png,b\n1.png,b\n"},
        "train: train:",
        ["multi-label", "leaves out labels.csv"],
    ),
    "row counters are not the images' numbers": (
        "0.png 1.png 2.png",
        {"labels.csv": "index,id,image_id,label\n0,1,2,a\n1,2,0,b\n2,0,1,a\n"},
        "train:b train:a train:a",
        [],
    ),
    "names with spaces": (
        "100.png 101.png 102.png",
        {"v1.0_test.txt": "100 Cessna 172\n101 Cessna 208\n102 A300\n"},
        "test:Cessna 172 test:Cessna 208 test:A300",
        [],
    ),
    "ids beside another column": (
        "a.png b.png c.png",
        {"train.txt": "a.png 0 flickr\nb.png 0 google\nc.png 1 google\n"},
        "train: train: train:",
        ["--label-column takes one of 2, 3"],
    ),
    "splits without a header, and ids from savetxt": (
        "a.png b.png c.png",
        {
            "all.csv": "a.png,1.000e+01,Training\nb.png,2.000e+00,Training\n"
            "c.png,2.000e+00,PublicTest\n"
        },
        "train:10 train:2 publictest:2",
        [],
    ),
    "labels that are made of others": (
        "a.png b.png c.png",
        {"license_plates.csv": "a.png,scab\nb.png,rust\nc.png,scab rust\n"},
        "train:scab train:rust train:scab rust",
        ["multi-label"],
    ),
    "predictions are no labels": (
        "train/a/1.png train/b/2.png test/3.png",
        {"submission.csv": "id,label\n3,a\n"},
        "train:a train:b test:",
        ["leaves out submission.csv", "test has no labels"],
    ),
    "numbers that need not be labels": (
        "cat/1.png cat/2.png dog/3.png",
        {"sizes.txt": "1.png 640\n2.png 480\n3.png 640\n"},
        "train:cat train:cat train:dog",
        ["leaves out sizes.txt"],
    ),
    "a word among ids": (
        "a.png b.png c.png",
        {"labels.csv": "a.png,1\nb.png,about\xa01\nc.png,\uff10\n"},
        "train:1 train:about 1 train:0",
        ["about 1 is not"],
    ),
    "another encoding": (
        "1.png 2.png",
        {"labels.csv": "1.png,é\n2.png,b\n".encode("utf-16")},
        "train: train:",
        ["labels.csv is not UTF-8"],
    ),
    "kaggle's imagenet": (
        "ILSVRC/Data/CLS-LOC/train/n1/n1_1.JPEG ILSVRC/Data/CLS-LOC/train/n2/n2_1.JPEG "
        "ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_00000001.JPEG "
        "ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_00000002.JPEG",
        {
            "LOC_val_solution.csv": "ImageId,PredictionString\n"
            "ILSVRC2012_val_00000002,n1 1 2 3 4 n1 5 6 7 8 \nILSVRC2012_val_00000001,n2 1 2 3 4 \n",
            "ILSVRC/ImageSets/CLS-LOC/train_cls.txt": "n1/n1_1 1\nn2/n2_1 2\n",
            "ILSVRC/ImageSets/CLS-LOC/val.txt": "ILSVRC2012_val_00000001 1\n"
            "ILSVRC2012_val_00000002 2\n",
        },
        "train:n1 train:n2 val:n2 val:n1",
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_tables_say(take_in, folder, case):
    images, tables, expected, notes = CASES[case]
    names = plant(folder, images)
    for name, text in tables.items():
        write(folder / name, text)
    stored = take_in(folder)
    assert placed(stored, names) == expected
    assert_notes(stored, *notes)


def test_a_name_that_every_class_has(take_in, folder):
    names = plant(folder, [f"c{n:02}/{k}.png" for n in range(20) for k in (0, 1)])
    write(folder / "train.csv", "".join(f"0.png,c{n:02}\n" for n in range(20)))
    write(folder / "val.csv", "".join(f"c{n:02}/1.png,c{n:02}\n" for n in range(20)))
    assert placed(take_in(folder), names) == " ".join(
        f"train:c{n:02} val:c{n:02}" for n in range(20)
    )


def test_the_order_is_the_files_and_not_the_tables(take_in, folder):
    plant(folder, "a/1.png a/2.png b/1.png")
    without = take_in(folder).fingerprint
    write(folder / "labels.csv", "b/1.png,b\na/2.png,a\na/1.png,a\n")
    assert take_in(folder).fingerprint == without


def test_flags_choose_the_tables_and_the_column(take_in, folder, tmp_path):
    names = plant(folder, "1.png 2.png")
    for fold, (train, test) in enumerate([(1, 2), (2, 1)]):
        write(folder / f"lists/train{fold}.txt", f"{train}.png\n")
        write(folder / f"lists/test{fold}.txt", f"{test}.png\n")
    with pytest.raises(InvalidInput, match=r"already in test.*--labels"):
        take_in(folder)
    table = write(tmp_path / "art.csv", "file,style,genre\n1.png,pop,city\n2.png,op,sea\n")
    lists = [type(folder)("train1.txt"), folder / "lists/test1.txt", table]
    with pytest.raises(InvalidInput, match="--label-column takes one of style, genre"):
        take_in(folder, labels=lists)
    assert (
        placed(take_in(folder, labels=lists, label_column="genre"), names) == "test:city train:sea"
    )
    for wrong, cause in (
        (tmp_path / "no.csv", "no such file"),
        (write(tmp_path / "x.csv", "a,b"), "names none"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            take_in(folder, labels=[wrong])


def test_ids_that_cannot_be_the_folders_are_refused(take_in, folder):
    plant(folder, "train/cat/1.png train/dog/2.png val/3.png val/4.png")
    write(folder / "val.txt", "3.png 2\n4.png 1\n")
    with pytest.raises(InvalidInput, match="class ids up to 2"):
        take_in(folder)


def tar(folder, kind="tar", inside="."):
    archive = shutil.make_archive(folder, kind, folder if inside == "." else folder.parent, inside)
    shutil.rmtree(folder)
    return type(folder)(archive)


@pytest.mark.parametrize("devkit_is", ["beside", "given"])
def test_imagenets_own_tars_give_what_torchvision_makes_of_them(
    take_in, folder, tmp_path, monkeypatch, devkit_is
):
    train = [
        f"ILSVRC2012_img_train/{wnid}/{wnid}_{n}.JPEG"
        for wnid in ("n03", "n01", "n02")
        for n in (9, 10)
    ]
    plant(
        folder, [*train, *(f"ILSVRC2012_img_val/ILSVRC2012_val_{n:08}.JPEG" for n in range(1, 5))]
    )
    for inner in [*folder.glob("*train/*"), *folder.iterdir()]:
        tar(inner)
    assert "need the devkit" in take_in(folder).notes[0]
    kit = layouts.devkit(folder, ["n02", "n03", "n01"], [1, 3, 2, 1])
    kit = tar(kit, "gztar", kit.name)
    monkeypatch.setattr(
        datasets.imagenet, "check_integrity", lambda path, *_: type(folder)(path).exists()
    )
    shutil.copytree(folder, tmp_path / "theirs")
    flags = {"labels": [kit.rename(tmp_path / kit.name)]} if devkit_is == "given" else {}
    stored = take_in(folder, **flags)
    assert (stored.notes, stored.val.labels.tolist()) == ([], [1, 0, 2, 1])
    for split in ("train", "val"):
        theirs, ours = datasets.ImageNet(tmp_path / "theirs", split), getattr(stored, split)
        pairs = [
            (int(image[0, 0, 0]), label)
            for image, label in zip(ours.images, ours.labels, strict=True)
        ]
        assert sorted(pairs) == sorted(
            (image.getpixel((0, 0))[0], label) for image, label in theirs
        )
        assert stored.class_names == theirs.wnids


def test_a_few_images_of_a_long_table(take_in, folder):
    names = plant(folder, "img_4000.png img_4501.png")
    write(folder / "labels.csv", "id,label\n" + "".join(f"img_{n},c{n % 2}\n" for n in range(5000)))
    stored = take_in(folder)
    assert placed(stored, names) == "train:c0 train:c1"
    assert_notes(stored, "4,998 row(s)")
