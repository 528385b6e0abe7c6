"""Ending the programs that a process started, however that process itself ends.

A process that is killed cannot clean up. So it keeps a small helper, the reaper, and tells it each
program's id through a pipe. The system closes that pipe when the process ends, and the reaper then
kills the programs. The reaper runs this file as a script, which imports nothing from dsense.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

import psutil

_GRACE_SECONDS = 1.0  # for an idle program to exit by itself


class _Reaper:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen | None = None

    def disown(self) -> None:
        """A forked child must not keep its parent's pipe open."""
        if self.process and self.process.stdin:
            self.process.stdin.close()
        self.lock, self.process = threading.Lock(), None


_reaper = _Reaper()
os.register_at_fork(after_in_child=_reaper.disown)


def register(pid: int) -> None:
    """Have the process `pid` and its descendants killed when this process ends."""
    with _reaper.lock:
        if _reaper.process is None or _reaper.process.poll() is not None:
            _reaper.process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of Ctrl-C
            )
        assert _reaper.process.stdin
        with suppress(BrokenPipeError):  # it was killed just now; the next call starts another
            _reaper.process.stdin.write(b"%d\n" % pid)


def kill_trees(processes: Iterable[psutil.Process]) -> None:
    """Kill the processes and all their descendants."""
    for each in _with_descendants(processes):
        with suppress(psutil.Error):
            each.kill()


def _with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for each in processes:
        with suppress(psutil.Error):
            found += [each, *each.children(recursive=True)]
    return found


def _reap() -> None:
    programs: list[psutil.Process] = []
    for line in sys.stdin:
        programs = [each for each in programs if each.is_running()]
        with suppress(psutil.NoSuchProcess):  # psutil notices if the id is reused later
            programs.append(psutil.Process(int(line)))
    kill_trees(psutil.wait_procs(_with_descendants(programs), _GRACE_SECONDS)[1])


if __name__ == "__main__":
    _reap()
