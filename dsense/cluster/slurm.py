"""A Dask cluster whose workers are Slurm jobs."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security
from distributed.core import Status

from dsense.cluster.http import LOOPBACK, WORKER_WITHOUT_ROUTES, without_http_routes
from dsense.errors import DsenseError

_SQUEUE_SECONDS = 20
_ASKS_FOR_GPUS = re.compile(r"--gres\b.*gpu|--gpus|(^|\s)-G")
_LOOKS_PER_TIMEOUT, _TIMEOUTS_PER_RETRY = 4, 4
# Temporary files, which dask-jobqueue leaves to a garbage collection that may never come.
_KEY_FILES = {"_job_ca_file", "_job_cert", "_job_key"}


class _Job(SLURMJob):
    """Keeps sbatch's `refusal`. Raised, it would be lost, and the cluster could not close."""

    refusal = ""
    died_early = False
    """Whether the job ended before any of its workers connected."""

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            self.refusal = " ".join(str(error).rpartition("stderr:")[2].split()) or "no reason"
            self.status = Status.running


class _Cluster(SLURMCluster):
    job_cls = _Job
    failure = ""
    """Why no worker will ever come, if that is so."""

    def _new_worker_name(self, worker_number: int) -> str:
        """Dask would reuse an ended job's name, and then cancel its replacement as lost."""
        return f"dsense-{uuid.uuid4().hex[:12]}"


@contextmanager
def slurm_cluster(
    workers: int | None, memory_bytes: int | None, with_gpus: bool = False
) -> Iterator[SLURMCluster]:
    if not shutil.which("sbatch"):
        raise DsenseError("sbatch: no such program. Run this where Slurm's commands are.")
    options = slurm_options(workers, memory_bytes, with_gpus)
    with without_http_routes(*() if _wants_dashboard() else ["scheduler"]):
        cluster = _Cluster(**options)
    with ExitStack() as key_files, cluster:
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


def slurm_options(
    workers: int | None, memory_bytes: int | None, with_gpus: bool = False
) -> dict[str, Any]:
    """What dsense adds to `jobqueue.slurm` in Dask's configuration: one thread for each worker, and
    encryption, since the scheduler has to listen on the cluster's network."""
    cores = _own("cores") or 1
    has_keys = dask.config.get("distributed.comm.tls.ca-file", None)
    scheduler = {"dashboard_address": LOOPBACK, "dashboard": _wants_dashboard()}
    worker = ["--no-dashboard", "--dashboard-address", LOOPBACK]
    prologue = _own("job-script-prologue") or _own("env-extra") or ()
    directives = list(_own("job-extra-directives") or _own("job-extra") or ())
    if with_gpus and not any(_ASKS_FOR_GPUS.search(each) for each in directives):
        directives.append("--gres=gpu:1")
    return {
        "n_workers": workers or cores,
        "cores": cores,
        "processes": cores,
        "memory": memory_bytes * cores if memory_bytes else _own("memory") or f"{4 * cores}GB",
        "walltime": _own("walltime") or "12:00:00",
        "protocol": "tls://",
        "shared_temp_directory": _own("shared-temp-directory") or ".",  # for the keys
        "security": Security() if has_keys else Security.temporary(),
        "scheduler_options": scheduler | (_own("scheduler-options") or {}),
        "worker_extra_args": [*worker, *(_own("worker-extra-args") or ())],
        "job_extra_directives": directives,
        "job_script_prologue": [*prologue, WORKER_WITHOUT_ROUTES],
    }


def _wants_dashboard() -> bool:
    """Other users of a login node could read it, so there is none unless the user asks."""
    options = _own("scheduler-options") or {}
    return bool(options.get("dashboard", options.get("dashboard_address")))


def _own(name: str) -> Any:
    """The user's setting, however they spelt its name, and not dask-jobqueue's default."""
    key = f"jobqueue.slurm.{name}"
    value = dask.config.get(key, None)
    # Dask merges defaults into the settings, so only identity tells them from an equal value.
    defaults = (dask.config.get(key, None, dict(each)) for each in dask.config.defaults)
    return None if any(value is each for each in defaults) else value


def _refusal_of_all(cluster: _Cluster) -> str:
    """Empty if any job was accepted."""
    return min((job.refusal for job in cluster.workers.values()), default="")


async def _replace_ended_jobs(cluster: _Cluster) -> None:
    """Those whose workers have all gone, as they do at the walltime. Jobs that were refused or died
    early are tried again with them. Refused ones are also tried once there are no others.

    Dask's `adapt` counts workers, not jobs. It misses the end of a job of several, and keeps
    cancelling and resubmitting jobs if the count wanted is not a multiple of theirs.
    """
    timeout = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    n_jobs, seen_at = len(cluster.worker_spec), dict[str, float]()
    asked_at = time.monotonic()
    while cluster.status == Status.running:
        now = time.monotonic()
        for worker in map(str, cluster.observed):  # named as its job, perhaps with "-3" added
            names = {worker, worker.rpartition("-")[0]}
            seen_at |= dict.fromkeys(names & cluster.worker_spec.keys(), now)
        if now - asked_at > timeout:
            asked_at = now
            await _report_early_deaths(cluster, [x for x in cluster.workers if x not in seen_at])
        ended = [job for job, then in seen_at.items() if now - then > timeout]
        if ended or _refusal_of_all(cluster):
            seen_at = {job: then for job, then in seen_at.items() if job not in ended}
            failed = [name for name, x in cluster.workers.items() if x.refusal or x.died_early]
            await cluster.scale_down([*ended, *failed])
            cluster.scale(jobs=n_jobs)
            await asyncio.sleep(0 if ended else timeout * _TIMEOUTS_PER_RETRY)
        await asyncio.sleep(timeout / _LOOKS_PER_TIMEOUT)


async def _report_early_deaths(cluster: _Cluster, unseen: list[str]) -> None:
    """Of the `unseen` jobs, which have had no worker yet, find those that have left the queue."""
    jobs = [x for x in map(cluster.workers.get, unseen) if x and x.job_id and not x.died_early]
    queued = await asyncio.to_thread(_queued_ids) if jobs else None
    for job in (x for x in jobs if queued is not None and x.job_id not in queued):
        job.died_early = True
        log = f"in {job.log_directory}" if job.log_directory else f"slurm-{job.job_id}.out"
        message = (
            f"Slurm job {job.job_id} ended before its workers connected. "
            f"For the cause, read its log, {log}."
        )
        if all(each.refusal or each.died_early for each in cluster.workers.values()):
            cluster.failure = f"{message} No other job is left."
        else:
            logging.getLogger(__name__).error(message)


def _queued_ids() -> list[str] | None:
    """This user's pending and running jobs. None if Slurm does not answer."""
    words = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    # Variables such as SQUEUE_STATES would hide some jobs.
    environment = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            words,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
            timeout=_SQUEUE_SECONDS,
        ).stdout.split()
    return None
