"""Judges kernels in another process, so that a crash or a hang is one kernel's failure."""

import faulthandler
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from tests.fuzz.judge import Failure, judge

PATIENCE_SECONDS = 120
KERNELS_PER_PROCESS = 500


def _judge_or_die(*arguments):
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return judge(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _new_process():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, max_tasks_per_child=KERNELS_PER_PROCESS)


class Worker:
    def __enter__(self):
        self._process = _new_process()
        return self

    def __exit__(self, *error):
        self._process.shutdown()

    def judge(self, *arguments):
        try:
            return self._process.submit(_judge_or_die, *arguments).result()
        except BrokenExecutor:
            self._process = _new_process()
            return [Failure("some device", "crash", "the process died or hung")], 1
