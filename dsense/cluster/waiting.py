"""Waiting for futures without hanging, and saying in the user's terms why one has no result."""

import queue
import time
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker

from dsense.errors import DsenseError
from dsense.tasks.workers import WorkerDiedError

_PATIENCE_SECONDS = 20
_MORE_MEMORY = "Give each more, with a higher --memory-limit or fewer --workers."


def patience_for_workers() -> float:
    """In seconds; long, since a batch queue can be."""
    return parse_timedelta(dask.config.get("dsense.no-workers-timeout", "6h"))


def no_workers() -> DsenseError:
    return DsenseError(
        f"the cluster has had no worker for {patience_for_workers():g} s. Start some, or raise "
        f"dsense.no-workers-timeout in Dask's configuration."
    )


class Finishing:
    """Hands back the futures added to it, as they finish."""

    def __init__(self, client: Client) -> None:
        self._client, self._finished = client, queue.SimpleQueue[Future]()

    def add(self, future: Future) -> Future:
        future.add_done_callback(self._finished.put)
        return future

    def next(self) -> Future:
        future, was_stalled, staffed_at = None, False, time.monotonic()
        while True:
            try:
                future = future or self._finished.get(timeout=_PATIENCE_SECONDS)
                if not future.done():  # its result went with its worker, and is being made again
                    future.exception(timeout=_PATIENCE_SECONDS)
                break
            except (queue.Empty, TimeoutError):
                # Dask pauses a worker that is short of memory, for ever if it has none to spill.
                workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
                is_stalled = {worker["status"] for worker in workers} == {"paused"}
                if is_stalled and was_stalled:
                    raise DsenseError(f"every worker is out of memory. {_MORE_MEMORY}") from None
                was_stalled, staffed_at = is_stalled, time.monotonic() if workers else staffed_at
                if time.monotonic() - staffed_at > patience_for_workers():
                    raise no_workers() from None
        if future.cancelled():
            raise DsenseError(
                "the Dask scheduler was lost, or cancelled the work. Run the command again."
            )
        return future


def error_of(future: Future) -> Exception | None:
    """What a finished future raised."""
    error = future.exception()
    return _workers_died() if isinstance(error, KilledWorker) else error


def fetched(future: Future) -> Any:
    """A finished future's result. If its worker has just died, it is made again, which may fail."""
    try:
        return future.result()
    except KilledWorker:
        raise _workers_died() from None


def result_of(client: Client, future: Future) -> Any:
    finishing = Finishing(client)
    finishing.add(future)
    return fetched(finishing.next())


def _workers_died() -> WorkerDiedError:
    return WorkerDiedError(f"workers kept dying, most likely for lack of memory. {_MORE_MEMORY}")
