"""The file of tokens, as people edit it, break it and half write it."""

import os

import pytest
from starlette.datastructures import Headers

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.api.admission.access import Access
from batchwell_service.settings import Settings

ANN, BO, CY = "4f1d0c9a7be2583d6a10c47e", "b83e55a1907cd2f46e0b1a93", "c0ffee5-secret-0123456789"
TWO = f"ann {ANN}\nbo {BO}\n"


class Lab:
    def __init__(self, folder, text=TWO):
        self.path = folder / "tokens"
        self.path.write_bytes(text.encode())
        self._access = Access(Settings(tokens=self.path))

    def save(self, content, looks=2):
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.look(looks)

    def look(self, times):
        for _ in range(times):
            self._access.token_file.refresh()

    def answer(self, token):
        """Return the token's name, or the status that refuses it."""
        try:
            headers = Headers({"Authorization": f"Bearer {token}"})
            return self._access.admit({"path": "/jobs"}, headers)
        except BatchwellError as refusal:
            return refusal.status

    def answers(self):
        return [self.answer(token) for token in (ANN, BO, CY)]


@pytest.mark.parametrize(
    "text",
    [
        TWO,
        TWO.strip(),
        TWO.replace("\n", " read\n"),
        f"\ufeff# the lab\r\n\r\n ann\t{ANN} # intern\r\nbo   {BO} \r\n",
    ],
)
def test_a_file_as_editors_save_it(tmp_path, text):
    assert Lab(tmp_path, text).answers() == ["ann", "bo", 401]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"cy\n", "not a name and a token"),
        (f"cy lee {CY}\n".encode(), "not a name and a token"),
        (f"cy {ANN}\n".encode(), "another name"),
        (f"cy {CY}\0\0\n".encode(), "printable ASCII"),
        (f'cy "{CY}"\n'.encode(), "without quotes"),
        (b"name token\n", "plain word"),
        (f"; {CY}\n".encode(), "a name has only"),
        (f"zoë {CY}\n".encode("latin-1"), "UTF-8"),
        (f"cy {CY}".encode(), "line break"),
    ],
)
def test_a_bad_line_is_skipped_and_keeps_no_removed_token_alive(tmp_path, caplog, line, cause):
    lab = Lab(tmp_path)
    lab.save(f"ann {ANN}\n".encode() + line, looks=5)
    assert lab.answers() == ["ann", 401, 401]
    (logged,) = [each.message for each in caplog.records if each.levelname == "ERROR"]
    assert ("line 2" in logged, cause in logged) == (True, True)
    assert not [token for token in (ANN, BO, CY) if token[:8] in caplog.text]


@pytest.mark.parametrize(
    ("text", "ann"),
    [(f"ann {ANN}", "ann"), (f"ann {ANN}\n# bo has left", "ann"), ("", 401), ("\n", 401)],
)
def test_a_removal_needs_no_final_line_break_and_no_other_line(tmp_path, text, ann):
    (lab := Lab(tmp_path)).save(text)
    assert lab.answers() == [ann, 401, 401]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: path.write_text(TWO, "utf-16"),
        lambda path: path.write_text(TWO.replace(" ", ",")),
    ],
    ids=["deleted", "a pipe", "UTF-16", "only bad lines"],
)
def test_with_no_readable_file_everyone_waits(tmp_path, caplog, spoil):
    spoil((lab := Lab(tmp_path)).path)
    for _ in range(3):
        lab.look(1)
        assert lab.answers() == [503, 503, 503]
    assert caplog.text.count("until it is mended") == 1
    with pytest.raises(InvalidInput, match="BATCHWELL_TOKENS"):
        Access(Settings(tokens=lab.path))
    lab.path.unlink(missing_ok=True)
    lab.save(TWO, looks=1)
    assert lab.answers() == ["ann", "bo", 401]


def test_a_file_in_mid_write_ends_no_job(tmp_path):
    lab, text = Lab(tmp_path), f"{TWO}cy {CY}\n"
    for length in range(len(text) + 1):
        lab.save(written := text[:length], looks=1)
        expected = [name if token in written else 503 for name, token in (("ann", ANN), ("bo", BO))]
        assert lab.answers()[:2] == expected
    assert lab.answer(CY) == 503
    lab.look(1)
    assert lab.answers() == ["ann", "bo", "cy"]


def test_a_file_that_stays_cut_lets_no_part_of_a_token_in(tmp_path):
    lab = Lab(tmp_path)
    for length in range(1, len(BO)):
        lab.save(f"ann {ANN}\nbo {BO[:length]}")
        assert (lab.answer(ANN), lab.answer(BO[:length])) == ("ann", 401)
    assert Lab(tmp_path, f"ann {ANN}\nbo {BO[:15]}").answer(BO[:15]) == 401


def test_a_token_that_its_line_could_not_revoke_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"BATCHWELL_TOKEN is bo's .* unset"):
        Access(Settings(tokens=Lab(tmp_path).path, token=BO))
