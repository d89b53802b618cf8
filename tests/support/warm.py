"""Forks the command line from a process that has loaded torch and the kernels.

That takes a fraction of a second, where a new interpreter takes five to ten.
"""

import multiprocessing
import os
import subprocess
import sys

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.support.warmed_up"])


class WarmProcess:
    """`batchwell ARGUMENTS`, with as much of `Popen` as the tests use. Outputs are file names."""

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
            raise subprocess.TimeoutExpired("batchwell", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, env, cwd, stdout, stderr):
    from batchwell_service.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, name in enumerate((stdout, stderr), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["batchwell", *arguments]
    main()
