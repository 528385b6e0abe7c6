"""Decorators for loops that numba compiles. numba is slow to import, so that waits for a call."""

import functools
import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FunctionType
from typing import Any

_is_uncompiled = ContextVar("is_uncompiled", default=False)


class _Kernel:
    """A function that is handed to `numba.njit` on its first call."""

    def __init__(self, function: Callable, runs_in_numpy: bool, options: dict[str, object]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._runs_in_numpy, self._options = function, runs_in_numpy, options

    def __call__(self, *args: Any, **named: Any) -> Any:
        in_numpy = self._runs_in_numpy and _is_uncompiled.get()
        return (self._function if in_numpy else self.jitted)(*args, **named)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    @functools.cached_property
    def jitted(self) -> Any:
        """numba's version of a copy of the function, which calls numba's version of each kernel.

        Nothing that is shared is changed here, so several threads may arrive at once.
        """
        import numba

        function = self._function
        used = inspect.getclosurevars(function).globals
        steps = {name: each.jitted for name, each in used.items() if isinstance(each, _Kernel)}
        ranges = {name: range for name, each in used.items() if each is bins}
        names = function.__globals__ | steps | ranges
        copy = FunctionType(
            function.__code__, names, None, function.__defaults__, function.__closure__
        )
        # numba's cache notices a change only in the kernel's own file. So the kernel's name
        # includes a checksum of the other files.
        sources = b"".join(Path(each).read_bytes() for each in sorted(self._imported_files()))
        copy.__qualname__ = f"{function.__qualname__}_{zlib.crc32(sources):08x}"
        try:
            return numba.njit(copy, cache=True, **self._options)
        except RuntimeError:  # numba found no folder where it may write its cache
            return numba.njit(copy, **self._options)

    def _imported_files(self) -> set[str]:
        """The files of the kernels that this kernel's module imports, directly or not."""
        files = set()
        for each in list(self._function.__globals__.values()):
            if isinstance(each, _Kernel) and each.__module__ != self.__module__:
                files |= {inspect.getfile(each._function), *each._imported_files()}
        return files


def compiled(*, runs_in_numpy: bool = False, **options: object) -> Callable[[Callable], Callable]:
    """Make a decorator that compiles with these options of `numba.njit`, and caches on disk.

    A compiled function calls another by its bare name: `log(x)`, not `fast_math.log(x)`.
    With `runs_in_numpy`, the function runs as plain Python inside `uncompiled()`.
    """
    return lambda function: _Kernel(function, runs_in_numpy, options)


kernel = compiled(fastmath=True, error_model="numpy", nogil=True)
"""Decorates a loop over arrays."""

inline = compiled(runs_in_numpy=True, fastmath=True, error_model="numpy", inline="always")
"""Decorates a step of a kernel. The step is compiled with the options of that kernel."""

recursion = compiled(runs_in_numpy=True, error_model="numpy", nogil=True)
"""Decorates a loop over frames that NumPy can also run. Its inner loops must be over `bins`.
There is no fastmath, so both ways give the same bits."""


def load_compiler() -> None:
    """Do now what delays the first kernel of a process, even one that is in the cache."""
    import numba

    numba.njit("void()")(lambda: None)


def bins(count: int) -> Iterable[Any]:
    """Loop over frequency bins in a `recursion`: `range(count)` in numba, one slice in NumPy."""
    return [slice(count)]


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run each `recursion` in NumPy. For a little audio, that is faster than importing numba."""
    token = _is_uncompiled.set(True)
    try:
        yield
    finally:
        _is_uncompiled.reset(token)
