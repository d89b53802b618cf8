"""Small copies of datasets as people publish them, each with its right result."""

import hashlib
import json
import re
import shutil

import pytest

from batchwell import InvalidInput
from tests.support.files.layouts import write
from tests.support.importing import read_back, run_import

# For each case that is refused, the flags that its message names.
WAYS_OUT = {
    "imagenet_tars": "--unlabelled val",
    "classes_with_split_words": "--class-depth 1",
    "ffhq": "--class-depth 0",
    "sun397": "--class-depth 2",
    "oxford_flowers": "--labels {table}",
    "twelve_bits": "--bits 12",
    "tiff_stack": "--pages all",
    "png_fourteen_bits": "--bits 14",
    "tiff_infrared_band": "--drop-bands",
    "shard_mask_first": "--image-column rgb.jpg",
    "mvtec": "--exclude ground_truth",
    "heic_among_jpegs": "--exclude '*.HEIC'",
    "classes_spelled_twice": "--rename-class Cats=cat --rename-class Dogs=dog",
    "voc_class_lists": "--class-depth 0",
    "labels_joined_by_spaces": "--class-depth 0",
}
# For those whose message says to mend the table, how.
MENDS = {
    "table_cp1252": lambda data: data.decode("cp1252").encode(),
    "half_the_names_miss": lambda data: re.sub(rb"\n0(\d)", rb"\n\1", data),
}
# What the way out must give, where the case itself only says to refuse.
SETTLED = {
    "heic_among_jpegs": {"train": [0, 0, 1]},
    "classes_spelled_twice": {"train": [0, 0, 1, 1], "test": [0, 0, 1, 1]},
    "tiff_infrared_band": {"train": [-1]},
    "numbered_classes": {"train": list(range(12))},
    "half_the_names_miss": {"train": [0, 1, 0, 1, 0, 1]},
    "twelve_bits": {"train": [-1, -1]},
    "medmnist_chest": {"train": [-1] * 2},
}
FLOWERS = "image_00001,0,train\nimage_00002,1,train\nimage_00003,0,val\nimage_00004,1,test\n"


@pytest.mark.parametrize("kind", ["imports", "doubts"])
def test_each_case_is_read_or_refused_and_then_read(settle, real_data, tmp_path, kind, subtests):
    cases = json.loads((real_data / kind / "expected.json").read_text())
    assert len(cases) >= 20
    table = write(tmp_path / "flowers.csv", f"file,label,split\n{FLOWERS}")
    for name, case in cases.items():
        with subtests.test(name):
            source = real_data / kind / name
            if way_out := WAYS_OUT.get(name):
                assert case["must"] != "read" or name == "imagenet_tars"
                cause = re.compile(case.get("cause", "--"), re.IGNORECASE)
                stored = settle(source, cause, way_out.format(table=table))
            else:
                if name in MENDS:
                    with pytest.raises(InvalidInput, match=case["cause"]):
                        run_import(tmp_path / "home", source)
                    source = shutil.copytree(source, tmp_path / name, copy_function=shutil.copyfile)
                    mended = source / "labels.csv"
                    mended.write_bytes(MENDS[name](mended.read_bytes()))
                assert case["must"] != ("read" if name in MENDS else "refuse")
                run_import(tmp_path / "home", source)
                stored = read_back(tmp_path / "home", "mine")
            labels = {split: getattr(stored, split).labels.tolist() for split in stored.splits}
            assert labels == (case.get("splits") or SETTLED[name])
            assert stored.class_names == case.get("classes", stored.class_names)
            for split, digest in case.get("pixels", {}).items():
                assert hashlib.sha256(getattr(stored, split).images.tobytes()).hexdigest() == digest
