"""Starting and ending a user's program, and saying how it ended."""

import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from dsense.errors import MemberError

_started = weakref.WeakSet[subprocess.Popen]()


def start(words: list[str], **options: Any) -> subprocess.Popen:
    _started.add(process := subprocess.Popen(words, **options))
    return process


def run_for(seconds: float, words: list[str], **options: Any) -> int:
    """Its status. After so many seconds it is killed, and `subprocess.TimeoutExpired` raised."""
    process = start(words, stdin=subprocess.DEVNULL, **options)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        kill_tree(process)
        raise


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


def timed_out(seconds: float) -> MemberError:
    return MemberError(f"it was stopped after {seconds:g} s; raise timeout_seconds if it is slow")


def crashed(status: int, log: Path | None = None) -> MemberError:
    return MemberError(f"it {how_it_ended(status)}{last_words(log) if log else ''}")


def how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def last_words(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 300, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return f", saying {lines[-1]!r}" if lines else ""
