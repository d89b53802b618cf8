"""The real command line, and real services, as child processes."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.warm import WarmProcess

ROOT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "batchwell_service")
_CLI = "import sys, batchwell_service.cli as cli; sys.argv[0] = 'batchwell'; cli.main()"
# Put before a command, this runs it in a new network namespace that has only loopback.
ISOLATED = (
    *("unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "isolated"),
)


def environment(**settings):
    named = {f"BATCHWELL_{name.upper()}": str(value) for name, value in settings.items()}
    return {**os.environ, "BATCHWELL_OFFLINE": "1", "BATCHWELL_DEVICE": "cpu", **named}


def start_cli(command, arguments, env, cwd, stdout, stderr):
    """Without a command it is forked warm. Give `COMMAND` to measure it, or to test its start."""
    if command is None:
        return WarmProcess(["-c", _CLI, *arguments], env, cwd, stdout.name, stderr.name)
    return subprocess.Popen([*command, *arguments], env=env, cwd=cwd, stdout=stdout, stderr=stderr)


def run_cli(home, *arguments, command=None, **settings):
    arguments, variables = list(map(str, arguments)), environment(home=home, **settings)
    with tempfile.NamedTemporaryFile("a") as out, tempfile.NamedTemporaryFile("a") as errors:
        status = start_cli(command, arguments, variables, Path.cwd(), out, errors).wait(180)
        printed = (Path(each.name).read_text() for each in (out, errors))
        return subprocess.CompletedProcess(arguments, status, *printed)


def wait_until(condition, seconds=60):
    """Return the condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class ServiceProcess:
    """`batchwell serve` on a loopback port, which it keeps across restarts."""

    def __init__(self, home, command=None, at=0, **settings):
        self.home, self._command, self._settings = home, command, settings
        self.port = at

    def __enter__(self):
        return self.start().wait()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self.process = start_cli(
            self._command,
            ["serve", "--port", str(self.port)],
            environment(home=self.home, **self._settings),
            tempfile.gettempdir(),
            self._log,
            self._log,
        )
        return self

    def wait(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r" at (https?://[\d.]+:(\d+))", self.log)

        found = wait_until(announced, 180)
        self.url, self.port = found[1], int(found[2])
        return self

    @property
    def log(self):
        with open(self._log.name) as file:  # noqa: PTH123
            return file.read()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._log.close()


def run_python(*arguments, url="", cwd=None, **variables):
    """Run a trainer in a new interpreter, and return what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**environment(url=url), "OMP_NUM_THREADS": "1", **variables},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_warm(*arguments, url="", cwd=None, ranks=None, **variables):
    """Run a script or `-c` text in a warm fork, or in several as torchrun would start them."""
    with ExitStack() as stack:
        out, errors = (stack.enter_context(tempfile.NamedTemporaryFile("r")) for _ in range(2))
        processes = []
        for of_rank in launcher_variables(ranks) if ranks else [{}]:
            env = environment(url=url) | of_rank | variables
            started = list(map(str, arguments)), env, cwd or Path.cwd(), out.name, errors.name
            processes.append(WarmProcess(*started))
            stack.callback(processes[-1].kill)

        def ended():
            statuses = {process.poll() for process in processes}
            return None not in statuses or any(statuses)

        wait_until(ended, 300)
        printed = out.read()
        assert {process.poll() for process in processes} == {0}, printed + errors.read()
        return printed


def launcher_variables(world_size):
    """Return what torchrun would set for each rank."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), world_size)
    shared |= {"GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": "none", "OMP_NUM_THREADS": 1}
    return [
        {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}
        for rank in range(world_size)
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(ranks, *arguments, url, **variables):
    port = free_port()
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launcher.append(f"--nproc-per-node={ranks}")
    return run_python(*launcher, *arguments, url=url, GLOO_SOCKET_IFNAME="lo", **variables)
