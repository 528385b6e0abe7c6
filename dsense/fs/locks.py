"""Keeping a second run out of a folder, but never on behalf of a dead one."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dsense.errors import DsenseError, UnreachableError
from dsense.fs.paths import (
    file_system,
    files_below,
    is_remote,
    make_folder,
    remove,
    remove_tree,
    require_writable,
    unwritable,
)

LEASE_SECONDS = 40.0
_BEATS_PER_LEASE, _TRIES_TO_CREATE = 8, 3


class _Lease:
    def __init__(self, folder: Path) -> None:
        self.folder, self.until = folder, time.monotonic() + LEASE_SECONDS
        self.error: Exception | None = None
        """Why the last renewal failed, if it did."""


class _Held(threading.local):
    def __init__(self) -> None:
        self.leases: list[_Lease] = []


_held = _Held()


def sole_writer(folder: Path, lock: Path) -> AbstractContextManager[None]:
    """Create `folder`, and refuse any other run that asks for the same `lock`."""
    return (_leased if is_remote(folder) else _locked)(folder, lock)


def exclusive(lock: Path) -> AbstractContextManager[object]:
    """A short lock, for which other jobs in `job_folder` wait. An object store has no others."""
    return nullcontext() if is_remote(lock) else FileLock(lock)


@contextmanager
def job_folder(root: Path, folder: Path, lock: Path) -> Iterator[None]:
    """Give one job in `root` a scratch `folder` of its own, and clear away those of killed jobs.

    Different jobs can share a local `root`, but not one on an object store.
    """
    with ExitStack() as held:
        if is_remote(root):
            held.enter_context(_leased(root, lock))
            remove_tree(folder.parent)
        else:
            require_writable(root)
            try:
                make_folder(folder.parent)
                with FileLock(lock):
                    for each in folder.parent.iterdir():
                        _cleared_if_ended(each)
                    held.enter_context(_locked(root, folder / "lock"))
            except OSError as error:
                raise unwritable(root, error) from None
        try:
            yield
        finally:
            require_held()
            with exclusive(lock):
                remove_tree(folder)


def is_only_job(folder: Path) -> bool:
    """For the job that has this `job_folder`. The answer holds while it has the short lock."""
    others = () if is_remote(folder) else (x for x in folder.parent.iterdir() if x != folder)
    return all(map(_cleared_if_ended, others))


def _cleared_if_ended(folder: Path) -> bool:
    with suppress(Timeout), FileLock(folder / "lock", blocking=False):
        remove_tree(folder)
        return True
    return False


def require_held() -> None:
    """Ask before each write that another run could be hurt by."""
    for lease in _held.leases:
        if time.monotonic() > lease.until:
            if isinstance(lease.error, UnreachableError):
                raise lease.error
            cause = f" ({lease.error})" if lease.error else ""
            raise DsenseError(
                f"{lease.folder}: this run was out of touch for so long{cause} that another may "
                f"have taken over. Run the command again."
            )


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
        raise unwritable(folder, error) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _leased(folder: Path, path: Path) -> Iterator[None]:
    """An object store has no locks. The holder keeps rewriting a numbered file in `path`; whoever
    sees it stand still for a lease may create the next, and only one can. No clocks need agree."""
    beat_seconds, finished = LEASE_SECONDS / _BEATS_PER_LEASE, threading.Event()
    before, token = files_below(path), uuid.uuid4().bytes
    for _ in range(_BEATS_PER_LEASE if before else 0):
        time.sleep(beat_seconds)
        if not (now := files_below(path)):
            before = now
            break
        if now != before:
            raise _taken(folder)
    number = 1 + max((int(each) for each in before if each.isdecimal()), default=0)
    lease, own = _Lease(folder), path / str(number)
    try:
        if not _created(own, token):
            raise _taken(folder)
    except OSError as error:
        raise unwritable(folder, error) from None
    for older in before:
        remove(path / older)

    def beat() -> None:
        system, name = file_system(own)
        while not finished.wait(beat_seconds) and (started := time.monotonic()) < lease.until:
            try:
                # The token, unlike a stamp, holds even if the last write's answer was lost.
                if list(files_below(path)) != [own.name] or not own.read_bytes().startswith(token):
                    lease.until, lease.error = 0, None  # we were taken for dead
                    return
                system.pipe_file(name, token + uuid.uuid4().bytes)
            except Exception as error:  # the next beat may get through
                lease.error = error
            else:
                if time.monotonic() < lease.until:
                    lease.until, lease.error = started + LEASE_SECONDS, None

    (heart := threading.Thread(target=beat, daemon=True)).start()
    _held.leases.append(lease)
    try:
        yield
    finally:
        _held.leases.remove(lease)
        finished.set()
        heart.join()
        if time.monotonic() < lease.until:
            remove(own)


def _created(path: Path, token: bytes) -> bool:
    """False if another run made it first. A repeated request can conflict with itself."""
    system, name = file_system(path)
    for _ in range(_TRIES_TO_CREATE):
        with suppress(FileExistsError):
            system.pipe_file(name, token, mode="create")
            return True
        with suppress(FileNotFoundError):  # the other has already gone
            return path.read_bytes() == token
    return False


def _taken(folder: Path) -> DsenseError:
    return DsenseError(
        f"{folder}: another dsense run is writing here. Wait for it, or choose another folder."
    )
