"""Starting or joining a Dask cluster, and checking before any work that its workers can do it."""

import copy
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin, Security, SpecCluster
from distributed.system import MEMORY_LIMIT

from dsense.cluster.forking import DASKS_ENVIRONMENT, own_search_path
from dsense.cluster.futures import GPU, Submitter, require_hope_of_workers
from dsense.cluster.http import without_http_routes
from dsense.errors import DeviceError, DsenseError, require_extra
from dsense.tasks.progress import Progress

_CONNECT_SECONDS, _LOOK_EVERY_SECONDS = 10, 0.2
_BYTES_FOR_A_WORKER = 10**9
# Measurements that only a dashboard shows. They would wake each process 150 times a second.
_UNWATCHED: dict[str, object] = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


def start(cluster: AbstractContextManager, resources: ExitStack) -> Client:
    cluster = resources.enter_context(cluster)
    client = resources.enter_context(Client(cluster, set_as_default=False))
    client.register_plugin(_NoSentTasks())
    return client


class _NoSentTasks(SchedulerPlugin):
    """Dask keeps its last 1,000 messages to each worker, with their tasks, which is 0.3 GB for each
    worker of a large job. Its one setting for that would also drop the events of `departures`."""

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        for worker in scheduler.stream_comms:
            self.add_worker(scheduler, worker)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        scheduler.stream_comms[worker].recent_message_log = deque(maxlen=0)


def join(address: str, resources: ExitStack) -> Client:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise DsenseError(
            f"{address}: no Dask scheduler answers ({error}). Start one with `dask scheduler`, and "
            f"give it and this command the same TLS settings; or leave out --scheduler."
        ) from None
    return resources.enter_context(client)


def local(
    workers: int | None, memory_bytes: int | None, dashboard: int | None, may_fork: bool
) -> LocalCluster:
    """Other users of this machine can reach its loopback ports, so only this run has the keys.

    It serves no pages, unless it is given a port for the `dashboard`.
    """
    silent = ["scheduler", "worker"] if dashboard is None else ["worker"]
    settings = dict(_UNWATCHED) if dashboard is None else {}
    forks = may_fork and dask.config.get("distributed.nanny.pre-spawn-environ") == DASKS_ENVIRONMENT
    if forks:  # None is this process's own method. Given "forkserver", Dask would import pandas.
        settings["distributed.worker.multiprocessing-method"] = None
    try:
        with without_http_routes(*silent), dask.config.set(settings):
            return LocalCluster(
                n_workers=workers or max(min(CPU_COUNT, MEMORY_LIMIT // _BYTES_FOR_A_WORKER), 1),
                threads_per_worker=1,
                memory_limit=memory_bytes or "auto",
                host="127.0.0.1",
                protocol="tls://",
                security=Security.temporary(),
                silence_logs=logging.ERROR,
                dashboard_address=f"127.0.0.1:{dashboard or 0}",
                scheduler_kwargs={"dashboard": dashboard is not None},
                env=own_search_path() if forks else {},
                config=copy.deepcopy(dask.config.config),  # for workers that restart later
            )
    except RuntimeError as error:
        raise DsenseError(
            f"the local workers did not start ({error}). They import the main script, so in a "
            f'script, call dsense under `if __name__ == "__main__":`.'
        ) from None


def slurm(
    workers: int | None, memory_bytes: int | None, with_gpus: bool
) -> AbstractContextManager[SpecCluster]:
    require_extra("Slurm", "slurm", "dask_jobqueue")
    from dsense.cluster.slurm import slurm_cluster

    return slurm_cluster(workers, memory_bytes, with_gpus)


def departures(client: Client) -> set[str]:
    """The workers that the scheduler remembers as having died, or as having left unannounced."""
    events = (event for _, event in client.get_events("all"))
    return {x["worker"] for x in events if x["action"] == "remove-worker" and not x["expected"]}


# As text, since a process that lacks dsense could not unpickle a function of ours.
_WHICH_DSENSE = """(
    __import__("dsense.build").build.name()
    if (find := __import__("importlib.util").util.find_spec)("dsense") and find("dsense.build")
    else "another dsense" if find("dsense") else "no dsense"
)"""
_NAMED = 5


def require_a_worker(client: Client, progress: Progress) -> None:
    if not client.nthreads():
        progress.say(f"Waiting for a worker to join {client.scheduler.address}.")
    since = time.monotonic()
    while not client.nthreads():
        require_hope_of_workers(client, since)
        time.sleep(_LOOK_EVERY_SECONDS)


def require_same_dsense(client: Client) -> None:
    ours = eval(_WHICH_DSENSE, {})
    found = {
        f"the worker {address}": str(each)
        for address, each in client.run(eval, _WHICH_DSENSE, {}, on_error="return").items()
    }
    found["the scheduler"] = client.run_on_scheduler(eval, _WHICH_DSENSE, {})
    _refuse({who: f"has {x}" for who, x in found.items() if x != ours}, f"Install {ours} there.")


def require_visible(client: Client, path: Path) -> None:
    answers = client.run(_problem_with, path, on_error="return")
    _refuse(
        {
            f"the worker {address}": f"cannot see {path} ({x})"
            for address, x in answers.items()
            if x
        },
        "Give every worker the same paths and credentials as this command, or use URLs.",
    )


def require_gpus(submitter: Submitter, checks: Sequence[Callable[[], object]]) -> None:
    """Run the checks on each worker that will run networks."""
    if not (workers := list(submitter.workers())):
        raise DeviceError(
            f"--device cuda: no worker of this cluster has the resource {GPU}. Start one for each "
            f"GPU, as in `CUDA_VISIBLE_DEVICES=0 dask worker ADDRESS --resources {GPU}=1`."
        )
    for check in checks:
        errors = submitter.client.run(submitter.task(check), workers=workers, on_error="return")
        if failed := [address for address in workers if isinstance(errors[address], Exception)]:
            which = f"{len(failed)} of {len(workers)} workers, such as {failed[0]}"
            raise DeviceError(f"{errors[failed[0]]} This is so on {which}.")


def _problem_with(path: Path) -> str:
    try:
        return "" if path.exists() else "no such file or folder"
    except Exception as error:  # each file system has its own
        return str(error)


def _refuse(problems: Mapping[str, str], fix: str) -> None:
    if lines := [f"{who} {what}" for who, what in sorted(problems.items())]:
        more = f"; and {len(lines) - _NAMED} more" if len(lines) > _NAMED else ""
        raise DsenseError(f"{'; '.join(lines[:_NAMED])}{more}. {fix}")
