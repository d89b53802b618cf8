"""Datasets go in from a network namespace that shares only a link with the service's."""

import subprocess
import sys

import pytest

from tests.support.network.other_user import needs_root
from tests.support.processes import ISOLATED, environment

WRITER = """
import gzip, pathlib, sys
import datasets, numpy as np, torch, torchvision, batchwell

raw = pathlib.Path("MNIST/raw")
raw.mkdir(parents=True)
for path in pathlib.Path(sys.argv[1]).glob("*.gz"):
    (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
client = batchwell.Client("http://10.9.9.1:8000")
def served(name, columns, **options):
    batches = list(client.loader(name, columns=columns, shuffle=False, batch_size=5000, **options))
    return [sum(all, []) if isinstance(all[0], list) else torch.cat(all) for all in zip(*batches)]

mnist = torchvision.datasets.MNIST(".", train=False)
assert client.create("mnist", {"test": mnist})["class_names"] == mnist.classes
images, labels = served("mnist", ["image", "label"], split="test", recipe="raw")
assert torch.equal(images[:, 0], mnist.data) and torch.equal(labels, mnist.targets)

z = torch.randn(300, 4, 8, 8).half()
class Mine:
    def __len__(self):
        return len(z)
    def __getitem__(self, index):
        return {"z": z[index], "text": f"latent {index}"}
texts = [f"latent {n}" for n in range(300)]
table = datasets.Dataset.from_dict({"z": z.flatten(1).numpy(), "text": texts})
generator = (Mine()[n] for n in range(300))
for name, source in {"class": Mine(), "generator": generator, "hf": table}.items():
    client.create(name, source)
    latents, texts = served(name, ["z", "text"])
    assert latents.dtype == z.dtype and torch.equal(latents.view(z.shape), z)
    assert texts == list(table["text"])
print("all came back")
"""

LINKED = """
set -e
unshare --net sleep 300 & writer=$!
"$0" -m batchwell_service serve --host 0.0.0.0 & service=$!
trap 'kill $writer $service' EXIT
until [ "$(readlink /proc/$writer/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
ip link add here type veth peer name there netns $writer
ip address add 10.9.9.1/24 dev here && ip link set here up
nsenter --net --target $writer sh -ec 'ip address add 10.9.9.2/24 dev there; ip link set there up'
nsenter --net --target $writer env -u BATCHWELL_TOKEN no_proxy=10.9.9.1 "$0" -c "$1" "$2"
"""


@needs_root
@pytest.mark.slow
def test_mnist_hugging_face_a_generator_and_a_class_come_back_to_the_bit(real_data, tmp_path):
    result = subprocess.run(
        [*ISOLATED, "sh", "-c", LINKED, sys.executable, WRITER, real_data / "mnist"],
        env=environment(home=tmp_path / "home", token="reads-1", write_token="writes-1"),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert "all came back" in result.stdout, result.stderr[-3000:]
