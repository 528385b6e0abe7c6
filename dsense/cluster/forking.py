"""Forking the local workers from one server, which imports once for all of them.

The server can start before the command's own imports, and work beside them on another core.
Only the command line does this. A process can have only one fork server, and a user's program may
need its own, or may change its environment between two calls.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

DASKS_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": 65536,
    "OMP_NUM_THREADS": 1,
    "MKL_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
"""The default of `distributed.nanny.pre-spawn-environ`, which is needed before Dask is imported."""

# macOS's own libraries do not survive a fork. Python 3.11.0 lets any user connect to the server.
_IS_SAFE = sys.platform == "linux" and sys.version_info >= (3, 11, 1)
_preload = ContextVar("preload", default="")


@contextmanager
def allowed(preload: str) -> Iterator[None]:
    """In this block, local workers are forked from a server that has imported `preload`."""
    token = _preload.set(preload if _IS_SAFE else "")
    try:
        yield
    finally:
        _preload.reset(token)
        _stop_server()


def start_server() -> bool:
    """Whether there is one now. This does not wait for its imports."""
    if not _preload.get():
        return False
    defaults = DASKS_ENVIRONMENT | {"PYTHONHASHSEED": 6640}  # any fixed seed
    environment = {name: os.environ.get(name, str(x)) for name, x in defaults.items()}
    # Otherwise it would import from the working directory, which may hold anyone's files.
    environment |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    multiprocessing.set_forkserver_preload([_preload.get()])
    # It fails if TMPDIR is too long for the name of a socket.
    with suppress(OSError), _inherited(environment):
        multiprocessing.forkserver.ensure_running()
        multiprocessing.set_start_method("forkserver", force=True)
        return True
    return False


def own_search_path() -> dict[str, str]:
    """The variables to put back in a worker, for the programs that it starts."""
    return {name: os.environ.get(name, "") for name in ("PYTHONSAFEPATH", "PYTHONPATH")}


@contextmanager
def _inherited(environment: Mapping[str, str]) -> Iterator[None]:
    """A process that starts in this block has these variables, and ignores Ctrl-C."""
    with ExitStack() as undo:
        undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        for name in environment:
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name)
        os.environ.update(environment)
        yield


def _stop_server() -> None:
    """Left alone, it would finish its imports, and so keep the command's output open."""
    if multiprocessing.get_start_method(allow_none=True) != "forkserver":
        return
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                child.kill()
                child.wait()  # which also adds the workers' CPU time to the command's
