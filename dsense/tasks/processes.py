"""Starting and ending a user's program, and saying how it ended."""

import math
import subprocess
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from dsense.errors import MemberError

_started = weakref.WeakSet[subprocess.Popen]()
_WATCH_EVERY_SECONDS = 0.1


class StoppedError(MemberError):
    """A program went past a limit."""


def start(words: list[str], **options: Any) -> subprocess.Popen:
    _started.add(process := subprocess.Popen(words, **options))
    return process


def limit_memory(n_bytes: int | None) -> None:
    """For each program that is watched from now on, with its children."""
    _Watch.most_bytes = n_bytes or math.inf


class _Watch(threading.Thread):
    most_bytes: float = math.inf

    def __init__(self, process: subprocess.Popen, seconds: float) -> None:
        super().__init__(daemon=True)
        self._process, self._seconds = process, seconds
        self.finished, self.verdict = threading.Event(), ""

    def run(self) -> None:
        deadline = time.monotonic() + self._seconds
        while not self.finished.wait(min(_WATCH_EVERY_SECONDS, self._seconds)):
            if time.monotonic() > deadline:
                self.verdict = (
                    f"was stopped after {self._seconds:g} s; raise timeout_seconds if it is slow"
                )
            elif _resident_bytes(self._process) > self.most_bytes:
                self.verdict = (
                    f"was stopped at {self.most_bytes / 1e9:.2g} GB of memory, its worker's limit; "
                    f"raise --memory-limit if it needs more"
                )
            if self.verdict:
                return kill_tree(self._process)
        return None


@contextmanager
def watched(process: subprocess.Popen, seconds: float) -> Iterator[None]:
    """Kills it if it takes too long or too much memory, and then raises `StoppedError`."""
    (watch := _Watch(process, seconds)).start()
    try:
        yield
    finally:
        watch.finished.set()
        watch.join()
        if watch.verdict:
            raise StoppedError(f"it {watch.verdict}")


def run_for(seconds: float, words: list[str], **options: Any) -> int:
    """Its status, when `watched`."""
    with watched(process := start(words, stdin=subprocess.DEVNULL, **options), seconds):
        return process.wait()


def _resident_bytes(process: subprocess.Popen) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
            total += each.memory_info().rss
    return total


def kill_all() -> None:
    for process in list(_started):
        if process.poll() is None:
            kill_tree(process)


def kill_tree(process: subprocess.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


def crashed(status: int, log: Path | None = None) -> MemberError:
    return MemberError(f"it {how_it_ended(status)}{last_words(log) if log else ''}")


def how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def last_words(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 300, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return f", saying {lines[-1]!r}" if lines else ""
