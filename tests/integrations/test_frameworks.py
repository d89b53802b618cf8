"""Real torchrun, Lightning and Accelerate, and the examples."""

import itertools
import json
import os
import re
import runpy
import signal
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import distributed

from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.files.photographs import write_kinds
from tests.support.processes import ROOT, ServiceProcess, run_warm, torchrun
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.slow

TRAINERS = ROOT / "tests/integrations/trainers"


def test_two_ranks_checkpoint_and_three_resume(service, tmp_path):
    # 23 samples: two ranks take 4, and three then take 6, 6, 6 and 1, which leaves two empty.
    two, three = (
        json.loads(
            run_warm(TRAINERS / "ranks.py", tmp_path / "state", steps, url=service.url, ranks=ranks)
        )
        for ranks, steps in ((2, 1), (3, 99))
    )
    assert (len(two["train"]), sorted(two["train"] + three["train"])) == (4, list(range(23)))
    assert (two["lengths"], three["lengths"]) == ([6, 1], [4, 1])
    for ranks, report in ((2, two), (3, three)):
        assert report["states"] == report["states"][:1] * ranks
        assert sorted(report["shared"]) == list(range(11))
        assert sorted(report["whole"]) == sorted(list(range(11)) * ranks)


def test_lightning_resumes_from_every_step_and_every_epochs_end(service, tmp_path):
    run_warm(TRAINERS / "with_lightning.py", url=service.url, cwd=tmp_path)
    runs = json.loads((tmp_path / "runs.json").read_text())
    whole = runs["whole=0"]
    assert (len(runs), len({str(batch[1:]) for batch in whole["seen"]})) == (1 + 15 + 3, 15)
    for name, run in runs.items():
        assert run == {**whole, "seen": whole["seen"][int(name.split("=")[1]) :]}, name


def test_lightning_validates_tests_and_predicts_as_with_a_dataloader(service, tmp_path):
    printed = run_warm(TRAINERS / "with_lightning_evaluation.py", url=service.url, cwd=tmp_path)
    ours, stock = json.loads(printed.splitlines()[-1])
    assert ours == stock
    assert (len(ours["validated"]), len(ours["predicted"])) == (2 + 2 * 3, 11)


def test_accelerate_checkpoints_a_sharded_loader(service, tmp_path):
    assert run_warm(
        TRAINERS / "with_accelerate.py", tmp_path, url=service.url, ranks=2
    ).split() == ["3"]


def test_the_flow_learns_resumes_and_draws(service, tmp_path):
    def train(out, epochs):
        flags = ["--size=8", "--limit=1000", f"--out={tmp_path / out}", f"--epochs={epochs}"]
        printed = run_warm(ROOT / "examples/flow.py", *flags, "--device=cpu", url=service.url)
        return printed, torch.load(tmp_path / out / "checkpoint.pt")["flow"]

    printed, weights = train("whole", 2)
    first, second = map(float, re.findall(r"([\d.]+) bits/dim on test", printed))
    assert second < first < 8
    train("parts", 1)
    printed, resumed = train("parts", 2)
    assert "resumed at epoch 0, sample 1000" in printed
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)
    with Image.open(tmp_path / "parts/samples.png") as grid:
        assert grid.size == (164, 164)


def test_the_classifier_learns_under_torchrun(service):
    printed = torchrun(2, ROOT / "examples/classifier.py", "--epochs=2", url=service.url)
    assert float(re.findall(r"([\d.]+)% right of 2000", printed)[-1]) > 50


def classify(rank, folder, killed_in_step):
    """Run the example, and note each step's samples."""
    backward, steps = torch.Tensor.backward, itertools.count(1)

    def noted(loss):
        batch = sys._getframe(1).f_locals["batch"]
        if next(steps) == killed_in_step:
            distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        with (folder / f"seen-{rank}").open("a") as seen:
            print(*batch.indices[batch.mask].tolist(), file=seen)
        backward(loss)

    torch.Tensor.backward = noted
    flags = ["--limit=641", "--epochs=2", "--save-every=2", f"--checkpoint={folder / 'saved.pt'}"]
    sys.argv = ["classifier.py", *flags]
    runpy.run_path(str(ROOT / "examples/classifier.py"), run_name="__main__")


def test_the_classifier_is_killed_resumes_and_sees_each_sample_once(service, tmp_path):
    for folder in (whole := tmp_path / "whole", parts := tmp_path / "parts"):
        folder.mkdir()
    with pytest.raises(EOFError):
        on_ranks(2, classify, parts, 5, url=service.url, group=False)
    assert torch.load(parts / "saved.pt")["loader"]["offset"] == 4 * 128
    for folder in (whole, parts):
        assert on_ranks(2, classify, folder, None, url=service.url, group=False) == [None, None]
    steps = [each.read_text().splitlines() for each in parts.glob("seen-*")]
    for epoch in (slice(0, 6), slice(6, None)):
        seen = " ".join(steps[0][epoch] + steps[1][epoch]).split()
        assert sorted(map(int, seen)) == list(range(641))
    weights = (torch.load(folder / "saved.pt")["model"] for folder in (whole, parts))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


class PoolingVae(torch.nn.AvgPool2d):
    """Has as much of diffusers' AutoencoderKL as the example uses."""

    config = SimpleNamespace(scaling_factor=0.5, latent_channels=3, block_out_channels=[1, 1])

    def encode(self, images):
        return SimpleNamespace(latent_dist=SimpleNamespace(mean=self(images)))

    def decode(self, latents):
        return SimpleNamespace(sample=latents)


def train_on_captions(rank, folder, killed_in_step):
    backward, steps = torch.Tensor.backward, itertools.count(1)

    def or_die(loss):
        if next(steps) == killed_in_step:
            distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        backward(loss)

    torch.Tensor.backward = or_die
    made = SimpleNamespace(from_pretrained=lambda name: PoolingVae(2))
    sys.modules["diffusers"] = SimpleNamespace(AutoencoderKL=made)
    os.chdir(folder)
    sys.argv = ["", "coco", "--shrink=32", "--steps=9", "--save-every=2", "--batch-size=3"]
    runpy.run_path(str(ROOT / "examples/text_to_image.py"), run_name="__main__")


def test_text_to_image_is_killed_and_resumes_to_the_same_weights(real_data, tmp_path):
    import_dataset(Store(tmp_path / "home"), "coco", real_data / "coco")
    for folder in (whole := tmp_path / "whole", parts := tmp_path / "parts"):
        folder.mkdir()
    with ServiceProcess(tmp_path / "home") as service:
        train = partial(on_ranks, 2, train_on_captions, url=service.url, group=False)
        with pytest.raises(EOFError):
            train(parts, 6)
        assert torch.load(parts / "text_to_image.pt")["step"] == 4
        assert train(whole, None) == train(parts, None) == [None, None]
    weights = (torch.load(folder / "text_to_image.pt")["model"] for folder in (whole, parts))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (parts / "text_to_image.png").exists()


def test_the_resnet_trains_on_photographs_and_resumes_under_torchrun(tmp_path):
    import_dataset(Store(tmp_path / "home"), "imagenet", write_kinds(tmp_path / "photos"))
    flags = ["--model=resnet18", "--batch-size=2", "--val-split=holdout", "--holdout=3"]
    with ServiceProcess(tmp_path / "home") as service:
        for epoch in range(2):
            more = [f"--epochs={epoch + 1}", f"--checkpoint={tmp_path / 'saved.pt'}"]
            printed = run_warm(
                ROOT / "examples/imagenet.py", *flags, *more, url=service.url, ranks=2
            )
            assert re.findall(r"epoch (\d): .* right of (\d+)", printed) == [(str(epoch), "3")]
            assert torch.load(tmp_path / "saved.pt")["loader"]["epoch"] == epoch


def test_the_segmenter_learns_and_draws_its_predictions(folder, tmp_path):
    for number in range(12):
        ids = (
            np.random.default_rng(number)
            .integers(0, 3, (3, 4), np.uint8)
            .repeat(12, 0)
            .repeat(12, 1)
        )
        for kind, pixels in ("images", 255 * np.eye(3, dtype=np.uint8)[ids]), ("masks", ids):
            (folder / kind).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{kind}/{number}.png")
    flags = "--size=24", "--steps=200", "--batch-size=8", "--device=cpu"
    script = ROOT / "examples/segmentation.py"
    printed = run_warm(script, folder, *flags, cwd=tmp_path, BATCHWELL_HOME=str(tmp_path / "home"))
    before, after = map(float, re.findall(r"mean IoU .*: (.*)", printed))
    assert before < 0.1 < 0.7 < after
    with Image.open(tmp_path / "predictions.png") as picture:
        assert picture.size == (4 * 26 + 2, 2 * 26 + 2)


def test_padded_batches_gather_over_three_ranks_and_count_each_sample_once(service):
    seen = json.loads(run_warm(TRAINERS / "gathers_padded.py", url=service.url, ranks=3))
    assert sorted(seen) == list(range(101))


def test_a_short_loader_that_lightning_cycles_is_refused_unless_it_is_endless(service, tmp_path):
    printed = run_warm(TRAINERS / "with_lightning_cycling.py", url=service.url, cwd=tmp_path)
    (steps, refusal), endless, repeating = json.loads(printed.splitlines()[-1])
    assert (steps, endless, repeating) == (0, [24, 24], [24, 6])
    assert "endless=True, and the Trainer limit_train_batches=8" in refusal


def test_lightning_resumes_an_endless_loader_with_a_limit_and_refuses_without(service, tmp_path):
    printed = run_warm(TRAINERS / "with_lightning_endless.py", url=service.url, cwd=tmp_path)
    whole, resumed, refusal = json.loads(printed.splitlines()[-1])
    assert (whole, resumed, "limit_train_batches" in refusal) == ([0, 1, 2, 3, 4], [3, 4], True)
