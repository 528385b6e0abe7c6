"""Adjustments that every worker gets, whoever started it."""

import ctypes
import gc
import logging
import os
import platform
import signal
import sys
from collections.abc import Sequence

from distributed import Worker, WorkerPlugin

from dsense.tasks import processes
from dsense.tasks.logs import log_with_timestamps

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


class WorkerSetup(WorkerPlugin):
    name = "dsense-setup"
    idempotent = True

    def __init__(self, is_ours: bool, gpus: Sequence[str]) -> None:
        self._is_ours, self._gpus = is_ours, gpus

    def setup(self, worker: Worker) -> None:
        if self._is_ours:  # Ctrl-C reaches the whole process group, but the driver stops them
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            logging.getLogger("distributed.worker").addFilter(_is_news)
            gc.set_threshold(*gc.get_threshold()[:2], 100)  # no full collection amid the imports
        if self._gpus:  # a local worker's name is its number, even after a restart
            os.environ["CUDA_VISIBLE_DEVICES"] = self._gpus[worker.name % len(self._gpus)]
        # On 3.11, Dask's sampling profiler can deadlock a worker that starts threads, as Zarr
        # does (python/cpython#106883).
        if sys.version_info < (3, 12) and (
            sampler := worker.periodic_callbacks.pop("profile", None)
        ):
            sampler.stop()
        log_with_timestamps()
        keep_freed_memory()
        processes.limit_memory(worker.memory_manager.memory_limit)

    def teardown(self, worker: Worker) -> None:
        processes.kill_all()
        if self._is_ours:  # the command waits for this process, which need not collect as it exits
            gc.freeze()


def _is_news(record: logging.LogRecord) -> bool:
    """The command reports a task's error itself, and it is what closes the scheduler."""
    return not str(record.msg).startswith(("Compute Failed", "Failed to communicate with sched"))


def keep_freed_memory(most_bytes: int = 64 << 20) -> None:
    """Dask has malloc hand memory back at once, so every temporary array starts with a page fault
    for each 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, most_bytes)
