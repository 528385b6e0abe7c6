"""The process that runs a member's function, so that a crash or a hang fails only one file.

It runs as a script and imports nothing from dsense. Each message is a line of JSON, followed by
float32 samples of one or more signals. The key "lengths" gives their numbers of samples.
"""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def send(pipe: IO[bytes], header: dict[str, Any], signals: Sequence[NDArray]) -> None:
    """Write one message: the JSON `header` and some (sample,) signals."""
    line = json.dumps({**header, "lengths": [len(each) for each in signals]}).encode() + b"\n"
    pipe.write(b"".join([line, *(each.astype(np.float32).tobytes() for each in signals)]))
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], list[NDArray]]:
    """Read one message. Raise EOFError if the other process has closed the pipe."""
    if not (line := pipe.readline()).endswith(b"\n"):
        raise EOFError
    header, signals = json.loads(line), []
    for length in header["lengths"]:
        if len(data := pipe.read(4 * length)) < 4 * length:
            raise EOFError
        signals.append(np.frombuffer(data, np.float32).copy())
    return header, signals


def _mono(returned: object) -> NDArray:
    output = np.asarray(returned)
    if output.dtype.kind not in "fi" or output.size != max(output.shape, default=-1):
        raise TypeError(f"expected mono samples, got {output.dtype} of shape {output.shape}")
    return output.ravel()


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
            header, signals = receive(requests)
        except EOFError:
            return
        try:
            function = function or _load(name)
            given = list(signals) if header["as_list"] else signals[0]
            returned = function(given, header["rate_hz"], **header["options"])
            returned = list(returned) if header["as_list"] else [returned]
            if len(returned) != len(signals):
                raise TypeError(f"expected a list of {len(signals)} signals, got {len(returned)}")
            outputs = [_mono(each) for each in returned]
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            send(replies, {"error": cause, "traceback": traceback.format_exc()}, [])
        else:
            send(replies, {}, outputs)


if __name__ == "__main__":
    _serve(sys.argv[1])
