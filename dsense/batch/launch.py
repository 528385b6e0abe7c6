"""Starting a Dask cluster, locally or through Slurm, or joining one."""

import logging
import shutil
from contextlib import ExitStack
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from dsense.errors import DsenseError
from dsense.settings import unknown

_CONNECT_SECONDS = 10
_LOOPBACK = {"dashboard_address": "127.0.0.1:0"}  # by default it would listen on every interface


def checked_kind(kind: str | None) -> str:
    """By default, the setting `dsense.cluster` in Dask's configuration."""
    kind = str(kind or dask.config.get("dsense.cluster", "local")).lower()
    if kind not in _KINDS:
        raise DsenseError(unknown("cluster", kind, _KINDS))
    return kind


def start(kind: str, workers: int | None, memory_bytes: int | None, resources: ExitStack) -> Client:
    cluster = resources.enter_context(_KINDS[kind](workers, memory_bytes))
    return resources.enter_context(Client(cluster, set_as_default=False))


def join(address: str, resources: ExitStack) -> Client:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise DsenseError(
            f"{address}: no Dask scheduler answers ({error}). Start one with `dask scheduler`, and "
            f"give it and this command the same TLS settings; or leave out --scheduler."
        ) from None
    return resources.enter_context(client)


def _local(workers: int | None, memory_bytes: int | None) -> LocalCluster:
    is_encrypted = dask.config.get("distributed.comm.require-encryption", False)
    try:
        return LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=memory_bytes or "auto",
            host="127.0.0.1",
            protocol="tls://" if is_encrypted else "tcp://",
            silence_logs=logging.ERROR,
            **_LOOPBACK,
        )
    except RuntimeError as error:
        raise DsenseError(
            f"the local workers did not start ({error}). They import the main script, so in a "
            f'script, call dsense under `if __name__ == "__main__":`.'
        ) from None


def slurm_options(workers: int | None, memory_bytes: int | None) -> dict[str, Any]:
    """What dsense adds to `jobqueue.slurm` in Dask's configuration: one thread for each worker, and
    encryption, since the scheduler has to listen on the cluster's network."""
    own = dask.config.get("jobqueue.slurm", {})
    cores = own.get("cores") or 1
    has_keys = dask.config.get("distributed.comm.tls.ca-file", None)
    return {
        "n_workers": workers or cores,
        "cores": cores,
        "processes": cores,
        "memory": memory_bytes * cores if memory_bytes else own.get("memory") or f"{4 * cores}GB",
        "walltime": own.get("walltime") if own.get("walltime") != "00:30:00" else "12:00:00",
        "protocol": "tls://",
        "shared_temp_directory": own.get("shared-temp-directory") or ".",  # for the keys
        "security": Security() if has_keys else Security.temporary(),
        "scheduler_options": _LOOPBACK | (own.get("scheduler-options") or {}),
    }


def _slurm(workers: int | None, memory_bytes: int | None) -> Any:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise DsenseError('Slurm needs an extra: pip install "dsense[slurm]"') from None
    if not shutil.which("sbatch"):
        raise DsenseError("sbatch: no such program. Run this where Slurm's commands are.")
    cluster = SLURMCluster(**(options := slurm_options(workers, memory_bytes)))
    cluster.adapt(minimum=options["n_workers"], maximum=options["n_workers"])  # replaces ended jobs
    return cluster


_KINDS = {"local": _local, "slurm": _slurm}
