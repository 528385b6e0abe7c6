"""Mapping work over a Dask cluster, or over a small job in this process.

Dask takes longer to import than a short file does to enhance, so nothing here imports it until
workers are needed.
"""

import os
import site
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from dsense import build
from dsense.cluster import forking
from dsense.errors import DsenseError, attempt, require_extra
from dsense.fs.paths import remove_tree, scratch_folder
from dsense.settings import unknown
from dsense.tasks.devices import device_named, visible_gpus
from dsense.tasks.workers import Item, Partitions, Result, Workers

if TYPE_CHECKING:
    from distributed import Client

    from dsense.cluster.futures import Submitter

_KINDS = ("local", "slurm")
_SCRATCH = "dsense-scratch-"
_LEAST_BYTES = 200e6
_lost = ContextVar[set[str] | None]("lost_workers", default=None)


class ClusterOptions(TypedDict, total=False):
    """Where a verb runs: on a `client`, at a `scheduler`, or on a `cluster` that it starts, "local"
    or "slurm". With none given: Dask's current client, else what Dask's configuration says, else
    all the local cores. `dashboard` is a port for the dashboard of a local cluster. With the
    `device` "cuda", networks run on GPUs, and a local cluster has one worker for each."""

    client: "Client | None"
    scheduler: str | None
    cluster: str | None
    workers: int | None
    memory_limit: str | None
    dashboard: int | None
    device: str
    progress: bool


class Cluster(Workers):
    """Connects at first use, so that bad arguments are refused without waiting for workers."""

    def __init__(
        self,
        client: "Client | None" = None,
        scheduler: str | None = None,
        cluster: str | None = None,
        workers: int | None = None,
        memory_limit: str | None = None,
        dashboard: int | None = None,
        progress: bool = True,
        device: str = "cpu",
    ) -> None:
        super().__init__(progress, device_named(device))
        is_new = any(each is not None for each in (cluster, workers, memory_limit, dashboard))
        if (client is not None) + (scheduler is not None) + is_new > 1:
            raise DsenseError(
                "Give one of a client, a scheduler's address, or a new cluster's kind, workers, "
                "memory limit and dashboard."
            )
        if workers is not None and workers < 1:
            raise DsenseError(f"workers must be 1 or more, not {workers}.")
        self._memory_bytes = _bytes_in(memory_limit) if memory_limit else None
        if client is None and scheduler is None and not is_new:
            client = current_client()
            scheduler = setting("scheduler-address")
        self._given, self._scheduler = client, scheduler
        self._kind = str(cluster or setting("dsense.cluster") or "local").lower()
        if self._kind not in _KINDS:
            raise DsenseError(unknown("cluster", self._kind, _KINDS))
        self._is_ours = not (client or scheduler) and self._kind == "local"
        if dashboard is not None:
            if not self._is_ours or not 0 <= dashboard < 2**16:
                raise DsenseError(
                    "--dashboard is for a local cluster, and takes a port up to 65535."
                )
            require_extra("The dashboard", "dashboard", "bokeh")
        self._dashboard, self._left_earlier = dashboard, set[str]()
        self._wants_gpus = self.device == "cuda"
        self._gpus = visible_gpus() if self._is_ours and self._wants_gpus else []
        self._workers = workers or len(self._gpus)
        self.is_chosen = is_new or not self._is_ours or self._wants_gpus
        """Whether the user said where to run."""
        self.in_process = False
        """While set, mapped tasks run in this process, where one that crashes ends the command."""
        self._resources, self._scratches = ExitStack(), list[Path]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._resources:
            self.progress.end(finished=error_type is None)
            if (lost := _lost.get()) is not None and error_type is not KeyboardInterrupt:
                lost |= self._lost_workers()

    @cached_property
    def client(self) -> "Client":
        may_fork = self._is_ours and forking.start_server()  # it works while Dask is imported
        from dsense.cluster import launch
        from dsense.cluster.worker_setup import WorkerSetup

        if self._given:
            client = self._given
        elif self._scheduler:
            client = launch.join(self._scheduler, self._resources)
        elif self._kind == "slurm":
            jobs = launch.slurm(self._workers, self._memory_bytes, self._wants_gpus)
            client = launch.start(jobs, self._resources)
        else:
            local = launch.local(self._workers, self._memory_bytes, self._dashboard, may_fork)
            client = launch.start(local, self._resources)
            if self._dashboard is not None:
                self.progress.say(f"The dashboard is at {local.dashboard_link}")
        if not self._is_ours:
            if _lost.get() is not None:  # otherwise nobody asks for them
                self._left_earlier = launch.departures(client)
            launch.require_a_worker(client, self.progress)
            launch.require_same_dsense(client)
        client.register_plugin(WorkerSetup(self._is_ours, self._gpus))
        return client

    @property
    def _submitter(self) -> "Submitter":
        client = self.client  # first, since it starts what works while Dask is imported
        from dsense.cluster.futures import GPU, Submitter

        # Each worker that we start has a GPU. A user's cluster may have others too.
        is_mixed = self.device == "cuda" and bool(self._given or self._scheduler)
        build_name = "" if self._is_ours else build.name()
        return Submitter(client, self.device, {GPU: 1} if is_mixed else None, build_name)

    def require_device(self, *checks: Callable[[], object]) -> None:
        """If networks are to run on GPUs, there must be some, and the `checks` must pass there."""
        if self.device != "cpu":
            from dsense.cluster import launch

            launch.require_gpus(self._submitter, checks)

    @property
    def n_threads(self) -> int:
        return 1 if self.in_process else self._submitter.n_threads()

    def _lost_workers(self) -> set[str]:
        if "client" not in vars(self) or self.client.status != "running":
            return set()
        from dsense.cluster import launch

        return launch.departures(self.client) - self._left_earlier

    def require_visible(self, path: Path) -> None:
        if not self._is_ours:
            from dsense.cluster import launch

            launch.require_visible(self.client, path)

    def scratch(self, within: Path | None) -> Path:
        """A folder that lasts as long as the command. What a killed one left `within` goes."""
        parent = within or Path(tempfile.gettempdir())
        for stale in parent.glob(f"{_SCRATCH}*") if within else ():
            if stale not in self._scratches:
                remove_tree(stale)
        made = scratch_folder(parent, _SCRATCH, is_private=not within)
        self._scratches.append(folder := self._resources.enter_context(made))
        return folder

    def load(self, title: str, function: Callable[..., Any], parts: Sequence[tuple]) -> Partitions:
        from dsense.cluster.partitions import DaskPartitions

        return DaskPartitions(self._submitter, self.progress, []).loaded(title, function, parts)

    def run(
        self,
        title: str,
        function: Callable[..., Result],
        tasks: Iterable[Item],
        shared: Sequence[object],
    ) -> Iterator[tuple[Item, Result | Exception, float]]:
        if self.in_process:
            return _here(function, tasks, shared)
        return self._submitter.map(title, function, tasks, shared)


@contextmanager
def noting_lost_workers() -> Iterator[set[str]]:
    """Each cluster in this block adds, as it closes, the addresses of the workers that it lost."""
    token = _lost.set(lost := set[str]())
    try:
        yield lost
    finally:
        _lost.reset(token)


def _here(
    function: Callable[..., Result], tasks: Iterable[Item], shared: Sequence[object]
) -> Iterator[tuple[Item, Result | Exception, float]]:
    for task in tasks:
        started = time.perf_counter()
        # Not on the main thread, where Ctrl-C inside a C library's callback would be swallowed.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(copy_context().run, attempt, function, task, *shared).result()
        yield task, result, time.perf_counter() - started


def _bytes_in(size: str) -> int:
    from dask.utils import parse_bytes

    try:
        n_bytes = parse_bytes(size)
    except ValueError:
        raise DsenseError(f"{size!r} is not a size. Give one such as 4GB.") from None
    if n_bytes < _LEAST_BYTES:  # Dask would restart them for ever
        raise DsenseError(f"A worker cannot start in {n_bytes:,} bytes. Give a size such as 4GB.")
    return n_bytes


def current_client() -> "Client | None":
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.default_client()
    return None


def setting(key: str) -> Any:
    """None if Dask's configuration lacks it."""
    is_in_environment = any(name.startswith("DASK_") for name in os.environ)
    if not ("dask" in sys.modules or is_in_environment or any(map(os.path.exists, folders()))):
        return None
    import dask

    return dask.config.get(key, None)


def folders() -> set[str]:
    """Where Dask looks for files of settings, unless a variable says otherwise."""
    installed = (str(Path(prefix, "etc", "dask")) for prefix in (sys.prefix, *site.PREFIXES))
    return {"/etc/dask", *installed, os.path.expanduser("~/.config/dask")}  # noqa: PTH111 (never raises)
