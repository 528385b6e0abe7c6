"""The whole `enhance` command, start-up included, against noisereduce in a pool that is warm."""

import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from race import RATE_HZ, Result
from threadpoolctl import threadpool_limits

from dsense.dsp.resampling import resample

WORKERS = 2
COMMAND = ["-m", "dsense", "enhance", "--workers", str(WORKERS)]
CALL = ["-c", f"import sys, dsense; dsense.enhance(*sys.argv[1:], workers={WORKERS})"]


class Shape(NamedTuple):
    """A corpus. With no `file_seconds`, its files are the given ones, repeated."""

    name: str
    file_seconds: int | None = None
    minutes: int = 60
    rate_hz: int = RATE_HZ
    n_channels: int = 1
    suffix: str = ".flac"


RACES = [  # and the number of turns
    (Shape("an hour of clips"), COMMAND, 5),
    (Shape("the same, from Python"), CALL, 3),
    (Shape("an hour of 1 s clips", 1), COMMAND, 1),
    (Shape("two files of 30 minutes", 1_800), COMMAND, 1),
    (Shape("an hour of MP3 clips", 6, suffix=".mp3"), COMMAND, 1),
    (Shape("15 min of 48 kHz stereo", 30, 15, 48_000, 2, ".wav"), COMMAND, 1),
]


def races(folder: Path) -> Iterator[Result]:
    paths = sorted((folder / "noisy").glob("*.flac"))
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), _one_thread) as pool:
        for shape, program, n_turns in RACES:
            with tempfile.TemporaryDirectory() as scratch:
                _write_corpus(paths, shape, corpus := Path(scratch, "in"))
                ours, theirs = _race(corpus, program, pool, n_turns)
            speeds = (60 * shape.minutes / each for each in (ours, theirs))
            remark = "{:.0f}x against {:.0f}x real time".format(*speeds)
            yield Result(f"fast: {shape.name}", "noisereduce, warm", ours, theirs, 2, remark=remark)


def _race(corpus: Path, program: list[str], pool: ProcessPoolExecutor, n_turns: int) -> list[float]:
    """The median wall seconds of each side, after one small job to fill the caches."""
    files = sorted(corpus.iterdir())

    def ours(source: Path = corpus) -> None:
        out = tempfile.mkdtemp(dir=corpus.parent)
        subprocess.run([sys.executable, *program, source, out], check=True, capture_output=True)

    def theirs(sources: list[Path] = files) -> None:
        out = Path(tempfile.mkdtemp(dir=corpus.parent))
        targets = [
            out / each.with_suffix(each.suffix.replace("mp3", "flac")).name for each in sources
        ]
        list(pool.map(_noisereduce, sources, targets, chunksize=1 + len(sources) // 100))

    if n_turns > 1:
        ours(files[0])
        theirs(files[:50])
    turns = [(_wall_seconds(ours), _wall_seconds(theirs)) for _ in range(n_turns)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


def _write_corpus(paths: list[Path], shape: Shape, folder: Path) -> None:
    clips = [resample(*soundfile.read(each, dtype="float32"), shape.rate_hz) for each in paths]
    samples = np.resize(np.concatenate(clips), 60 * shape.minutes * shape.rate_hz)
    if shape.n_channels == 2:  # as a second microphone hears it
        samples = np.stack([samples, 0.8 * np.roll(samples, 10)], axis=1)
    sizes = [shape.file_seconds * shape.rate_hz] if shape.file_seconds else map(len, clips)
    ends = itertools.takewhile(len(samples).__gt__, itertools.accumulate(itertools.cycle(sizes)))
    folder.mkdir()
    for number, piece in enumerate(np.split(samples, list(ends))):
        soundfile.write(folder / f"{number}{shape.suffix}", piece, shape.rate_hz)


def _noisereduce(source: Path, target: Path) -> None:
    import noisereduce  # only in its own workers, since it brings PyTorch

    samples, rate_hz = soundfile.read(source, dtype="float32")
    soundfile.write(target, noisereduce.reduce_noise(samples.T, rate_hz).T, rate_hz)


def _one_thread() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for what is yet to be loaded
    threadpool_limits(1)


def _wall_seconds(side: Callable[[], None]) -> float:
    """Not CPU time, since other processes do the work."""
    started = time.perf_counter()
    side()
    return time.perf_counter() - started
