"""Tables and lists that name images."""

import csv
import gzip
import io
import json
import shutil

import numpy as np
import pandas
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest
from datasets import ClassLabel, Dataset
from torchvision import datasets

from batchwell import InvalidInput
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.tables.finding import find_tables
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
    assert (placed(stored, PETS), stored.class_names) == (RIGHT, ["cat", "dog"])
    assert_notes(stored, *["'Width' of"] * ("1,5" in text))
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
            "trainLabels.csv": "id,label\n1,frog\n2,cat\n",
            "sampleSubmission.csv": "id,label\n1,cat\n",
        },
        "train:frog train:cat test: test:",
        ["test has no labels"],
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
    "a split column": (
        "1.png 2.png 3.png",
        {"all.csv": "name,data set,class\n1.png,Training,a\n2.png,valid,b\n3.png,train,b\n"},
        "train:a val:b train:b",
        [],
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
    "images beside folders": (
        "1.png 2.png more/3.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,a\n"},
        "train:a train:b train:a",
        [],
    ),
    "ids that a list explains": (
        "train/cat/1.png train/dog/2.png val/3.png",
        {"train.txt": "cat/1.png 1\ndog/2.png 0\n", "val.txt": "3.png 1\n"},
        "train:cat train:dog val:cat",
        [],
    ),
    "a list of classes is no list of images": (
        "cat/0.png cat/1.png dog/2.png",
        {"classes.txt": "0 cat\n1 dog\n"},
        "train:cat train:cat train:dog",
        ["leaves out classes.txt"],
    ),
    "another column does not replace the folders": (
        "cat/1.png dog/2.png",
        {"credits.csv": "file,photographer\n1.png,X\n2.png,X\n"},
        "train:cat train:dog",
        [],
    ),
    "captions": (
        "1.png 2.png",
        {
            "metadata.jsonl": '{"file_name": "1.png", "text": "a"}\n'
            '{"file_name": "2.png", "text": "b"}',
            "1.txt": "2",
            "2.txt": "1",
        },
        "train: train:",
        [],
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
    "splits without a header, and ids from savetxt": (
        "a.png b.png c.png",
        {
            "labels.csv": "a.png,1.000e+01,Training\nb.png,2.000e+00,Training\n"
            "c.png,2.000e+00,PublicTest\n"
        },
        "train:10 train:2 publictest:2",
        [],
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
    "a table of splits that is named for labels": (
        "a.png b.png",
        {"labels.csv": "filename,split\na.png,train\nb.png,val\n"},
        "train: val:",
        [],
    ),
    "captions that repeat": (
        "a.png b.png c.png",
        {"metadata.csv": "file_name,caption_en\na.png,A boat\nb.png,A boat\nc.png,A lake\n"},
        "train: train: train:",
        [],
    ),
    "roboflow's one-hot tables, with a class that is named like a split": (
        "train/a.png train/b.png valid/c.png",
        {
            "train/_classes.csv": "filename, bus, train\na.png, 0, 1\nb.png, 1, 0\n",
            "valid/_classes.csv": "filename, bus, train\nc.png, 0, 1\n",
        },
        "train:train train:bus val:train",
        [],
    ),
    "isic's one-hot table": (
        "in/ISIC_01.png in/ISIC_02.png",
        {
            "GroundTruth.csv": "image,NV,MEL,UNK\nISIC_01,1.0,0.0,0.0\nISIC_02,0.0,1.0,0.0\n",
            "Metadata.csv": "image,age,sex\nISIC_01,55,male\nISIC_02,55,\n",
        },
        "train:NV train:MEL",
        [],
    ),
    "one-hot columns that are numbered like the images": (
        "0.png 1.png",
        {"data.csv": "id,0,1\n0,0,1\n1,1,0\n"},
        "train:1 train:0",
        [],
    ),
    "a test table has the columns that are no labels": (
        "train/a.png train/b.png test/c.png",
        {"train.csv": "id,sex,target\na,f,1\nb,m,0\n", "test.csv": "id,sex\nc,f\n"},
        "train:1 train:0 test:",
        ["test has no labels"],
    ),
    "imagenette's table of noisy labels": (
        "train/a/1.png train/b/2.png val/a/3.png",
        {
            "noisy.csv": "path,noisy_0,noisy_5,is_valid\ntrain/a/1.png,a,b,False\n"
            "train/b/2.png,b,b,False\nval/a/3.png,a,a,True\n"
        },
        "train:a train:b val:a",
        [],
    ),
    "-1 is no label": (
        "a.png b.png c.png",
        {"labels.csv": "file,label\na.png,0\nb.png,-1\nc.png,1\n"},
        "train:0 train: train:1",
        ["label -1 are unlabelled"],
    ),
    "names that differ only in case, suffix or zeros": (
        "a.png A.png a.bmp 1.png 01.png",
        {"labels.csv": "a.bmp,p\nA.png,q\na.png,r\n01.png,s\n1.png,t\n"},
        "train:r train:q train:p train:t train:s",
        [],
    ),
    "text in another encoding that is about something else": (
        "a/1.png b/2.png",
        {"about.txt": "Photos by Ren\xe9\n".encode("cp1252")},
        "train:a train:b",
        ["leaves out about.txt"],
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


ABC = "a.png b.png c.png"
# The images, the tables, the cause, the way out, and what that gives.
DOUBTS = {
    "a row without an image": (
        "1.png 2.png",
        {"labels.csv": "file,label\n0.png,c\n1.png,a\n2.png,b\n"},
        "1 row.* of labels.csv name no image.*0.png",
        "--skip-bad",
        "train:a train:b",
    ),
    "zeros that the files' names lack": (
        "1.png 2.png 3.png",
        {"labels.csv": "file,label\n1.png,a\n02.png,a\n3.png,b\n"},
        "02.png",
        "--skip-bad",
        "train:a - train:b",
    ),
    "an image without a row, and one with an empty cell": (
        "1.png 2.png 3.png 4.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,\n"},
        "2 image.* have no row with a label in labels.csv, such as 3.png, 4.png",
        "--skip-bad",
        "train:a train:b - -",
    ),
    "an image in no list": (
        "1.png 2.png 3.png 4.png",
        {"train.txt": "1.png 1\n2.png 0\n", "val.txt": "3.png 1\n"},
        "in no split of train.txt, val.txt, such as 4.png",
        "--skip-bad",
        "train:1 train:0 val:1 -",
    ),
    "a name that two images have": (
        "a.png a.bmp b.png c.png",
        {"labels.csv": "id,label\na,p\nb,p\nc,q\n"},
        "name no image, or several, such as a",
        "--skip-bad",
        "- - train:p train:q",
    ),
    "a table that names none of the images": (
        ABC,
        {"answers.csv": "id,label\n1,p\n2,q\n3,p\n"},
        "answers.csv seems to be about the images, but it names none",
        "--exclude answers.csv",
        "train: train: train:",
    ),
    "a label in each line": (
        "0.png 1.png 2.png",
        {"labels.txt": "1\n0\n1\n"},
        "labels.txt seems to be about the images",
        "--exclude labels.txt",
        "train: train: train:",
    ),
    "splits by ids that another table explains": (
        "cat/a.png dog/b.png",
        {"train_test_split.txt": "1 0\n2 1\n"},
        "train_test_split.txt seems to be about the images",
        "--exclude train_test_split.txt",
        "train:cat train:dog",
    ),
    "a column that is only guessed": (
        ABC,
        {"data.csv": "file,painter\na.png,X\nb.png,Y\nc.png,X\n"},
        "data.csv may have labels.*one of painter",
        "--label-column painter",
        "train:X train:Y train:X",
    ),
    "ids that repeat": (
        ABC,
        {"train.csv": "Image,Id\na.png,w1\nb.png,w2\nc.png,w1\n"},
        "one of Id",
        "--label-column Id",
        "train:w1 train:w2 train:w1",
    ),
    "two columns named label": (
        ABC,
        {"labels.csv": "file,label,label\na.png,p,x\nb.png,q,x\nc.png,p,y\n"},
        "one of 2, 3",
        "--label-column 3",
        "train:x train:x train:y",
    ),
    "ids beside another column": (
        ABC,
        {"train.txt": "a.png 0 flickr\nb.png 0 google\nc.png 1 google\n"},
        "one of 2, 3",
        "--label-column 2",
        "train:0 train:0 train:1",
    ),
    "pascal voc's list for each class": (
        ABC,
        {"Main/bus_train.txt": "a  1\nb -1\n", "Main/train.txt": "a\nb\n", "Main/val.txt": "c\n"},
        "bus_train.txt may have labels",
        "--labels train.txt --labels val.txt",
        "train: train: val:",
    ),
    "several labels in a cell": (
        "1.png 2.png",
        {"labels.csv": "id,label\n1,3 4\n2,1\n"},
        "'3 4' in label, which is multi-label",
        "--class-depth 0",
        "train: train:",
    ),
    "several rows for an image": (
        "1.png 2.png",
        {"labels.csv": "1.png,a\n2.png,b\n1.png,b\n"},
        "gives 1.png the label b, and it already has a",
        "--class-depth 0",
        "train: train:",
    ),
    "an empty column of labels": (
        "a.png b.png",
        {"train.csv": "file,label\na.png,\nb.png,\n"},
        "train.csv has no labels in label",
        "--class-depth 0",
        "train: train:",
    ),
    "a word among ids": (
        ABC,
        {"labels.csv": "a.png,1\nb.png,about\xa01\nc.png,0\n"},
        "about 1 is not",
        "--label-column 2",
        "train:1 train:about 1 train:0",
    ),
    "a split column of numbers": (
        "1.png 2.png",
        {"all.csv": "name,is_valid,class\n1.png,0,a\n2.png,1,b\n"},
        "column is_valid does not hold the names of splits",
        "--split train",
        "train:a train:b",
    ),
    "a list that contradicts the folders' splits": (
        "train/1.png train/2.png val/3.png",
        {"val.txt": "train/2.png\nval/3.png\n"},
        "val.txt would move images from the folder of train to val",
        "--labels val.txt",
        "train: val: val:",
    ),
    "labels that differ from the folders": (
        "one/1.png one/2.png two/3.png",
        {"labels.csv": "1.png,a\n2.png,b\n3.png,a\n"},
        "labels.csv differ from the folders one, two",
        "--labels labels.csv",
        "train:a train:b train:a",
    ),
    "labels that swap the folders": (
        "cat/1.png dog/2.png",
        {"labels.csv": "1.png,dog\n2.png,cat\n"},
        "differ from the folders",
        "--class-depth 1",
        "train:cat train:dog",
    ),
    "ids beside class folders": (
        "train/cat/1.png train/dog/2.png val/3.png val/4.png",
        {"val.txt": "3.png 1\n4.png 0\n"},
        "count the sorted folders from 0",
        "--labels val.txt",
        "train:cat train:dog val:dog val:cat",
    ),
    **{
        fault: ("p/a.png q/b.png", {"m.csv": text}, cause, "--exclude m.csv", "train:p train:q")
        for fault, text, cause in [
            ("cp1252", "a.png,é\nb.png,b\n".encode("cp1252"), "m.csv is not UTF-8"),
            ("utf-16", "a.png,é\nb.png,b\n".encode("utf-16"), "m.csv is not UTF-8"),
            ("utf-16 without a bom", "a.png,a\nb.png,b\n".encode("utf-16-le"), "not UTF-8"),
            ("a ragged row", "file,label\na.png,p\nb.png,q,r\n", "m.csv cannot be read.*b.png,q,r"),
            ("a json array", json.dumps([{"f": "a.png", "label": 1}], indent=1), "cannot be read"),
            ("a cut line", '{"f": "a.png", "label": 1}\n{"f": "b.png", "la', "line 2"),
        ]
    },
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_about_a_table_and_its_way_out(settle, folder, case):
    images, tables, cause, way_out, expected = DOUBTS[case]
    names = plant(folder, images)
    for name, text in tables.items():
        write(folder / name, text)
    assert placed(settle(folder, cause, way_out), names) == expected


CAPTIONS = ['a "b"; c, d', "two\r\nlines\n\nand more", "  spaces ", "", "2024-01-02", "007"]
WRITERS = {
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path),
    "pandas.tsv.gz": lambda table, path: table.to_pandas().to_csv(path, sep="\t", index=False),
    "excel.csv": lambda table, path: table.to_pandas().to_csv(
        path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "pyarrow.csv": pyarrow.csv.write_csv,
    "metadata.parquet": pyarrow.parquet.write_table,
    "pandas.parquet": lambda table, path: (
        table.to_pandas().astype({"label": "category"}).to_parquet(path)
    ),
    "metadata.jsonl": lambda table, path: Dataset(table).to_json(path),
    "datasets.csv": lambda table, path: Dataset(table).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_library_s_table_labels_the_images_and_keeps_its_text(take_in, folder, name):
    files = plant(folder, [f"{number}.png" for number in range(6)])
    columns = {"file_name": files[::-1], "text": CAPTIONS, "date": ["2024-01-02"] * 6}
    WRITERS[name](pyarrow.table({**columns, "label": ["b; c", "a"] * 3}), folder / name)
    assert placed(take_in(folder), files) == " ".join(["train:a train:b; c"] * 3)
    (listing,) = find_tables(FileTree("", {"": folder}, [*files, name], folder, Flags())).listings
    assert listing.table.select(list(columns)).to_pydict() == columns
    assert listing.images.tolist() == [5, 4, 3, 2, 1, 0]


def test_parquet_declares_the_names_of_its_classes(take_in, folder):
    files = plant(folder, ABC)
    rows = Dataset.from_dict({"file_name": files, "label": [1, 0, 1]})
    rows.cast_column("label", ClassLabel(names=["z", "y"])).to_parquet(folder / "metadata.parquet")
    stored = take_in(folder)
    assert (stored.train.labels.tolist(), stored.class_names) == ([1, 0, 1], ["z", "y"])


@pytest.mark.parametrize(
    "text",
    [
        "1.png 0 2880\n2.png 2 2937\n3.png 1 8692\n",
        ",image_id,smiling,partition\n0,1.png,1,0\n1,2.png,0,2\n2,3.png,0,1\n",
    ],
)
def test_celebas_list_with_a_further_column(take_in, settle, folder, text):
    for number in (1, 2, 3):
        write(folder / f"img_align_celeba/{number}.png", face(number * 50))
    write(folder / "list_eval_partition.txt", text)
    stored = take_in(folder)
    assert [getattr(stored, split).images.max() for split in ("train", "val", "test")] == [
        50,
        150,
        100,
    ]
    (folder / "img_align_celeba/3.png").rename(folder / "img_align_celeba/4.png")
    stored = settle(folder, "omits 1 image.*4.png", "--skip-bad")
    assert set(stored.splits) == {"train", "test"}
    assert_notes(stored, "omits 1 image", "1 image(s) that are missing")


def face(level):
    return layouts.encode(np.full((218, 178, 3), level, np.uint8))


def test_rows_of_levels_whose_label_may_be_last(settle, folder):
    levels = np.random.default_rng(0).integers(0, 256, (3, 784))
    levels[:, 0] = 0
    np.savetxt(folder / "train.csv", np.column_stack([levels, [3, 7, 9]]), delimiter=",")
    stored = settle(folder, "names no label column", "--label-column 785")
    assert stored.train.labels.tolist() == [3, 7, 9]
    assert np.array_equal(stored.train.images.reshape(3, -1), levels)


def test_rows_of_levels_go_by_their_headings(take_in, folder):
    levels = np.random.default_rng(0).integers(0, 256, (3, 784))
    frame = pandas.DataFrame(levels).add_prefix("pixel").assign(label=[3, 7, 9])
    frame.sort_index(axis=1).to_csv(folder / "train.csv", sep=";")
    stored = take_in(folder)
    assert stored.train.labels.tolist() == [3, 7, 9]
    assert np.array_equal(stored.train.images.reshape(3, -1), levels)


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
    stored = take_in(folder, labels=lists, label_column="genre", distinct_classes=True)
    assert placed(stored, names) == "test:city train:sea"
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
    with pytest.raises(InvalidInput, match=r"val has no labels.*devkit"):
        take_in(folder)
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


def test_a_few_images_of_a_long_table(settle, folder):
    names = plant(folder, "img_4000.png img_4501.png")
    write(folder / "labels.csv", "id,label\n" + "".join(f"img_{n},c{n % 2}\n" for n in range(5000)))
    stored = settle(folder, "4,998 row", "--skip-bad")
    assert placed(stored, names) == "train:c0 train:c1"
    assert_notes(stored, "4,998 row(s)")
