"""Each user's own token, the table of jobs, and the commands that ask a service."""

import threading
import time
import tracemalloc
from types import SimpleNamespace

import httpx
import pytest
from starlette.datastructures import Headers

import batchwell
from batchwell_service.api import trainers
from batchwell_service.api.trainers import MAX_ROWS, Caller, TrainerTable
from batchwell_service.cli.reports import job_lines
from batchwell_service.engine.scheduler import Scheduler
from batchwell_service.settings import Settings
from tests.support.data import digests
from tests.support.network.careless import metrics
from tests.support.processes import ServiceProcess, run_cli, wait_until

TWO = "ann anns-secret\nbo bos-secret\n"


@pytest.mark.slow
def test_a_service_does_not_start_with_a_bad_token_file(tmp_path):
    (tmp_path / "tokens").write_text("anns-secret\n")
    result = run_cli(tmp_path, "serve", "--port=0", tokens=tmp_path / "tokens")
    assert (result.returncode, "line 1" in result.stderr) == (1, True)
    assert "secret" not in result.stderr


@pytest.mark.slow
def test_a_revoked_token_stops_in_mid_stream_and_others_lose_nothing(
    home, client, tmp_path, caplog
):
    (path := tmp_path / "tokens").write_text(TWO)
    options = {"recipe": "realnvp", "wire": "values", "batch_size": 1250, "prefetch": 0}
    with ServiceProcess(home, tokens=path, token="shared") as service:

        def status(token):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return httpx.get(f"{service.url}/jobs", headers=headers).status_code

        assert list(map(status, ["bos-secret", "shared", "bo", ""])) == [200, 200, 401, 401]
        ann, bo = (
            iter(batchwell.Client(service.url, token).loader("shapes", **options))
            for token in ("anns-secret", "bos-secret")
        )
        first, _ = digests([next(ann)]), next(bo)
        path.write_text("ann anns-secret\n")
        wait_until(lambda: status("bos-secret") == 401)
        assert first + digests(ann) == digests(client.loader("shapes", **options))
        assert not caplog.text
        with pytest.raises(batchwell.Unauthorized):
            list(bo)  # one stream, which is larger than the sockets' buffers
        jobs = batchwell.Client(service.url, "shared").jobs()
        assert sorted(job["user"] for job in jobs) == ["ann", "bo"]
        path.unlink()
        wait_until(lambda: status("anns-secret") == 503, 10)
        assert (status("shared"), httpx.get(f"{service.url}/ready").status_code) == (503, 200)
        threading.Timer(0.2, path.write_text, ["ann anns-secret\n"]).start()
        assert batchwell.Client(service.url, "anns-secret").jobs()  # it waits
        assert "secret" not in service.log


@pytest.mark.slow
def test_jobs_show_who_waits_and_names_stay_text(home, monkeypatch):
    odd = "<b>é\x1b[2J\r\nX: 1%41"
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    with ServiceProcess(home) as service:
        options = {"batch_size": 8, "limit": 320, "prefetch": 0}
        list(batchwell.Client(service.url).loader("shapes", **options))
        for _ in batchwell.Client(service.url, job=odd).loader("shapes", **options):
            time.sleep(0.05)
        starved, busy = batchwell.Client(service.url).jobs()
        assert (starved["job"], busy["job"], busy["samples"]) == ("slurm 77", odd, 320)
        assert starved["waiting"] > 0.5 > busy["waiting"]
        assert 0 < busy["samples_per_second"] <= 200  # its steps alone take 2 s
        assert not [name for name in metrics(service) if "slurm" in name]
        table = run_cli(home, "top", url=service.url).stdout.splitlines()
        assert [line.split()[0] for line in table] == ["JOB", "slurm", r"<b>é\x1b[2J\r\nX:"]


@pytest.mark.parametrize("waiting", ["nan", "2", "x", "-1"])
def test_a_nonsensical_share_of_waiting_is_left_out(waiting):
    assert Caller.read(None, Headers({"Batchwell-Waiting": waiting}), "::1") == (None, "::1", None)


def test_a_starved_rank_is_not_hidden_by_those_that_wait_for_it():
    table = TrainerTable()
    table.note_samples(Caller("ann", "fed", 0.1), "shapes", 5)
    for waiting in (0, 0.9, 0):
        table.note_request(Caller("bo", "starved", waiting), "shapes")
    rows = [(each.job, each.waiting, each.idle_seconds) for each in table.recent()]
    assert rows == [("starved", 0.9, None), ("fed", None, 0)]


@pytest.mark.parametrize("pause", [1, 20, 80])
def test_a_job_has_its_rate_between_batches_and_none_once_it_has_ended(monkeypatch, pause):
    table, clock, rates = TrainerTable(), SimpleNamespace(), []
    monkeypatch.setattr(trainers, "time", clock)
    for second in range(4 * 80):
        clock.monotonic = lambda second=second: second
        if second % pause == 0:
            table.note_samples(Caller(None, "job", None), "shapes", 4)
        rates.append(table.recent()[0].samples_per_second)
    assert rates[80:] == pytest.approx([4 / pause] * 240)
    assert f" {4 / pause:g} " in job_lines(table.recent())[1]
    clock.monotonic = lambda: 4 * 80 + max(31, 2 * pause)
    assert "stopped" in job_lines(table.recent())[1]


def test_100_000_job_names_leave_memory_bounded():
    table, scheduler = TrainerTable(), Scheduler(1)
    for number in range(100_000):
        if number == 95_000:
            tracemalloc.start()
        caller = Caller.read(None, Headers({"Batchwell-Job": f"{number:<999}"}), "")
        table.note_samples(caller, "shapes", 1)
        scheduler.ticket(caller.job)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(table.recent()), held < 2 << 20) == (MAX_ROWS, True)


@pytest.mark.slow
def test_list_and_info_ask_a_service_and_local_commands_say_that_they_do_not(service, tmp_path):
    for command in (["list"], ["info", "tiny"]):
        remote = run_cli(tmp_path, *command, "--url", service.url, url=service.url)
        local = run_cli(service.home, *command, url="http://me:secret@elsewhere:8000")
        assert (remote.stdout, remote.stderr, "tiny" in local.stdout) == (local.stdout, "", True)
        assert f"the store in {service.home}. If the service at http://elsewhere" in local.stderr
    assert "unknown dataset" in run_cli(tmp_path, "info", "none", "--url", service.url).stderr
    assert "service's machine" in run_cli(tmp_path, "remove", "x", url=service.url).stderr


def test_a_kubernetes_service_link_is_not_taken_for_the_port(monkeypatch):
    monkeypatch.setenv("BATCHWELL_PORT", "tcp://10.0.0.1:8000")
    assert Settings.from_flags().port == 8000
