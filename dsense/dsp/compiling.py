"""Decorators for loops that numba compiles at first use."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_is_uncompiled = ContextVar("is_uncompiled", default=False)


class _Kernel:
    """Stands for `numba.njit(function)`, without importing numba until that is needed."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        functools.update_wrapper(self, function)
        self._name = function.__qualname__
        self.py_func, self.targetoptions = function, options  # by these names numba inlines it

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self.dispatcher(*args, **named)

    def __reduce__(self) -> str:
        return self._name

    @functools.cached_property
    def dispatcher(self) -> Any:
        # numba's cache watches a kernel's own file, but not those of the steps that it calls.
        sources = (Path(each).read_bytes() for each in sorted(self._files()))
        self.py_func.__qualname__ = f"{self._name}_{zlib.crc32(b''.join(sources)):08x}"
        try:
            return _numba().njit(self.py_func, cache=True, **self.targetoptions)
        except RuntimeError:  # there is no folder that it may write to
            return _numba().njit(self.py_func, **self.targetoptions)

    def _files(self) -> set[str]:
        """Of the kernels that its module imports, and so on."""
        own, names = self.py_func.__module__, self.py_func.__globals__.values()
        steps = [x for x in names if isinstance(x, _Kernel) and x.py_func.__module__ != own]
        return {file for x in steps for file in (x.py_func.__code__.co_filename, *x._files())}

    @property
    def _numba_type_(self) -> Any:
        """Lets another kernel call this one."""
        return _numba().typeof(self.dispatcher)


class _Recursion(_Kernel):
    def __call__(self, *args: Any, **named: Any) -> Any:
        return (self.py_func if _is_uncompiled.get() else self.dispatcher)(*args, **named)


def compiled(**options: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator with the options of `numba.njit`. What it compiles is cached on disk."""
    return lambda function: _Kernel(function, **options)


kernel = compiled(fastmath=True, error_model="numpy", nogil=True)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a step of a kernel, whose options it takes."""
    return _Recursion(function, fastmath=True, error_model="numpy", inline="always")


def recursion(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel that can also run `uncompiled`, a frame at a time.

    Its inner loop is over `bins`, and it and its steps use only what NumPy does to whole arrays.
    With no fastmath, both ways round alike, and so give the same bits.
    """
    return _Recursion(function, error_model="numpy", nogil=True)


def bins(count: int) -> Iterable[Any]:
    """In a `recursion`: each index if it is compiled, and otherwise all of them at once."""
    return [slice(count)]


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run each `recursion` in NumPy, which on a little audio is quicker than loading numba."""
    token = _is_uncompiled.set(True)
    try:
        yield
    finally:
        _is_uncompiled.reset(token)


@functools.cache
def _numba() -> Any:
    import numba.extending

    numba.extending.overload(bins, inline="always", strict=False)(lambda count: _each_index)
    return numba


def _each_index(count: int) -> range:
    return range(count)
