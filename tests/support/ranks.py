"""Runs a function on the ranks of a job, each a real process that is forked warm."""

import signal
from datetime import timedelta

from torch import distributed

from tests.support.processes import environment, launcher_variables
from tests.support.warm import FORKS, become


def join_group():
    distributed.init_process_group("gloo", timeout=timedelta(seconds=60))


def on_ranks(world_size, function, *arguments, url, group=True):
    """Return what `function(rank, *arguments)` returned or raised on each."""
    processes, answers = [], []
    for variables in launcher_variables(world_size):
        answer, answering = FORKS.Pipe(duplex=False)
        work = answering, environment(url=url) | variables, group, function, arguments
        processes.append(FORKS.Process(target=_run, args=work))
        processes[-1].start()
        answering.close()
        answers.append(answer)
    try:
        assert all(answer.poll(120) for answer in answers), "a rank hangs"
        return [answer.recv() for answer in answers]
    finally:
        for process, answer in zip(processes, answers, strict=True):
            process.kill()
            process.join()
            answer.close()


def _run(answering, variables, group, function, arguments):
    become(variables)
    if group:
        join_group()
    try:
        answering.send(function(int(variables["RANK"]), *arguments))
    except Exception as error:
        answering.send(error)
    signal.pause()  # the store's host must outlast the other ranks
