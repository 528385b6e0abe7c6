"""Timing dsense and a peer on the same inputs, in turns."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import soundfile
from numpy.typing import NDArray

from dsense.dsp.resampling import resample

Work = Callable[[Any], Any]

RATE_HZ = 16_000


@dataclass(frozen=True)
class Result:
    """`start_up_seconds` is ours and the peer's. `is_same` is false if their outputs disagree."""

    work: str
    peer: str
    ours_seconds: float
    peer_seconds: float
    target: float
    start_up_seconds: tuple[float, float] = (0, 0)
    remark: str = ""
    is_same: bool = True

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.ours_seconds

    @property
    def is_met(self) -> bool:
        return self.is_same and self.ratio >= self.target


@dataclass(frozen=True)
class Side:
    """One side's outputs, and its time for them. Start-up is what its first call took extra."""

    outputs: Sequence[Any]
    seconds: float
    start_up_seconds: float


def timed(work: Callable[..., Any], *args: object) -> tuple[Any, float]:
    """The result, and the CPU seconds that it took, which other jobs disturb least."""
    started = time.process_time()
    return work(*args), time.process_time() - started


def in_turns(ours: Work, peer: Work, inputs: Sequence[Any]) -> list[Side]:
    """Give each input to both before the next, so that a slow spell falls on both."""
    turns = [(timed(ours, each), timed(peer, each)) for each in [inputs[0], *inputs]]
    sides = []
    for (_, cold_seconds), *calls in zip(*turns, strict=True):
        outputs, seconds = zip(*calls, strict=True)
        sides.append(Side(outputs, sum(seconds), max(cold_seconds - seconds[0], 0)))
    return sides


def compared(
    work: str,
    peer: str,
    ours: Side,
    theirs: Side,
    target: float,
    remark: str = "",
    is_same: bool = True,
) -> Result:
    start_up = ours.start_up_seconds, theirs.start_up_seconds
    return Result(work, peer, ours.seconds, theirs.seconds, target, start_up, remark, is_same)


def read_pairs(folder: Path, most: int, rate_hz: int = RATE_HZ) -> list[tuple[NDArray, NDArray]]:
    """The first noisy and clean mono recordings, as float32 (sample,)."""

    def read(path: Path) -> NDArray:
        return resample(*soundfile.read(path, dtype="float32"), rate_hz)

    paths = sorted((folder / "noisy").glob("*.flac"))[:most]
    return [(read(path), read(folder / "clean" / path.name)) for path in paths]
