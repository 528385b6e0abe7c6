"""Dask's HTTP servers, which cannot be turned off and ask for no key.

By default they show logs, tasks and call stacks to anyone who connects.
"""

import dask

LOOPBACK = "127.0.0.1:0"  # without an address, a server would listen on every interface
WORKER_WITHOUT_ROUTES = "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"
"""A shell command, for the workers that a script starts."""


def without_http_routes(*roles: str) -> dask.config.set:
    """A "scheduler" or a "worker" that starts within this block serves no pages."""
    return dask.config.set({f"distributed.{role}.http.routes": [] for role in roles})
