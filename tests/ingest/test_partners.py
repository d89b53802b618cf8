"""Columns from the files beside the images: which file goes with which image."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import PILToTensor

import batchwell
from batchwell import InvalidInput, TooLarge
from batchwell_service.cli.commands import app
from batchwell_service.ingest import decoding
from tests.support.columns import Values, captioned, put_columns
from tests.support.files.layouts import encode, write
from tests.support.files.trees import assert_notes, placed, plant
from tests.support.importing import read_back, run_import, values_of
from tests.support.processes import ServiceProcess


def couples(stored, names, column="segmentation"):
    """Return the planted name of each image's partner, by the image's."""
    return {
        names[image.flat[0]]: names[partner.flat[0]]
        for split in stored.columns[column].splits
        for image, partner in zip(
            getattr(stored, split).images, values_of(stored, column, split), strict=True
        )
    }


def in_twos(names):
    return dict(zip(names[::2], names[1::2], strict=True))


def coco(images, captions):
    return json.dumps(
        {
            "images": [{"id": id, "file_name": name} for id, name in images.items()],
            "annotations": [{"image_id": id, "caption": text} for id, text in captions],
        }
    )


CAPTIONS = {
    b'a "b"; c, d\n': 'a "b"; c, d',
    b"\xef\xbb\xbftwo\r\nlines\r\n": "two\r\nlines",
    b"  spaces \n\n": "  spaces \n",
    b"": "",
    b"007": "007",
    b"3 cats 2 dogs": "3 cats 2 dogs",
    "猫 🐈 قطة".encode(): "猫 🐈 قطة",
    b"\xef\xbb\xbf" + b"x" * 2**20 + b"\r\n": "x" * 2**20,
}


@pytest.mark.parametrize("flags", [{}, {"keep_files": True}, {"ops": "Resize(2)"}])
def test_a_text_file_beside_an_image_is_its_caption(take_in, folder, flags):
    for number, data in enumerate(CAPTIONS):
        plant(folder, f"{'ab'[number // 4]}/v1.{number % 4}.png")
        write(folder / f"{'ab'[number // 4]}/v1.{number % 4}.{'TXT' if number else 'txt'}", data)
    stored = take_in(folder, **flags)
    assert values_of(stored, "caption") == list(CAPTIONS.values())
    assert stored.class_names == ["a", "b"] and not stored.notes


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"x" * (2**20 + 1), TooLarge, "1 MiB"),
        ("café".encode("cp1252"), InvalidInput, "UTF-8"),
        ("cat".encode("utf-16-le"), InvalidInput, "UTF-8"),
        (b"0 0.5 0.5 0.25 1\n", InvalidInput, "YOLO"),
    ],
    ids=["long", "cp1252", "utf-16", "boxes"],
)
def test_a_bad_caption_is_refused_before_decoding(take_in, folder, monkeypatch, data, error, cause):
    plant(folder, "a.png b.png")
    write(folder / "a.txt", "a cat")
    write(folder / "b.txt", data)
    monkeypatch.setattr(decoding, "decode_sample", None)
    with pytest.raises(error, match=f"b.txt .*{cause}"):
        take_in(folder)


def test_yolos_boxes_and_a_readme_are_no_captions(take_in, folder):
    plant(folder, "a.png b.png c.png readme.png")
    write(folder / "readme.txt", "about")
    assert "caption" not in take_in(folder).columns
    (folder / "readme.txt").unlink()
    write(folder / "a.txt", "0 0.5 0.5 0.25 1\r\n12 .1 1e-05 0.2 0.2\r\n")
    write(folder / "b.txt", "")
    stored = take_in(folder)
    assert "caption" not in stored.columns
    assert_notes(stored, "leaves out a.txt, b.txt")


def test_a_sample_without_its_partner(settle, folder):
    names = plant(folder, "train/a/0.png train/a/1.png train/b/2.png test/a/3.png test/b/4.png")
    for name in names[0], names[2]:
        write((folder / name).with_suffix(".txt"), name)
    stored = settle(folder, "no caption .* such as train/a/1.png", "--skip-bad")
    assert placed(stored, names) == "train:a - train:b test:a test:b"
    assert values_of(stored, "caption") == [names[0], names[2]]
    assert stored.columns["caption"].splits == ["train"]
    assert_notes(stored, "train/a/1.png, and were left out")


def test_cocos_captions_are_variants_in_the_files_order(take_in, folder):
    plant(folder, "train/a.png train/b.png val/a.png")
    captions = [(7, "z"), (3, "only\n"), (7, ""), ("7", "z")]
    write(folder / "anno/captions_train.json", coco({3: "b.png", 7: "a.png"}, captions))
    write(folder / "anno/captions_val.json", coco({7: "a.png"}, [(7, "other")]))
    write(folder / "anno/captions_test.json", coco({7: "a.png"}, [(7, "absent")]))
    write(folder / "anno/instances_val.json", '{"annotations": [{"category_id": 1}]}')
    stored = take_in(folder)
    assert values_of(stored, "caption") == [["z", "", "z"], ["only\n"]]
    assert values_of(stored, "caption", "val") == [["other"]]
    assert_notes(stored, "leaves out anno/captions_test.json, anno/instances_val.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (coco({1: "a.png", 2: "b.png"}, [(1, "x")]), "no caption .* b.png"),
        (coco({1: "a.png", 2: "b.png", 3: "c.png"}, [(n, "x") for n in (1, 2, 3)]), "c.png in"),
        (coco({1: "a.png", "1": "b.png"}, [(1, "x")]), "to two images"),
        (coco({1: "a.png"}, [(2, "x")]), "the id 2, which no image has"),
        (coco({1: "a.png"}, [(1, None)]), "a caption are due"),
        (coco({1: "a.png"}, [(1, "x")])[:-2], "not valid JSON"),
    ],
)
def test_cocos_captions_are_joined_in_full_or_refused(take_in, folder, text, cause):
    plant(folder, "a.png b.png")
    write(folder / "captions_all.json", text)
    with pytest.raises(InvalidInput, match=cause):
        take_in(folder)


def test_two_columns_of_one_name_are_both_kept(take_in, folder):
    plant(folder, "a.png")
    write(folder / "a.txt", "beside")
    write(folder / "captions_all.json", coco({1: "a.png"}, [(1, "listed")]))
    stored = take_in(folder)
    assert values_of(stored, "caption") + values_of(stored, "caption_2") == ["beside", "listed"]
    assert_notes(stored, "stored as the column caption_2")


def test_coco_serves_every_caption_of_each_photograph_and_only_its_own(real_data, tmp_path):
    run_import(tmp_path, source := real_data / "coco", name="coco")
    stored = read_back(tmp_path, "coco")
    assert (stored.splits, stored.class_names) == ({"train": 13, "val": 20}, [])
    with ServiceProcess(tmp_path) as service, batchwell.Client(service.url) as client:
        for split in stored.splits:
            fields = json.loads((source / f"annotations/captions_{split}2017.json").read_text())
            expected, masks, served = {}, {}, {}
            for image in fields["images"]:
                path = source / f"{split}2017" / image["file_name"]
                with Image.open(path) as photograph:
                    pixels = PILToTensor()(photograph.convert("RGB")).numpy()
                with Image.open(source / f"masks/{split}2017/{path.stem}.png") as mask:
                    masks[pixels.tobytes()] = np.asarray(mask)
                own = {a["caption"] for a in fields["annotations"] if a["image_id"] == image["id"]}
                expected[pixels.tobytes()] = own
            columns = ["image", "segmentation"]
            items = client.dataset("coco", split=split, columns=columns, transform=PILToTensor())
            photographs = []
            for image, mask in (items[n] for n in range(len(items))):
                photographs.append(image.numpy().tobytes())
                assert np.array_equal(mask, masks[photographs[-1]])
            options = {"columns": ["caption"], "augment": True, "shuffle": True, "seed": 1}
            loader = client.loader("coco", split=split, batch_size=6, drop_last=False, **options)
            for batch in (batch for _ in range(50) for batch in loader):
                for index, caption in zip(batch.indices, batch.caption, strict=True):
                    served.setdefault(photographs[index], set()).add(caption)
            assert served == expected


# Each image is followed by its mask.
USUAL = [
    "images/b.png masks/b.png images/a.png masks/a.tif",
    "x/Images/cat/0.png x/Masks/cat/0.png x/Images/dog/0.png x/Masks/dog/0.png",
    "train/images/0.png train/masks/0.png valid/images/0.png valid/masks/0.png",
    "images/train/0.png masks/training/0.png images/val/0.png masks/validation/0.png",
    "images/train/0.png masks/0.png images/val/1.png masks/1.png",
    "train2017/0.png masks/train2017/0.png val2017/0.png masks/val2017/0.png",
    "images/training/t.png annotations/training/t.png "
    "images/validation/v.png annotations/validation/v.png",
    "JPEGImages/0.png SegmentationClass/0.png",
    "images/ab_sat.png masks/ab_mask.png images/cd_sat.png masks/cd_mask.png",
    "images/img_10.png masks/m010.png images/img_9.png masks/m009.png",
]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("files", USUAL)
def test_the_usual_folders_give_segmentation(take_in, folder, tmp_path, files, packed):
    names = plant(folder, files)
    shutil.make_archive(tmp_path / "all", "zip", folder)
    stored = take_in(tmp_path / "all.zip" if packed else folder)
    assert couples(stored, names) == in_twos(names)
    assert stored.class_names == (["cat", "dog"] if "cat" in files else [])
    assert not stored.notes


def test_a_class_may_be_called_masks(take_in, folder):
    plant(folder, "masks/0.png faces/0.png")
    assert take_in(folder, class_depth=1).class_names == ["faces", "masks"]


def test_a_split_without_masks_takes_none_of_anothers(take_in, folder):
    names = plant(folder, "images/train/0.png masks/train/0.png images/test/0.png")
    stored = take_in(folder)
    assert couples(stored, names) == in_twos(names[:2]) and stored.splits == {"train": 1, "test": 1}
    assert "segmentation" not in take_in(folder, splits=["test=images/test"]).columns


def test_pascal_voc_gives_the_images_of_its_segmentation_lists(settle, take_in, folder):
    root = folder / "VOCdevkit/VOC2012"
    stems = ["2007_01", "2007_02", "2008_03"]
    pairs = [f"{kind}/{stem}.png" for stem in stems for kind in ("JPEGImages", "SegmentationClass")]
    names = plant(root, [*pairs, "JPEGImages/2009_04.png", "SegmentationObject/2007_01.png"])
    for name, lines in {
        "Segmentation/train": stems[::2],
        "Segmentation/val": stems[1:2],
        "Segmentation/trainval": stems,
        "Main/train": ["2007_02", "2009_04"],
        "Main/cat_train": ["2007_02  1", "2009_04 -1"],
    }.items():
        write(root / f"ImageSets/{name}.txt", "\n".join(lines) + "\n")
    write(root / "Annotations/2009_04.xml", "<annotation/>")
    stored = take_in(folder)
    assert placed(stored, names) == "train: - val: - train: - - -"
    assert couples(stored, names) == in_twos(pairs)
    assert_notes(stored, "1 image(s) are in no list", "leaves out")
    (root / pairs[1]).unlink()
    assert settle(folder, "no segmentation .*2007_01", "--skip-bad").splits["train"] == 1


@pytest.mark.parametrize(
    ("files", "cause", "way_out"),
    [
        ("images/0.png gt/0.png", "kinds of file", "--column segmentation=gt:mask"),
        ("t/HR/0.png t/LR/0.png t/HR/1.png t/LR/1.png", "pairs", "--column lr=LR:image"),
        ("train/A/0.png train/B/0.png val/A/0.png val/B/0.png", "pairs", "--column b=B:image"),
        ("x/a.png x/a_mask.png", "like a mask", "--column 'segmentation=*/*_mask*:mask'"),
    ],
)
def test_a_doubt_about_partners_names_the_flag(settle, folder, files, cause, way_out):
    names = plant(folder, files)
    stored = settle(folder, f"{cause}.*{way_out.replace('*', '.')}", way_out)
    assert couples(stored, names, way_out.split()[1].strip("'").split("=")[0]) == in_twos(names)
    assert not stored.class_names


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        (
            "w/hr/0001.png w/lr/X2/0001x2.png w/hr/0002.png w/lr/X2/0002x2.png",
            "--column c=lr:image",
        ),
        ("a/0.png b/0.png", "--column c={folder}/b/:image"),
        ("a/cat/0.png b/0.png a/dog/1.png b/1.png", "--column c=b:mask"),
        ("train/a_1.png train_gt/a_1_gt.png", "--column c=train_gt:mask"),
        (
            "left8bit/train/ulm/ulm_01_19_left8bit.png fine/train/ulm/ulm_01_19_fine_ids.png "
            "left8bit/val/bonn/bonn_01_19_left8bit.png fine/val/bonn/bonn_01_19_fine_ids.png",
            "--column 'c=fine/*/*/*_ids.png:mask' --class-depth 0",
        ),
        (
            "p/0.png m/p/0.png q/0.png n/q/0.png",
            "--split train=p --split val=q --column c=m:mask --column c=n:mask",
        ),
    ],
)
def test_a_column_from_a_second_folder(folder, tmp_path, files, flags):
    names = plant(folder, files)
    run_import(tmp_path / "home", folder, flags.format(folder=folder))
    assert couples(read_back(tmp_path / "home", "mine"), names, "c") == in_twos(names)


@pytest.mark.parametrize("packed", ["", "vae-sd", "vae-sd images"])
def test_repas_latents_are_paired_by_number(take_in, folder, packed):
    names = plant(folder, [f"images/0000{n // 2}/img{n:08}.png" for n in range(3)])
    latents = np.random.default_rng(0).normal(size=(3, 8, 2, 2)).astype(np.float32)
    for n, latent in enumerate(latents):
        np.save(write(folder / f"vae-sd/0000{n // 2}/img-mean-std-{n:08}.npy", ""), latent)
    labels = [[name.removeprefix("images/"), 2 - n] for n, name in enumerate(names)]
    write(folder / "images/dataset.json", json.dumps({"labels": labels}))
    write(folder / "vae-sd/dataset.json", '{"labels": [["00000/img-mean-std-00000000.npy", 2]]}')
    for name in packed.split():
        shutil.make_archive(folder / name, "zip", folder / name)
        shutil.rmtree(folder / name)
    stored = take_in(folder, columns=["latent=vae-sd"])
    assert np.array_equal(values_of(stored, "latent"), latents)
    assert stored.train.labels.tolist() == [2, 1, 0]
    assert stored.provenance["paired"] == "latent: vae-sd by the number in the name"


@pytest.mark.parametrize(
    ("files", "flag", "cause"),
    [
        ("a/0.png b/0.png", "c", "give NAME=SUBPATH"),
        ("a/0.png b/0.png", "c=b:masks", ":image, :mask or :array"),
        ("a/0.png b/0.png", "c=z", "c=z names no image"),
        ("a/0.png b/0.png", "c=b:array", "names no .npy file"),
        ("a/0.png b/0.png", "c=b", "--column c=b:image or --column c=b:mask"),
        ("a/x.png b/y.png", "c=b:mask", "name them alike"),
        ("a/val/0.png b/train/0.png", "c=b:mask", "name them alike"),
        ("a/cow/0.png b/cat/0.png b/dog/1.png", "c=b:mask", "name them alike"),
        ("a/0.png b/0.png b/0.tif", "c=b:mask", "both b/0.png and b/0.tif"),
        ("a/cat/0.png a/dog/0.png b/0.png", "c=b:mask", "both a/cat/0.png and a/dog/0.png"),
        ("a/p1.png a/p2.png b/p1.png b/q2.png", "c=b:mask", "no c .* such as a/p2.png"),
        ("a/0.png b/0.png b/1.png", "c=b:mask", "belong to no image, such as b/1.png"),
    ],
)
def test_what_cannot_be_paired_is_refused(take_in, folder, files, flag, cause):
    plant(folder, files)
    with pytest.raises(InvalidInput, match=cause):
        take_in(folder, columns=[flag])


def test_names_and_files_say_the_kind(take_in, folder):
    plant(folder, "a/0.png b/0.png trimaps/0.png")
    write(folder / "c/0.png", encode(np.array([[[1, 2, 3]]], np.uint8)))
    stored = take_in(folder, columns=["mask=b", "images=c", "my map=trimaps"])
    kinds = {name: column.kind for name, column in stored.columns.items()}
    assert kinds.items() >= {"segmentation": "mask", "image_2": "image", "my_map": "mask"}.items()
    assert_notes(stored, "column segmentation", "column image_2", "column my_map")


@pytest.mark.slow
def test_the_workers_skip_a_whole_sample_and_are_sent_no_text(take_in, folder, monkeypatch):
    names = plant(folder, [f"{kind}/{n:02}.png" for n in range(30) for kind in ("images", "masks")])
    for n in range(30):
        write(folder / f"images/{n:02}.txt", str(n))
    write(folder / "masks/11.png", "no image")
    write(folder / "images/20.png", "no image")
    sent, submit = set(), decoding.ProcessPoolExecutor.submit

    def spy(pool, function, files, *others):
        sent.update(column for file in files for column in file.others)
        return submit(pool, function, files, *others)

    monkeypatch.setattr(decoding.ProcessPoolExecutor, "submit", spy)
    monkeypatch.setattr(decoding, "_TASK_IMAGES", 4)
    stored, left = take_in(folder, skip_bad=True, workers=2), sorted({*range(30)} - {11, 20})
    assert couples(stored, names) == {names[2 * n]: names[2 * n + 1] for n in left}
    assert values_of(stored, "caption") == list(map(str, left))
    assert sent == {"segmentation"}
    assert_notes(stored, "masks/11.png cannot be read", "images/20.png cannot be read")


def test_info_shows_names_as_text(folder, tmp_path, capsys):
    hostile = "a\x1b[2J\r\nb\x9b\u202e"
    places = Values("array", np.eye(12, 2, dtype=np.uint8), {"names": [hostile, "plain"]})
    put_columns(tmp_path, "places", {"train": captioned() | {"attributes": places}})
    plant(folder, "a/0.png b/0.png")
    run_import(tmp_path, folder, f"--column '{hostile}=b:mask'")
    for name in ("places", "mine"):
        capsys.readouterr()
        app(["info", name, "--home", str(tmp_path)], standalone_mode=False)
        shown = capsys.readouterr().out
        assert r"a\x1b[2J\r\nb\x9b\u202e" in shown and shown.replace("\n", "").isprintable()
