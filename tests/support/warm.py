"""Forks Python programs from a process that has loaded torch, torchvision and the kernels.

That takes a fraction of a second, where a new interpreter takes five to ten. A test of what is
imported, or of how a program starts or exits, needs a new interpreter.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import ModuleType

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.support.warmed_up"])


class WarmProcess:
    """`python ARGUMENTS`, with as much of `Popen` as the tests use. Outputs are file names."""

    def __init__(self, arguments, env, cwd, stdout, stderr):
        self._process = FORKS.Process(target=_run, args=(arguments, env, cwd, stdout, stderr))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.terminate = self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            self.kill()
            raise subprocess.TimeoutExpired("python", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def become(env):
    """Undo what sets a fork apart from a new interpreter with these variables."""
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.set_start_method(None, force=True)
    sys.modules["torch"].default_generator.seed()


def _run(arguments, env, cwd, stdout, stderr):
    become(env)
    os.chdir(cwd)
    for descriptor, name in enumerate((stdout, stderr), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), descriptor)
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        main = sys.modules["__main__"] = ModuleType("__main__")
        exec(arguments[1], vars(main))
    else:
        sys.argv = list(arguments)
        sys.path.insert(0, str(Path(arguments[0]).parent))
        runpy.run_path(arguments[0], run_name="__main__")
