"""An enhancer that is a Python function. It runs in a process of its own, called its host."""

import hashlib
import os
import subprocess
import sys
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from numpy.typing import NDArray
from pydantic import Field, JsonValue

from dsense.enhancers import function_host
from dsense.enhancers.outside import BlackBox
from dsense.errors import DsenseError, MemberError
from dsense.fs.user_code import fingerprints, module_file
from dsense.tasks.processes import crashed, kill_tree, start, watched

_MOST_HOSTS = 16


class _Hosts(threading.local):
    """Each thread's hosts. They stay alive between calls, so that weights load only once."""

    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen] = {}
        self.ahead: dict[str, dict[bytes, NDArray]] = {}  # by host, outputs by their input's hash

    def stop(self, key: str) -> int:
        host = self.running.pop(key)
        self.ahead.pop(key, None)
        with suppress(OSError), host:  # closes the pipes
            kill_tree(host)
        return host.returncode


_hosts = _Hosts()
# A forked child starts its own hosts, because the pipes belong to its parent.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hosts.__init__)  # type: ignore[misc]


class Hosted(BlackBox):
    """A member that a Python function runs in a host, with limits on its time and memory."""

    @abstractmethod
    def entry(self) -> tuple[str, Path]:
        """Return the function, as "module:f" or "file.py:f", and the host's working directory."""

    def failure(self, cause: str, traceback: str) -> MemberError:
        """Return the error for an exception in the function. `cause` is "Type: message"."""
        error = MemberError(f"it raised {cause}")
        error.add_note(traceback)
        return error

    def ask(self, samples: NDArray, options: dict[str, JsonValue]) -> NDArray:
        """Return what the function makes of (sample,) audio, given these keyword arguments."""
        return self._exchange([samples], options, as_list=False)[0]

    def _exchange(
        self, signals: Sequence[NDArray], options: dict[str, JsonValue], *, as_list: bool
    ) -> list[NDArray]:
        host = self._host()
        request = {"rate_hz": self.rate_hz, "options": options, "as_list": as_list}
        assert host.stdin and host.stdout
        try:
            with watched(host, self.timeout_seconds):
                function_host.send(host.stdin, request, signals)
                header, outputs = function_host.receive(host.stdout)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                host.wait(5)  # so that we report its own exit status, and not our kill
            raise crashed(_hosts.stop(self.instance_key)) from None
        if "error" in header:
            raise self.failure(header["error"], header["traceback"])
        return outputs

    def _host(self) -> subprocess.Popen:
        key, running = self.instance_key, _hosts.running
        if key in running and running[key].poll() is not None:
            _hosts.stop(key)
        if key not in running:
            if len(running) == _MOST_HOSTS:  # a long-lived worker sees many pipelines
                _hosts.stop(next(iter(running)))
            function, directory = self.entry()
            # -P keeps dsense's own module names from shadowing the function's imports.
            words = [sys.executable, "-P", function_host.__file__, function]
            running[key] = start(
                words, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        return running[key]


class Function(Hosted):
    """`function` is "module:f" or "file.py:f", called as `f(samples, rate_hz, **options)`.

    With a `batch_size`, it takes a list of up to that many signals instead, and returns a list.
    """

    function: str = Field(pattern=r"^.+:[\w.]+$")
    options: dict[str, JsonValue] = Field(default_factory=dict)
    batch_size: int | None = Field(default=None, ge=1, exclude=True)  # it changes no output

    def check(self) -> None:
        if not self._file():
            raise DsenseError(
                f"{self._place}: no such file in {self.directory}, and no such module. "
                f"Install it, or give the function as file.py:name."
            )

    def fingerprints(self) -> list[object]:
        modules = [] if self._place.endswith(".py") else [self._place]
        strings = (value for _, value in _values_in(self.options) if isinstance(value, str))
        words = [str(self._file() or ""), *strings]
        return fingerprints(words, self.directory, modules)

    def arguments(self) -> Iterator[tuple[str, str]]:
        return ((name, str(value)) for name, value in _values_in(self.options))

    def entry(self) -> tuple[str, Path]:
        return self.function, self.directory

    def call(self, samples: NDArray) -> tuple[NDArray, int]:
        if not self.batch_size:
            return self.ask(samples, self.options), self.rate_hz
        output = _hosts.ahead.get(self.instance_key, {}).pop(_hash(samples), None)
        if output is None:
            [output] = self._exchange([samples], self.options, as_list=True)
        return output, self.rate_hz

    def run_ahead(self, inputs: Sequence[NDArray]) -> None:
        """Run the function in batches on the (sample,) `inputs` that `enhance` will get next.

        A batch that fails is dropped. Its inputs are then run alone, so only a bad one fails.
        """
        assert self.batch_size
        outputs, waiting = dict[bytes, NDArray](), []
        with suppress(MemberError):
            delay_seconds = self._calibration().delay_seconds
            waiting = [self._prepared(each, delay_seconds)[0] for each in inputs if each.any()]
        waiting.sort(key=len)  # so that the function has little to pad
        for first in range(0, len(waiting), self.batch_size):
            batch = waiting[first : first + self.batch_size]
            with suppress(MemberError):
                made = self._exchange(batch, self.options, as_list=True)
                outputs |= zip(map(_hash, batch), made, strict=True)
        _hosts.ahead[self.instance_key] = outputs

    @property
    def _place(self) -> str:
        return self.function.rpartition(":")[0]

    def _file(self) -> Path | None:
        if not self._place.endswith(".py"):
            return module_file(self._place, self.directory)
        return path.absolute() if (path := self.directory / self._place).is_file() else None


def _hash(samples: NDArray) -> bytes:
    return hashlib.sha256(samples.tobytes()).digest()


def _values_in(value: JsonValue, name: str = "") -> Iterator[tuple[str, JsonValue]]:
    """Each single value at any depth, after the keys that lead to it."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _values_in(value[key], f"{name}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _values_in(each, name)
    else:
        yield name, value
