"""Starting a Dask cluster, locally or through Slurm, or joining one."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, SpecCluster
from distributed.system import MEMORY_LIMIT

from dsense.errors import DsenseError, require_extra

_CONNECT_SECONDS = 10
_BYTES_FOR_A_WORKER = 10**9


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
            n_workers=workers or max(min(CPU_COUNT, MEMORY_LIMIT // _BYTES_FOR_A_WORKER), 1),
            threads_per_worker=1,
            memory_limit=memory_bytes or "auto",
            host="127.0.0.1",
            protocol="tls://" if is_encrypted else "tcp://",
            silence_logs=logging.ERROR,
            dashboard_address="127.0.0.1:0",  # even with none, it would serve every interface
            scheduler_kwargs={"dashboard": False},  # nobody is told its port
        )
    except RuntimeError as error:
        raise DsenseError(
            f"the local workers did not start ({error}). They import the main script, so in a "
            f'script, call dsense under `if __name__ == "__main__":`.'
        ) from None


def _slurm(workers: int | None, memory_bytes: int | None) -> AbstractContextManager[SpecCluster]:
    require_extra("Slurm", "slurm", "dask_jobqueue")
    from dsense.cluster.slurm import slurm_cluster

    return slurm_cluster(workers, memory_bytes)


_KINDS: dict[str, Callable[..., AbstractContextManager]] = {"local": _local, "slurm": _slurm}
