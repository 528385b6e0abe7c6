"""The process that runs a member's function, so that a crash or a hang fails only one file.

It runs as a script and imports nothing from dsense. Each message is a line of JSON, followed by
float32 samples. The key "bytes" gives their size.
"""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def send(pipe: IO[bytes], header: dict[str, Any], samples: NDArray) -> None:
    """Write one message: the JSON `header` and (sample,) audio."""
    data = samples.astype(np.float32).tobytes()
    pipe.write(json.dumps({**header, "bytes": len(data)}).encode() + b"\n" + data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], NDArray]:
    """Read one message. Raise EOFError if the other process has closed the pipe."""
    header = json.loads(line) if (line := pipe.readline()).endswith(b"\n") else None
    if header is None or len(data := pipe.read(header["bytes"])) < header["bytes"]:
        raise EOFError
    return header, np.frombuffer(data, np.float32).copy()


def _load(name: str) -> Callable:
    place, _, attribute = name.rpartition(":")
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).absolute().parent if is_file else Path.cwd()))
    module = _run(Path(place).absolute()) if is_file else importlib.import_module(place)
    return attrgetter(attribute)(module)


def _run(path: Path) -> ModuleType:
    """Run a file as a module of the same name. Process pools and numba's cache need that name."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules.setdefault(path.stem, module)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _serve(name: str) -> None:
    # The function may use stdin and stdout, so the messages go through copies of them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nothing := os.open(os.devnull, os.O_RDWR), 0)
    if hasattr(os, "register_at_fork"):  # a child that kept them open would hide a crash
        pipes = (requests.fileno(), replies.fileno())
        os.register_at_fork(after_in_child=lambda: [os.dup2(nothing, pipe) for pipe in pipes])
    os.dup2(2, 1)
    faulthandler.enable()  # so that a crash in native code shows its traceback too
    function = None
    while True:
        try:
            header, samples = receive(requests)
        except EOFError:
            return
        try:
            function = function or _load(name)
            output = np.asarray(function(samples, header["rate_hz"], **header["options"]))
            if output.dtype.kind not in "fi" or output.size != max(output.shape, default=-1):
                raise TypeError(
                    f"expected mono samples, got {output.dtype} of shape {output.shape}"
                )
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            send(replies, {"error": cause, "traceback": traceback.format_exc()}, samples[:0])
        else:
            send(replies, {}, output.ravel())


if __name__ == "__main__":
    _serve(sys.argv[1])
