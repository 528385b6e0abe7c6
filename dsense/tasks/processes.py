"""Running a user's program within limits of time and memory, and describing how it ended."""

import math
import subprocess
import textwrap
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from dsense.errors import MemberError
from dsense.tasks import reaper

_WATCH_EVERY_SECONDS = 0.1
_TAIL_BYTES = 8_000
_started = weakref.WeakSet[subprocess.Popen]()
_memory_limit_bytes = math.inf


class StoppedError(MemberError):
    """A program was killed because it took too much time or memory."""


def start(words: list[str], **options: Any) -> subprocess.Popen:
    """Start a process as `subprocess.Popen` does, and remember it for `kill_all`.

    It does not outlive this process, even if this one is killed.
    """
    _started.add(process := subprocess.Popen(words, **options))
    reaper.register(process.pid)
    return process


def limit_memory(n_bytes: int | None) -> None:
    """Set the most memory that a `watched` program and its children may use. None is no limit."""
    global _memory_limit_bytes
    _memory_limit_bytes = n_bytes or math.inf


@contextmanager
def watched(process: subprocess.Popen, seconds: float) -> Iterator[None]:
    """Kill the process and raise `StoppedError` if the block takes too much time or memory."""
    deadline, finished, reason = time.monotonic() + seconds, threading.Event(), ""

    def watch() -> None:
        nonlocal reason
        while not reason and not finished.wait(min(_WATCH_EVERY_SECONDS, seconds)):
            if time.monotonic() > deadline:
                reason = f"after {seconds:g} s; raise timeout_seconds if it is slow"
            elif _resident_bytes(process) > _memory_limit_bytes:
                reason = (
                    f"at {_memory_limit_bytes / 1e9:.2g} GB of memory, its worker's limit; "
                    f"raise --memory-limit if it needs more"
                )
        if reason:
            kill_tree(process)

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        if reason:
            raise StoppedError(f"it was stopped {reason}")


def run_for(seconds: float, words: list[str], **options: Any) -> int:
    """Run a program for at most `seconds`, as in `watched`, and return its exit status."""
    with watched(process := start(words, stdin=subprocess.DEVNULL, **options), seconds):
        return process.wait()


def _resident_bytes(process: subprocess.Popen) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
            total += each.memory_info().rss
    return total


def kill_all() -> None:
    """Kill every process from `start` that still runs."""
    for process in list(_started):
        if process.poll() is None:
            kill_tree(process)


def kill_tree(process: subprocess.Popen) -> None:
    """Kill a process and all its descendants."""
    if process.poll() is None:  # else its id may be another's by now
        with suppress(psutil.NoSuchProcess):
            reaper.kill_trees([psutil.Process(process.pid)])
    process.wait()


def crashed(status: int, log: Path | None = None) -> MemberError:
    """Return the error for a member that exited with `status`."""
    error = MemberError(f"it {how_it_ended(status)}{last_words(log) if log else ''}")
    if log:
        error.add_note(_tail(log))
    return error


def how_it_ended(status: int) -> str:
    """Describe an exit status, such as "exited with status 3"."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def last_words(log: Path) -> str:
    """Quote the last line of a log, to end a message with. An empty log gives ""."""
    lines = _tail(log).splitlines()
    # It is cut between words, so that a secret stays whole and can still be found and removed.
    cut = lines and textwrap.shorten(lines[-1], 300, break_long_words=False, break_on_hyphens=False)
    return f", saying {cut!r}" if cut else ""


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace").strip()
