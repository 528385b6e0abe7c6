"""Writing several files at once. Most of the time for a small file is a wait for the disk."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

_THREADS = 8


def together(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(function, items))
