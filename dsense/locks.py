"""Keeping a second run out of a folder, but never on behalf of a dead one."""

import _thread
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dsense.errors import DsenseError
from dsense.places import file_system, files_below, is_remote, make_folder

LEASE_SECONDS = 20.0
_BEATS_PER_LEASE = 8


class _Held(threading.local):
    def __init__(self) -> None:
        self.paths: set[str] = set()


_held = _Held()


@contextmanager
def sole_writer(folder: Path, lock_name: str) -> Iterator[None]:
    """Create `folder` and keep other runs out of it. The thread that has it may ask again."""
    if (path := str((folder / lock_name).resolve())) in _held.paths:
        yield
        return
    with (_leased if is_remote(folder) else _locked)(folder, folder / lock_name):
        _held.paths.add(path)
        try:
            yield
        finally:
            _held.paths.remove(path)


@contextmanager
def _locked(folder: Path, path: Path) -> Iterator[None]:
    """This lock dies with the process."""
    lock = FileLock(path, blocking=False)
    try:
        make_folder(path.parent)
        lock.acquire()
    except Timeout:
        raise _taken(folder) from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _leased(folder: Path, path: Path) -> Iterator[None]:
    """An object store has no locks. The holder keeps rewriting a numbered file in `path`; whoever
    sees it stand still for a lease may create the next, and only one can. No clocks need agree."""
    (system, name), finished = file_system(path), threading.Event()
    beat_seconds, before = LEASE_SECONDS / _BEATS_PER_LEASE, files_below(path)
    for _ in range(_BEATS_PER_LEASE if before else 0):
        time.sleep(beat_seconds)
        if not (now := files_below(path)):
            before = now
            break
        if now != before:
            raise _taken(folder)
    number = 1 + max((int(each) for each in before if each.isdecimal()), default=0)
    try:
        system.pipe_file(f"{name}/{number}", uuid.uuid4().bytes, mode="create")
    except FileExistsError:
        raise _taken(folder) from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    for older in before:
        system.rm_file(f"{name}/{older}")

    def beat() -> None:
        while not finished.wait(beat_seconds):
            with suppress(Exception):  # the next beat may get through
                if list(files_below(path)) != [str(number)]:  # we stalled, and were taken for dead
                    return _thread.interrupt_main()
                system.pipe_file(f"{name}/{number}", uuid.uuid4().bytes)
        return None

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        heart.join()
        system.rm_file(f"{name}/{number}")


def _taken(folder: Path) -> DsenseError:
    return DsenseError(
        f"{folder}: another dsense run is writing here. Wait for it, or choose another folder."
    )


def _unwritable(folder: Path, error: OSError) -> DsenseError:
    cause = error.strerror or error
    return DsenseError(f"{folder}: cannot write here ({cause}). Choose another folder.")
