"""A Python function as a member."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from numpy.typing import NDArray
from pydantic import Field, JsonValue

from dsense.enhancers import function_host
from dsense.enhancers.outside import BlackBox
from dsense.errors import DsenseError, MemberError
from dsense.tasks.processes import crashed, kill_tree, start, watched

_MOST_HOSTS = 16


class _Hosts(threading.local):
    """Each thread's processes, which keep what their functions loaded."""

    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen] = {}

    def stop(self, key: str) -> int:
        host = self.running.pop(key)
        with suppress(OSError), host:  # closes the pipes
            kill_tree(host)
        return host.returncode


_hosts = _Hosts()
os.register_at_fork(after_in_child=_hosts.__init__)  # type: ignore[misc]  # the pipes are the parent's


class Function(BlackBox):
    """`function` is "module:f" or "file.py:f", called as `f(samples, rate_hz, **options)`."""

    function: str = Field(pattern=r"^.+:[\w.]+$")
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def check(self) -> None:
        place = self.function.rpartition(":")[0]
        if not self.code_files():
            raise DsenseError(
                f"{place}: no such file in {self.directory}, and no such module. "
                f"Install it, or give the function as file.py:name."
            )

    def code_files(self) -> list[Path]:
        """The function's own file, found without running it."""
        place = self.function.rpartition(":")[0]
        if place.endswith(".py"):
            return [path] if (path := self.directory / place).is_file() else []
        top, *rest = place.split(".")
        spec = PathFinder.find_spec(top, [str(self.directory)])
        if top not in ("", "__main__") and not (spec and spec.origin):  # a bare folder comes last
            spec = find_spec(top) or spec
        for part in rest:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
        return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []

    def arguments(self) -> list[str]:
        return list(map(str, self.options.values()))

    def call(self, samples: NDArray) -> NDArray:
        host, request = self._host(), {"rate_hz": self.rate_hz, "options": self.options}
        assert host.stdin and host.stdout
        try:
            with watched(host, self.timeout_seconds):
                function_host.send(host.stdin, request, samples)
                header, output = function_host.receive(host.stdout)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                host.wait(5)  # for its own exit status
            raise crashed(_hosts.stop(self.instance_key)) from None
        if "error" in header:
            raise MemberError(f"it raised {header['error']}")
        return output

    def _host(self) -> subprocess.Popen:
        key, running = self.instance_key, _hosts.running
        if key in running and running[key].poll() is not None:
            _hosts.stop(key)
        if key not in running:
            if len(running) == _MOST_HOSTS:  # a long-lived worker sees many pipelines
                _hosts.stop(next(iter(running)))
            # -P keeps dsense's own module names from shadowing the function's imports.
            words = [sys.executable, "-P", function_host.__file__, self.function]
            running[key] = start(
                words, cwd=self.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        return running[key]
