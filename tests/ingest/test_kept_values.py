"""What import keeps of tables, parquet, Arrow, shards and lists of attributes."""

import csv
import datetime
import decimal
import json
import os
import subprocess

import datasets
import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from webdataset import ShardWriter

from batchwell import InvalidInput
from batchwell.errors import TooLarge
from batchwell_service.ingest.reading import read_source
from batchwell_service.ingest.source.contents import Partner
from batchwell_service.store.store import Store
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.files.trees import assert_notes, plant

FILES = [f"{number}.png" for number in range(6)]
PNGS = [encode(np.array([[number, 0, 255]], np.uint8)) for number in range(6)]
TEXTS = [
    'a "b"; c, d',
    "two\r\nlines\n\nand\u2028more",
    "  spaces ",
    "",
    "猫 🐈 قطة e\u0301",
    "007",
]
VALUES = {
    "text": TEXTS,
    "date": ["2024-01-02"] * 6,
    "count": [0, -1, 2**62 + 1, 3, 3, 5],
    "score": [0.1, -2.0, 1e-300, 1 / 3, 7.0, 1e300],
    "safe": [True, False] * 3,
    "box": [[n, 1, 2, 3] for n in range(6)],
    "points": [[[n, 0.5], [0.25, 2]] for n in range(6)],
    "sentences": [["one", f"two {n}", ""][: n % 3 + 1] for n in range(6)],
}
# A sample with one variant is a plain string.
STORED = VALUES | {"sentences": [v if v[1:] else v[0] for v in VALUES["sentences"]]}
DTYPES = {"count": "int64", "score": "float64", "safe": "bool", "box": "int64", "points": "float64"}


def values_of(split, name):
    if not hasattr(column := split.column(name), "strings"):
        return column.values.tolist()
    rows = [
        [column.joined(np.array([n])).decode() for n in range(first, first + count)]
        for first, count in zip(*column.strings(np.arange(len(split.labels))), strict=True)
    ]
    return [row if row[1:] else row[0] for row in rows]


def kept(stored, split="train"):
    """Return a split's values in all columns but `image`, `label` and `path`."""
    names = [name for name, column in stored.columns.items() if split in column.splits]
    return {
        name: values_of(getattr(stored, split), name)
        for name in names
        if name not in ("image", "label", "path")
    }


def paths(stored, split="train"):
    return values_of(getattr(stored, split), "path")


def assert_to_the_letter(stored, **more):
    assert kept(stored) == STORED | more
    assert {name: stored.columns[name].dtype for name in DTYPES} == DTYPES
    assert stored.train.images[:, 0, 0, 0].tolist() == list(range(6))
    assert stored.train.labels.tolist() == [-1] * 6


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_jsonl(path, /, **columns):
    rows = records({"file_name": FILES[: len(next(iter(columns.values())))], **columns})
    write(path, "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows[::-1]).encode())


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_parquet(path, **columns):
    count = len(next(iter(columns.values())))
    pyarrow.parquet.write_table(pyarrow.table({"image": PNGS[:count], **columns}), path)


def write_shards(folder, **members):
    with ShardWriter(str(folder / "train-%06d.tar"), maxcount=4, verbose=0) as writer:
        for n, row in enumerate(records(members)):
            given = {kind: value for kind, value in row.items() if value is not None}
            writer.write({"__key__": f"{n}", "png": PNGS[n], **given})


def as_jsonl(folder, **columns):
    plant(folder, FILES[: len(next(iter(columns.values())))])
    write_jsonl(folder / "metadata.jsonl", **columns)


def as_parquet(folder, **columns):
    write_parquet(folder / "train.parquet", **columns)


def as_shards(folder, **columns):
    write_shards(folder, json=records(columns))


def as_table_of_parquet(folder, **columns):
    files = plant(folder, FILES[: len(next(iter(columns.values())))])
    table = pyarrow.table({"file_name": files, **columns})
    table = table.take(list(range(len(files)))[::-1])
    pyarrow.parquet.write_table(table, folder / "metadata.parquet", row_group_size=4)


OF_JSON = [as_jsonl, as_shards]
EVERY_WAY = [*OF_JSON, as_parquet, as_table_of_parquet]


def rows_in(folder, tmp_path, **flags):
    """Return the rows as the layout hands them over."""
    reading = read_source(Store(tmp_path / "unused"), "mine", folder, tmp_path, **flags)
    return [image.others for image in reading.contents.images()]


@pytest.mark.parametrize("save", EVERY_WAY)
def test_values_come_back_to_the_letter(take_in, folder, save):
    save(folder, **VALUES)
    assert_to_the_letter(stored := take_in(folder))
    assert_notes(stored)
    if save is not as_parquet:
        assert paths(stored) == FILES


@pytest.mark.parametrize("saved", ["to_parquet", "save_to_disk"])
def test_hugging_faces_files(take_in, folder, saved):
    images = [{"bytes": png, "path": name} for png, name in zip(PNGS, FILES, strict=True)]
    grid = np.arange(24, dtype="f4").reshape(6, 2, 2) / 7
    rows = datasets.Dataset.from_dict({"image": images, **VALUES, "grid": grid})
    rows = rows.cast_column("image", datasets.Image())
    rows = rows.cast_column("grid", datasets.Array2D((2, 2), "float32"))
    getattr(rows, saved)(folder / "train.parquet" if saved == "to_parquet" else folder)
    assert_to_the_letter(stored := take_in(folder), grid=grid.tolist())
    assert (paths(stored), stored.columns["grid"].dtype) == (FILES, "float32")


def test_parquets_own_types(take_in, folder):
    as_parquet(
        folder,
        text=pyarrow.array(["a", "b"]).dictionary_encode(),
        small=np.array([-3, 4], "i1"),
        huge=np.array([2**64 - 1, 0], "u8"),
        single=pyarrow.array([[0.5, 1.5], None], pyarrow.list_(pyarrow.float32())),
        day=[datetime.date(2024, 1, 2)] * 2,
        price=[decimal.Decimal("1.10"), decimal.Decimal("20.00")],
        digest=[b"\xff", b"\0"],
    )
    values = kept(stored := take_in(folder))
    assert np.array_equal(values.pop("single"), [[0.5, 1.5], [np.nan] * 2], equal_nan=True)
    assert values == {
        "text": ["a", "b"],
        "small": [-3, 4],
        "huge": [2**64 - 1, 0],
        "day": ["2024-01-02"] * 2,
        "price": ["1.10", "20.00"],
    }
    dtypes = [stored.columns[name].dtype for name in ("small", "huge", "single")]
    assert dtypes == ["int8", "uint64", "float32"]
    assert_notes(stored, "digest are left out", "single have NaN for a null")


def test_ids_that_files_name_differently_are_kept_as_names(take_in, folder):
    for split, names in (("train", ["x", "y"]), ("test", ["y", "x"])):
        rows = datasets.Dataset.from_dict({"image": PNGS[:2], "label": [0, 1], "group": [0, 1]})
        rows = rows.cast_column("group", datasets.ClassLabel(names=names))
        rows.to_parquet(folder / f"{split}.parquet")
    stored = take_in(folder)
    assert (kept(stored), kept(stored, "test")) == ({"group": ["x", "y"]}, {"group": ["y", "x"]})


WITHOUT_A_KIND = {
    "ragged": [[1, 2], [3], []],
    "ints_and_null": [1, None, 3],
    "null_in_list": [[1, None], [2, 3], [4, 5]],
    "empty_and_null": ["", None, "null"],
    "no_variant": [["a"], [], ["b", "c"]],
    "record": [{"a": 1, "b": "é"}, {"a": 2, "b": None}, None],
}
ONLY_IN_JSON = {
    "would_round": [2**53 + 1, 0.5, 1],
    "list_would_round": [[2**53 + 1, 0.5]] * 3,
    "other_keys": [{"a": 1}, {"b": 2.5}, {"b": 1}],
}


@pytest.mark.parametrize("save", EVERY_WAY)
def test_what_has_no_kind_is_json_text(take_in, folder, save):
    columns = WITHOUT_A_KIND | (ONLY_IN_JSON if save in OF_JSON else {})
    save(folder, caption=["a", None, "b"], nothing=[None] * 3, **columns)
    values = kept(stored := take_in(folder))
    assert values.pop("caption") == ["a", "", "b"]
    assert {name: list(map(json.loads, texts)) for name, texts in values.items()} == columns
    assert_notes(stored, "JSON text", "caption have empty text", "nothing are left out")


@pytest.mark.parametrize("save", OF_JSON)
def test_values_of_several_types(take_in, folder, save):
    save(
        folder,
        caption=["a", ["b", "c"]],
        one=[True, 2],
        many=[[True, 2], [1, 2]],
        id=[10**30 + 1, 2],
    )
    assert kept(take_in(folder)) == {
        "caption": ["a", ["b", "c"]],
        "one": ["true", "2"],
        "id": [str(10**30 + 1), "2"],
        "many": ["[true, 2]", "[1, 2]"],
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 -20 0", [1, -20, 0]),
        ("9223372036854775807 1 2", [2**63 - 1, 1, 2]),
        ("1.50 2 -1e-3", [1.5, 2.0, -0.001]),
        ("0.30000000000000004 1.000000000000000056e-01 inf", [0.1 + 0.2, 0.1, np.inf]),
        ("True false FALSE", [True, False, False]),
        *(
            (cells, None)
            for cells in (
                "007 1 2",
                "00.5 1.5 2",
                f"{10**29 + 1} 1 2",
                "9223372036854775808 1 2",
                "9007199254740993 0.5 1",
                "0.12345678901234567890123 1 2",
                "1e999 1 2",
                "1e-999 1 2",
                "1.1 1.10 1.2",
                "1,5 2 3",
                "+49 1 2",
                "0x1f 1 2",
                "1  2",
                "1 NA 2",
                "\u0661 \u0662 \u0663",
            )
        ),
    ],
)
def test_a_csvs_cells_are_numbers_only_if_nothing_is_lost(take_in, folder, cells, expected):
    files, cells = plant(folder, FILES[:3]), cells.split(" ")
    rows = zip(files, TEXTS[:3], cells, strict=True)
    write_csv(folder / "metadata.csv", [("file_name", "text", "value"), *rows])
    values = kept(take_in(folder))
    assert repr(values) == repr({"text": TEXTS[:3], "value": expected or cells})


@pytest.mark.parametrize("cells", [["1.200", "35"], ["0,5", "2,25"]])
def test_numbers_as_a_german_spreadsheet_writes_them_stay_text(take_in, folder, cells):
    plant(folder, "a.png b.png")
    write(folder / "metadata.csv", "file;text;size\na.png;p;{}\nb.png;q;{}\n".format(*cells))
    stored = take_in(folder)
    assert kept(stored)["size"] == cells
    assert_notes(stored, "'size' of metadata.csv is kept as text")


def test_a_column_has_one_type_in_all_tables_and_a_split_may_lack_it(take_in, folder):
    plant(folder, "train/a.png train/b.png test/c.png")
    write(folder / "train.csv", "file,code,target,label\nb.png,2,0.5,p\na.png,1,1.5,q\n")
    write(folder / "test.csv", "file,code,target\nc.png,007,\n")
    stored = take_in(folder)
    assert kept(stored) == {"code": ["1", "2"], "target": [1.5, 0.5]}
    assert (kept(stored, "test"), paths(stored, "test")) == ({"code": ["007"]}, ["test/c.png"])


def test_many_rows_in_any_order_stay_with_their_images(take_in, folder):
    files = [f"{'ab'[n % 2]}/{n:03}.png" for n in range(600)]
    for file in files:
        write(folder / file, PNGS[0])
    frame = pandas.DataFrame({"file": files, "text": [f"of {file}" for file in files]})
    frame = frame.sample(frac=1, random_state=0)
    frame[:250].to_csv(folder / "one.csv")
    frame[250:].to_json(folder / "two.jsonl", orient="records", lines=True)
    stored = take_in(folder)
    assert paths(stored) == sorted(files)
    assert kept(stored) == {"text": [f"of {file}" for file in sorted(files)]}


@pytest.mark.parametrize("header", [[("image", "caption")], []])
def test_several_rows_for_an_image_are_variants(take_in, folder, header):
    plant(folder, "Images/a.png Images/b.png")
    rows = [("b.png", "Z, last"), ("a.png", "A dog ."), ("b.png", "Z, last"), ("b.png", 'a "cat"')]
    write_csv(folder / "captions.txt", header + rows)
    assert kept(take_in(folder)) == {"caption": ["A dog .", ["Z, last", "Z, last", 'a "cat"']]}


def test_what_the_rows_of_an_image_share_is_one_value(take_in, folder):
    plant(folder, "a.png b.png")
    rows = "a.png| 0| p q| 8\nb.png| 0| r| 9\na.png| 1| s| 8\nb.png| 1| t| 9\n"
    write(folder / "results.csv", f"image_name| number| caption| width\n{rows}")
    expected = {"number": [[0, 1]] * 2, "caption": [["p q", "s"], ["r", "t"]], "width": [8, 9]}
    assert kept(take_in(folder)) == expected


def test_two_tables_do_not_mix_their_captions(take_in, folder):
    plant(folder, "a.png")
    write(folder / "de.csv", "file,caption\na.png,Hund\n")
    write(folder / "en.csv", "file,caption\na.png,dog\n")
    stored = take_in(folder)
    assert kept(stored) == {"caption": ["Hund"], "caption_2": ["dog"]}
    assert_notes(stored, "'caption' of en.csv is stored as caption_2")


@pytest.mark.parametrize("save", OF_JSON)
def test_names_that_are_taken(take_in, folder, save):
    names = ["text", "image", "path", "label", "a b", "a_b", "indices"]
    save(folder, **{name: [n + 0.5, n + 0.25] for n, name in enumerate(names)})
    stored = take_in(folder)
    firsts = {name: int(values[0]) for name, values in kept(stored).items()}
    stored_as = ["text", "image_2", "path_2", "label_2", "a_b_2", "a_b", "indices_2"]
    assert firsts == {name: number for number, name in enumerate(stored_as)}
    assert (paths(stored), stored.train.labels.tolist()) == (FILES[:2], [-1, -1])
    assert_notes(stored, "is stored as label_2")


@pytest.mark.parametrize("save", EVERY_WAY)
@pytest.mark.parametrize("name", ["target", "steering"])
def test_regression_targets_need_no_flag(take_in, folder, save, name):
    save(folder, **{name: [0.25, 1.0, -3.5]})
    stored = take_in(folder)
    assert (kept(stored), stored.class_names) == ({name: [0.25, 1.0, -3.5]}, [])


@pytest.mark.parametrize("save", EVERY_WAY)
def test_a_column_that_may_be_labels_stays_in_doubt(settle, folder, save):
    save(folder, text=["a b", "c d"], species_id=[1, 0], age=[30, 40])
    assert kept(settle(folder, "species_id", "--class-depth 0"))["species_id"] == [1, 0]
    stored = settle(folder, "species_id", "--label-column species_id")
    assert kept(stored) == {"text": ["a b", "c d"], "age": [30, 40]}


def test_an_image_without_its_row(settle, folder):
    plant(folder, "cat/0.png cat/1.png dog/2.png")
    write(folder / "captions.csv", "file,caption\n2.png,two\n0.png,zero\n")
    cause = "1 image.* no row in captions.csv, such as cat/1.png"
    stored = settle(folder, cause, "--skip-bad")
    assert (kept(stored), stored.train.labels.tolist()) == ({"caption": ["zero", "two"]}, [0, 1])
    assert len(paths(settle(folder, cause, "--exclude captions.csv"))) == 3


def test_a_bad_image_takes_its_row_with_it(take_in, folder):
    as_jsonl(folder, text=TEXTS)
    write(folder / "1.png", b"no image")
    assert kept(take_in(folder, skip_bad=True)) == {"text": TEXTS[:1] + TEXTS[2:]}


@pytest.mark.parametrize("save", EVERY_WAY)
@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"text": ["a", "é" * (2**19 + 1)]}, "1 MiB"),
        ({f"c{n}": [0.5, 1.5] for n in range(255)}, "limit of 256"),
    ],
    ids=["text", "columns"],
)
def test_limits_come_before_any_decoding(take_in, folder, monkeypatch, save, columns, cause):
    save(folder, **columns)
    monkeypatch.setattr("PIL.Image.open", None)
    with pytest.raises(TooLarge, match=cause):
        take_in(folder)


def test_an_array_past_its_limit(take_in, folder, monkeypatch):
    write_shards(folder, npy=[np.zeros(2**26 + 1, "u1")])
    monkeypatch.setattr("PIL.Image.open", None)
    with pytest.raises(TooLarge, match=r"0\.npy.*64 MiB"):
        take_in(folder)


def test_a_table_names_other_images(folder, tmp_path):
    plant(folder, [f"{side}/{n}.png" for side in ("photo", "edge") for n in range(3)])
    columns = {"file_name": [f"photo/{n}.png" for n in range(3)]}
    columns["edges_file_name"] = [f"edge/{n}.png" for n in (2, 0, 1)]
    columns["original_file_name"] = FILES[:3]
    pandas.DataFrame(columns).to_csv(folder / "metadata.csv", index=False)
    assert rows_in(folder, tmp_path) == [
        {
            "path": f"photo/{n}.png",
            "edges": Partner("image", edge, str(folder / edge)),
            "original_file_name": FILES[n],
        }
        for n, edge in enumerate(columns["edges_file_name"])
    ]
    (folder / "edge/0.png").unlink()
    with pytest.raises(InvalidInput, match=r"'edges'.*photo/1\.png"):
        rows_in(folder, tmp_path)
    assert len(rows_in(folder, tmp_path, skip_bad=True)) == 2


def test_a_table_names_the_mask_beside_an_image(folder, tmp_path):
    plant(folder, "a.png a_mask.png")
    write(folder / "metadata.csv", "file_name,mask_file_name\na.png,a_mask.png\n")
    mask = Partner("mask", "a_mask.png", str(folder / "a_mask.png"))
    assert rows_in(folder, tmp_path) == [{"path": "a.png", "segmentation": mask}]


def test_parquets_other_images(folder, tmp_path):
    as_parquet(folder, mask=[{"bytes": png} for png in PNGS[::-1]], edges=PNGS[1:] + PNGS[:1])
    first = rows_in(folder, tmp_path)[0]
    assert {name: (each.kind, each.data) for name, each in first.items()} == {
        "segmentation": ("mask", PNGS[5]),
        "edges": ("image", PNGS[1]),
    }


def test_a_shards_members(take_in, folder):
    latents = np.random.default_rng(0).normal(size=(6, 2, 3)).astype("f2")
    members = {"latent.npy": latents, "npy": np.arange(12, dtype=">i2").reshape(6, 2)}
    members |= {"txt": TEXTS, "de.txt": TEXTS[::-1], "index": range(6), "mp3": [b"\xff"] * 6}
    write_shards(folder, cls=[1, 0] * 3, json=[{"caption": "c"}] * 6, **members)
    stored = take_in(folder)
    assert kept(stored) == {
        "latent": latents.tolist(),
        "npy": members["npy"].tolist(),
        "caption": TEXTS,
        "de": TEXTS[::-1],
        "index": list(range(6)),
        "caption_2": ["c"] * 6,
    }
    assert (stored.columns["latent"].dtype, stored.train.labels.tolist()) == ("float16", [1, 0] * 3)
    assert_notes(stored, "6 .mp3", "of the .json is stored as caption_2")


def test_a_shard_whose_captions_follow_its_images(take_in, folder, tmp_path):
    files = plant(tmp_path / "loose", FILES[:])
    files += [write(tmp_path / f"loose/{n}.txt", f"of {n}").name for n in (3, 5, 0, 1, 4, 2)]
    subprocess.run(["tar", "-cf", folder / "0000.tar", *files], cwd=tmp_path / "loose", check=True)
    stored = take_in(folder)
    assert (kept(stored), paths(stored)) == ({"caption": [f"of {n}" for n in range(6)]}, FILES)


@pytest.mark.parametrize("odd", [None, b"caf\xe9"])
def test_a_sample_without_its_caption(settle, folder, odd):
    write_shards(folder, txt=["a cat", odd, "a dog"])
    stored = settle(folder, "1 in train-000000.tar, which has no .txt", "--skip-bad")
    assert (kept(stored), paths(stored)) == ({"caption": ["a cat", "a dog"]}, ["0.png", "2.png"])


def test_paths_of_edms_archive_and_of_a_name_that_is_not_utf8(take_in, folder, tmp_path):
    layouts.edm(folder, {"train": (np.zeros((2, 3, 4, 4), "u1"), np.array([0, 1]))})
    assert paths(take_in(folder)) == [
        str(p.relative_to(folder)) for p in sorted(folder.rglob("*.png"))
    ]
    plant(tmp_path / "odd", [os.fsdecode(b"caf\xe9.png"), "é.png"])
    assert paths(take_in(tmp_path / "odd")) == ["caf\\xe9.png", "é.png"]


NAMES, BITS = ["5_o_Clock_Shadow", "Bald", "Young"], [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def attributes(stored, split="train"):
    assert stored.columns["attributes"].dtype == "uint8"
    return list(stored.columns["attributes"].names), kept(stored, split)["attributes"]


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celebas_attributes(take_in, settle, folder, suffix):
    files = plant(folder / "img_align_celeba", [f"00000{n}.png" for n in (1, 2, 3)])
    names = [file.replace("png", "jpg") for file in files]
    signs = [[2 * bit - 1 for bit in row] for row in BITS]
    if suffix == "txt":
        lines = [
            f"{n} {' '.join(f'{s:2}' for s in row)}" for n, row in zip(names, signs, strict=True)
        ]
        lines = ["3", " ".join(NAMES) + " ", *lines[::-1]]
    else:
        lines = pandas.DataFrame(signs, names, NAMES).to_csv(index_label="image_id").split()
    table = write(folder / f"list_attr_celeba.{suffix}", "\r\n".join(lines))
    assert attributes(take_in(folder)) == (NAMES, BITS)
    write(folder / "list_eval_partition.txt", f"{names[0]} 0\n{names[1]} 2\n{names[2]} 0\n")
    stored = take_in(folder)
    assert (attributes(stored), attributes(stored, "test")) == (
        (NAMES, BITS[::2]),
        (NAMES, BITS[1:2]),
    )
    assert paths(stored, "test") == ["img_align_celeba/000002.png"]
    write(table, "\n".join(line for line in lines if names[0] not in line))
    assert attributes(settle(folder, "omits 1 image.*000001.png", "--skip-bad"))[1] == BITS[2:]
    write(table, "\n".join(lines).replace("-1", "2", 1))
    with pytest.raises(InvalidInput, match="a 1 or a -1"):
        take_in(folder)


def test_a_multi_hot_table_beside_one_that_happens_to_be_one_hot(take_in, folder):
    plant(folder, "train/a.png train/b.png valid/c.png")
    write(folder / "train/_classes.csv", "filename, ripe, big\nb.png, 0, 0\na.png, 1, 1\n")
    write(folder / "valid/_classes.csv", "filename, big, ripe\nc.png, 0, 1\n")
    stored = take_in(folder)
    assert attributes(stored) == (["ripe", "big"], [[1, 1], [0, 0]])
    assert (kept(stored, "val"), stored.class_names) == ({"attributes": [[1, 0]]}, [])
    stored = take_in(folder, label_column="big")
    assert (kept(stored), stored.train.labels.tolist()) == ({"ripe": [1, 0]}, [1, 0])


def test_a_blank_beside_zeros_is_not_taken_for_one(settle, folder):
    plant(folder, "a.png b.png")
    write(folder / "findings.csv", "file,edema,mass\na.png,1,1\nb.png,,0\n")
    stored = settle(folder, "multi-label", "--class-depth 0")
    assert kept(stored) == {"edema": ["1", ""], "mass": [1, 0]}


@pytest.mark.parametrize("save", EVERY_WAY)
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([["b c", "a"], [], ["b"]], ["a", "b", "b c"]),
        ([[2, 0], [], [1]], ["0", "1", "2"]),
        (BITS, ["0", "1", "2"]),
    ],
)
def test_lists_of_labels(take_in, folder, save, labels, names):
    save(folder, labels=labels)
    stored = take_in(folder)
    assert (attributes(stored), list(kept(stored))) == ((names, BITS), ["attributes"])
    assert stored.train.labels.tolist() == [-1] * 3
    assert_notes(stored, "multi-label")


def test_hugging_faces_list_of_classes(take_in, folder):
    rows = datasets.Dataset.from_dict({"image": PNGS[:3], "findings": [[0, 2], [], [1]]})
    feature = datasets.Sequence(datasets.ClassLabel(names=["z", "y", "x", "w"]))
    rows.cast_column("findings", feature).to_parquet(folder / "train.parquet")
    assert attributes(take_in(folder)) == (["z", "y", "x", "w"], [[*row, 0] for row in BITS])


@pytest.mark.parametrize("save", EVERY_WAY)
def test_labels_joined_in_a_cell(take_in, settle, folder, save):
    bits = (["rust", "scab"], [[0, 1], [1, 0], [1, 1]])
    save(folder, labels=["scab", "rust", "scab|rust"])
    assert attributes(take_in(folder)) == bits
    save(folder, labels=["scab", "rust", "scab rust"])
    stored = settle(folder, "several labels.*attributes", "--class-depth 0")
    assert (attributes(stored), kept(stored)["label_2"]) == (bits, ["scab", "rust", "scab rust"])


@pytest.mark.parametrize("save", EVERY_WAY)
@pytest.mark.parametrize("labels", [[[3, 3], [1]], [[4, 9], [2, 7]]], ids=["objects", "points"])
def test_lists_that_need_not_be_sets_of_labels(settle, folder, save, labels):
    save(folder, labels=labels)
    values = kept(settle(folder, "multi-label", "--class-depth 0"))["label_2"]
    assert [json.loads(str(each)) for each in values] == labels


def test_a_row_for_each_label_and_a_split_without_any(settle, folder):
    plant(folder, "a.png b.png c.png")
    rows = "a.png,p,train\nb.png,q,train\na.png,q,train\nc.png,,test\n"
    write(folder / "labels.csv", f"file,label,split\n{rows}")
    stored = settle(folder, "already has p.*attributes", "--class-depth 0")
    assert attributes(stored) == (["p", "q"], [[1, 1], [0, 1]])
    assert "attributes" not in kept(stored, "test")


def test_medmnists_several_findings(take_in, folder, monkeypatch):
    images, bits = np.arange(3 * 64, dtype="u1").reshape(3, 8, 8), np.array(BITS)
    monkeypatch.setattr("batchwell_service.ingest.arrays.named.CHUNK_BYTES", 128)
    arrays = {"train_images": images, "train_labels": bits}
    np.savez(folder / "chest", **arrays, val_images=images[2:], val_labels=bits[2:])
    stored = take_in(folder)
    assert (attributes(stored)[1], attributes(stored, "val")[1]) == (BITS, BITS[2:])
    assert (stored.val.labels.tolist(), stored.class_names) == ([-1], [])
