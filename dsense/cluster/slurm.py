"""A Dask cluster whose workers are Slurm jobs."""

import asyncio
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.utils import parse_timedelta
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security
from distributed.core import Status

from dsense.errors import DsenseError

_LOOPBACK = "127.0.0.1:0"  # by default, each dashboard would listen on every interface
_LOOKS_PER_TIMEOUT, _TIMEOUTS_PER_RETRY = 4, 4
# Temporary files, which dask-jobqueue leaves to a garbage collection that may never come.
_KEY_FILES = {"_job_ca_file", "_job_cert", "_job_key"}


class _Job(SLURMJob):
    """Keeps sbatch's `refusal`. Raised, it would be lost, and the cluster could not close."""

    refusal = ""

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            self.refusal = " ".join(str(error).rpartition("stderr:")[2].split()) or "no reason"
            self.status = Status.running


class _Cluster(SLURMCluster):
    job_cls = _Job

    def _new_worker_name(self, worker_number: int) -> str:
        """Dask would reuse an ended job's name, and then cancel its replacement as lost."""
        return f"dsense-{uuid.uuid4().hex[:12]}"


@contextmanager
def slurm_cluster(workers: int | None, memory_bytes: int | None) -> Iterator[SLURMCluster]:
    if not shutil.which("sbatch"):
        raise DsenseError("sbatch: no such program. Run this where Slurm's commands are.")
    options = slurm_options(workers, memory_bytes)
    with ExitStack() as key_files, _Cluster(**options) as cluster:
        for name in _KEY_FILES & vars(cluster).keys():
            key_files.enter_context(getattr(cluster, name))
        cluster.sync(lambda: cluster)  # awaiting it waits for the submissions
        if refusal := _refusal_of_all(cluster):
            raise DsenseError(
                f"Slurm refused the workers' jobs ({refusal}). Correct jobqueue.slurm in Dask's "
                f"configuration."
            )
        cluster.loop.add_callback(_replace_ended_jobs, cluster)
        yield cluster


def slurm_options(workers: int | None, memory_bytes: int | None) -> dict[str, Any]:
    """What dsense adds to `jobqueue.slurm` in Dask's configuration: one thread for each worker, and
    encryption, since the scheduler has to listen on the cluster's network."""
    cores = _own("cores") or 1
    has_keys = dask.config.get("distributed.comm.tls.ca-file", None)
    return {
        "n_workers": workers or cores,
        "cores": cores,
        "processes": cores,
        "memory": memory_bytes * cores if memory_bytes else _own("memory") or f"{4 * cores}GB",
        "walltime": _own("walltime") or "12:00:00",
        "protocol": "tls://",
        "shared_temp_directory": _own("shared-temp-directory") or ".",  # for the keys
        "security": Security() if has_keys else Security.temporary(),
        "scheduler_options": {"dashboard_address": _LOOPBACK} | (_own("scheduler-options") or {}),
        "worker_extra_args": ["--dashboard-address", _LOOPBACK, *(_own("worker-extra-args") or ())],
    }


def _own(name: str) -> Any:
    """The user's setting, however they spelt its name, and not dask-jobqueue's default."""
    key = f"jobqueue.slurm.{name}"
    value = dask.config.get(key, None)
    # Dask merges defaults into the settings, so only identity tells them from an equal value.
    defaults = (dask.config.get(key, None, dict(each)) for each in dask.config.defaults)
    return None if any(value is each for each in defaults) else value


def _refusal_of_all(cluster: SLURMCluster) -> str:
    """Empty if any job was accepted."""
    return min((job.refusal for job in cluster.workers.values()), default="")


async def _replace_ended_jobs(cluster: SLURMCluster) -> None:
    """Those whose workers have all gone, as they do at the walltime. Refused ones are tried again
    with them, since a quota may have freed, or once there are no others.

    Dask's `adapt` counts workers, not jobs. It misses the end of a job of several, and keeps
    cancelling and resubmitting jobs if the count wanted is not a multiple of theirs.
    """
    timeout = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    n_jobs, seen_at = len(cluster.worker_spec), dict[str, float]()
    while cluster.status == Status.running:
        now = time.monotonic()
        for worker in map(str, cluster.observed):  # named as its job, perhaps with "-3" added
            names = {worker, worker.rpartition("-")[0]}
            seen_at |= dict.fromkeys(names & cluster.worker_spec.keys(), now)
        ended = [job for job, then in seen_at.items() if now - then > timeout]
        if ended or _refusal_of_all(cluster):
            seen_at = {job: then for job, then in seen_at.items() if job not in ended}
            refused = [name for name, job in cluster.workers.items() if job.refusal]
            await cluster.scale_down([*ended, *refused])
            cluster.scale(jobs=n_jobs)
            await asyncio.sleep(0 if ended else timeout * _TIMEOUTS_PER_RETRY)
        await asyncio.sleep(timeout / _LOOKS_PER_TIMEOUT)
