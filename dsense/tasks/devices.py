"""The device on which networks run. It is set around a task, and read where a network is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_device = ContextVar("device", default="cpu")


def current_device() -> str:
    """Either "cpu" or "cuda". A cache of loaded networks must have it in its key."""
    return _device.get()


@contextmanager
def on_device(device: str) -> Iterator[None]:
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)
