"""axes=NHWC moves the channels last, and changes nothing else."""

import io

import numpy as np
import pytest
import safetensors.torch
import torch
from torchvision import transforms as T

import batchwell

RECIPES = [
    {"recipe": "realnvp"},
    {"recipe": "crown-ibp", "dtype": "bfloat16"},
    {"ops": "RandomCrop((5, 7)), Cutout(2)", "endless": True, "batch_size": 30},
    {"ops": "RandomCrop((5, 3))", "recipe": "raw"},
]


@pytest.mark.parametrize("name", ["tiny", "grey"])
@pytest.mark.parametrize("options", RECIPES)
def test_in_loaders_and_over_http(client, http, name, options):
    options = {**options, "normalize": "none"}
    first, last = (client.loader(name, **options, axes=axes) for axes in ("NCHW", "NHWC"))
    expected, batch = next(iter(first)), next(iter(last))
    assert torch.equal(batch.images, expected.images.permute(0, 2, 3, 1))
    assert batch.images.is_contiguous() and torch.equal(batch.log_det, expected.log_det)
    assert (last.image_shape, last.recipe) == (first.image_shape, first.recipe)
    assert last.dataset[0][0].shape == batch.images.shape[1:]
    assert last.grid(batch.images).png == first.grid(expected.images).png
    first.load_state_dict(last.state_dict())

    def get(route, **more):
        return http.get(f"/datasets/{name}/{route}", params=options | more).content

    assert torch.equal(safetensors.torch.load(get("batch", axes="NHWC"))["images"], batch.images)
    assert get("stream", axes="NHWC", count=1)[8:] == get("batch", axes="NHWC")
    if not first.recipe.noisy:
        a, b = (
            safetensors.torch.load(get("batch", wire="pixels", axes=each))
            for each in ("NCHW", "NHWC")
        )
        assert torch.equal(a["pixels"].permute(0, 2, 3, 1), b["pixels"])


def test_samples_go_back_with_their_channels_last(client, http, stored, tmp_path):
    loader = client.loader("tiny", split="test", recipe="ddpm", axes="NHWC", batch_size=4)
    loader.export(loader, tmp_path / "samples.npz")
    levels = stored["tiny"]["test"][0].transpose(0, 2, 3, 1)
    assert np.array_equal(np.load(tmp_path / "samples.npz")["arr_0"], levels)
    np.save(body := io.BytesIO(), levels)
    url = "/postprocess?dataset=tiny&format=safetensors"
    back = safetensors.torch.load(http.post(url + "&axes=NHWC", content=body.getvalue()).content)
    assert torch.equal(back["images"], torch.from_numpy(levels) / 255)
    assert "axes=NHWC" in http.post(url, content=body.getvalue()).json()["detail"]
    with pytest.raises(batchwell.InvalidInput, match=r"give \(B,H,W,C\)"):
        loader.grid(torch.zeros(2, 3, 8, 8))


def test_a_datasets_own_steps_still_see_the_channels_first(client):
    transform = T.Compose([T.ToTensor(), T.Lambda(lambda image: image[:2, 1:])])
    first, last = (
        client.dataset("tiny", transform=transform, axes=each) for each in ("NCHW", "NHWC")
    )
    assert torch.equal(last[3][0], first[3][0].permute(1, 2, 0))
    with pytest.raises(batchwell.InvalidInput, match="ends in a"):
        client.dataset("tiny", transform=T.Pad(1), axes="NHWC")[0]
    with pytest.raises(batchwell.InvalidInput, match="axes='HWC'"):
        client.loader("tiny", axes="HWC")
