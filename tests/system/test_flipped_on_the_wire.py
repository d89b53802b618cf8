"""A bit that flips between the client and the service ends in a retry."""

import os
import random
import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

import httpx
import numpy as np
import pytest

import batchwell
from batchwell._core.protocol.checksums import of_request
from tests.support.columns import bits, captioned, put_columns
from tests.support.network.editing import EditingRelay, Flip
from tests.support.processes import ServiceProcess

pytestmark = pytest.mark.slow

FLIPS = int(os.environ.get("BATCHWELL_TEST_FLIPS", "16"))  # at random, for each way of each use
COLUMNS = ["image", "label", "caption"]
SAMPLES = np.linspace(-0.2, 1.2, 2 * 3 * 4 * 4, dtype=np.float32).reshape(2, 3, 4, 4)
# The last byte of each match is one where a flip leaves a message that still reads well.
TELLING = {
    "up": rb"step=\d|seed=\d|positions=\d|limit=\d|/datasets/set0|nrow=\d|Host: 12|Protocol: \d"
    rb"|Batchwell-Checksum|Checksum: \d|Length: \d|Bearer \w|(?s:.)\Z",
    "down": rb"HTTP/1.1 \d\d\d|clipped: \d|nan: \d|protocol: \d|batchwell-checksum|length: \d"
    rb'|"mean":\[0\.\d|"values":\[\[\S\S\S\S|"train":\d|caption \d|"detail":"\w|(?s:.)\Z',
}


def loader(client):
    options = {"recipe": "crown-ibp", "seed": 4, "batch_size": 5, "prefetch": 0, "wire": "pixels"}
    batches = client.loader("set0", columns=COLUMNS, **options)
    return [(bits(images), bits(labels), captions) for images, labels, captions in batches]


def listed_loader(client):
    batches = client.loader("set0", columns=["caption"], indices=[7, 2, 2, 9], seed=2, prefetch=0)
    return [batch["caption"] for batch in batches]


def dataset(client):
    image, label, caption = client.dataset("set0", columns=COLUMNS, recipe="raw")[6]
    return bits(image), label, caption


def labels(client):
    return {name: each.tolist() for name, each in client.labels("set0", indices=[8, 1, 4]).items()}


def grid(client):
    return client.loader("set0", recipe="realnvp").grid(SAMPLES, nrow=2)


def descriptions(client):
    return client.describe("set0"), client.stats("set0")


def refusal(client):
    with pytest.raises(batchwell.InvalidInput) as refused:
        client.labels("set0", split="nowhere", limit=2)
    return str(refused.value)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """The two names are one bit apart. One flip takes the length of `SAMPLES` past the limit."""
    home = tmp_path_factory.mktemp("twins")
    for seed in (0, 1):
        put_columns(home, f"set{seed}", {"train": captioned(seed=seed)}, ["a", "b", "c"])
    with ServiceProcess(home, max_body_bytes=600) as service:
        yield service
        assert "Traceback" not in service.log, service.log


def through(relay, edit, use, timeout=0.15, retry_for=20, url="", token=None):
    relay.edit = edit
    with batchwell.Client(relay.url + url, token, retry_for, timeout=timeout) as client:
        return use(client)


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize(
    "use", [loader, listed_loader, dataset, labels, grid, descriptions, refusal]
)
def test_no_flipped_bit_changes_a_result(twins, use, way):
    with batchwell.Client(twins.url) as client:
        expected = use(client)
    with EditingRelay(twins) as relay:
        clean = Flip()
        assert through(relay, clean, use, timeout=30) == expected
        sent, rng = clean.seen[way], random.Random(use.__name__ + way)
        flips = [
            (each.end() - 1, bit) for each in re.finditer(TELLING[way], sent) for bit in (0, 1)
        ]
        heads = [
            n
            for each in re.finditer(rb"(?s)HTTP/1.1.*?\r\n\r\n.{0,16}", sent)
            for n in range(*each.span())
        ]
        for places in (heads, range(len(sent))):
            flips += [(rng.choice(places), rng.randrange(8)) for _ in range(FLIPS // 2)]
        for place, bit in flips:
            flip, where = Flip(way, place, bit), (bit, sent[max(place - 40, 0) : place + 1])
            assert through(relay, flip, use) == expected, where
            assert flip.is_done, where


def test_a_flip_in_the_token_is_retried_and_a_wrong_token_is_not(twins):
    with ServiceProcess(twins.home, token="open-sesame") as service, EditingRelay(service) as relay:
        expected = through(relay, clean := Flip(), labels, 30, token="open-sesame")
        flip = Flip("up", clean.seen["up"].index(b"sesame"))
        assert through(relay, flip, labels, 30, token="open-sesame") == expected
        assert flip.is_done
        with pytest.raises(batchwell.Unauthorized, match="wrong"):
            through(relay, refused := Flip(), labels, 30, token="guess")
        assert refused.seen["up"].count(b"POST ") == 2


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"seed=4", b"seed=5", "method or URL does not fit its Batchwell-Checksum"),
        (b"Batchwell-Checksum", b"Dropped", "lacks the header Batchwell-Checksum"),
        (b"batchwell-checksum", b"dropped", "lacks the header Batchwell-Checksum"),
        (b'"samples":12', b'"samples":13', "answer does not fit its Batchwell-Checksum"),
        (b"caption 3", b"caption 2", "a batch fails its checksum"),
    ],
)
def test_lasting_damage_ends_in_an_error_that_names_it(twins, old, new, reason):
    with EditingRelay(twins) as relay, pytest.raises(batchwell.Unreachable, match=reason):
        through(relay, lambda _, data: data.replace(old, new), loader, 30, retry_for=0.1)


def test_a_whole_answer_to_another_request_is_not_taken(twins):
    def ask_for_the_twin(_, data):
        checksum = of_request("GET", "/datasets/set1", [], b"").encode()
        return re.sub(rb"(?<=Checksum: )\S+", checksum, data.replace(b"/set0", b"/set1"))

    with EditingRelay(twins) as relay, pytest.raises(batchwell.Unreachable, match="answer does no"):
        through(relay, ask_for_the_twin, lambda client: client.describe("set0"), 30, retry_for=0)


def respelled(_way, data):
    """Strip a prefix, encode the path and the query anew, and reorder the query, as proxies do."""

    def respell(match):
        path = re.sub("/+", "/", unquote(match[2].decode()))
        query = parse_qsl(match[3].decode(), keep_blank_values=True)[::-1]
        path, query = quote(path).replace("s", "%73"), urlencode(query, quote_via=quote)
        return match[1] + f" {path}?{query} ".encode()

    return re.sub(rb"^(GET|POST) /lab/data([^? ]*)\??(\S*) ", respell, data)


def with_ops(client):
    options = {"ops": "RandomCrop(4), RandomHorizontalFlip(p=0.5)", "seed": 1}
    return [bits(images) for images, _ in client.loader("set0", **options)]


@pytest.mark.parametrize("use", [with_ops, listed_loader, dataset, grid])
def test_a_proxy_may_strip_a_prefix_and_respell_the_url(twins, use):
    with EditingRelay(twins) as relay:
        expected = through(relay, Flip(), use, 30)
        assert through(relay, respelled, use, 30, retry_for=0, url="/lab/data") == expected


@pytest.mark.parametrize(
    "name", ["", ".", "..", "a/b", "a//b/../c", "%41", "a b+c?#", "é猫", "batch"]
)
def test_an_odd_name_is_not_found_at_once(twins, name):
    with EditingRelay(twins) as relay:
        for edit, url in ((Flip(), ""), (respelled, "/lab/data")):
            with pytest.raises(batchwell.NotFound):
                through(relay, edit, lambda client: client.labels(name), 30, 0, url)


def test_a_dataset_may_be_named_as_a_route_of_frames_is(twins):
    put_columns(twins.home, "batch", {"train": captioned()}, ["a", "b", "c"])

    def flipped(_, data):
        return data.replace(b'"train":12', b'"train":13')

    with EditingRelay(twins) as relay, pytest.raises(batchwell.Unreachable, match="does not fit"):
        through(relay, flipped, lambda client: client.describe("batch"), 30, retry_for=0)


def test_a_prefix_that_reaches_the_service_is_no_damage(twins):
    with pytest.raises(batchwell.NotFound):
        batchwell.Client(f"{twins.url}/wrong", retry_for=0).loader("set0")


def test_other_programs_need_no_checksum_and_a_bad_one_is_refused(twins):
    url = f"{twins.url}/static/app.js"
    plain = httpx.get(url)
    assert (plain.status_code, "batchwell-checksum" in plain.headers) == (200, False)
    for given in ("", "x", "0-" + "0" * 16 + "-" + "0" * 16, "9" * 5000):
        assert httpx.get(url, headers={"Batchwell-Checksum": given}).status_code == 400
    checksum = of_request("GET", "/static/app.js", [], b"")
    assert httpx.get(url, headers={"Batchwell-Checksum": checksum}).content == plain.content
