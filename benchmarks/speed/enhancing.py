"""The bundled models and the networks, against noisereduce and the makers' files."""

import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import soundfile
from numpy.typing import NDArray
from race import Result, compared, in_turns
from threadpoolctl import threadpool_limits

import dsense
from dsense.cluster.cluster import Cluster
from dsense.dsp.levels import gain_to_level
from dsense.dsp.onnx_graph import open_session
from dsense.enhancers import Segment
from dsense.enhancers.networks import Dtln, Gtcrn, Network, UlUnas

Denoiser = Callable[[NDArray], NDArray]

TURNS = 3
FILES_FRAME_BY_FRAME = 24  # the peer is slow
SAME_DB = 60


def races(folder: Path) -> Iterator[Result]:
    paths = sorted((folder / "noisy").glob("*.flac"))
    few = paths[:: -(-len(paths) // FILES_FRAME_BY_FRAME)]
    for workers in (1, 2):
        yield _files_race("fast", f"noisereduce, pool of {workers}", _noisereduce, paths, workers)
    for kind in (Gtcrn, UlUnas, Dtln):
        yield _network_race(kind(), few)
    yield _files_race("best", "ulunas, frame by frame", _ulunas, few, workers=1)


def _files_race(
    model: str, peer: str, clean: Callable[[Path, Path], None], paths: Sequence[Path], workers: int
) -> Result:
    """Files in to files out. Start-up is starting the workers, which on both sides import dsense,
    and their first files."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(workers=workers) as cluster,
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _one_thread) as pool,
    ):

        def ours(files: Sequence[Path]) -> None:
            manifest = Path(tempfile.mkdtemp(dir=scratch), "files.csv")
            rows = (f'{each.stem},"{each.absolute()}"\n' for each in files)
            manifest.write_text("id,noisy\n" + "".join(rows), encoding="utf-8")
            out, client = manifest.with_name("out"), cluster.client
            outcome = dsense.enhance(manifest, out, model=model, client=client, progress=False)
            assert not outcome.failures, outcome.failures

        def theirs(files: Sequence[Path]) -> None:
            out = Path(tempfile.mkdtemp(dir=scratch))
            list(pool.map(clean, files, [out / each.name for each in files], chunksize=4))

        first = paths[: 1 + 16 * (workers - 1)]  # enough to reach every worker
        start_up = _wall_seconds(ours, first), _wall_seconds(theirs, first)
        turns = [(_wall_seconds(ours, paths), _wall_seconds(theirs, paths)) for _ in range(TURNS)]
    seconds = [statistics.median(each) for each in zip(*turns, strict=True)]
    work = f"enhance with {model}, {workers} worker{'s' * (workers > 1)}"
    return Result(work, peer, seconds[0], seconds[1], 1, start_up, _speeds(paths, seconds))


def _network_race(network: Network, paths: Sequence[Path]) -> Result:
    """Samples in to samples out. Start-up is loading the graphs."""
    ours, theirs = in_turns(
        lambda samples: network.enhance(Segment(samples)),
        lambda samples: _frame_by_frame(type(network))(samples),
        [soundfile.read(path, dtype="float32")[0] for path in paths],
    )
    pairs = zip(ours.outputs, theirs.outputs, strict=True)
    worst_db = -10 * np.log10(np.max([np.sum((x - y) ** 2) / np.sum(y**2) for x, y in pairs]))
    remark = f"{_speeds(paths, [ours.seconds, theirs.seconds])}; the same to {worst_db:.0f} dB"
    name, is_same = network.weights[0].network, bool(worst_db >= SAME_DB)
    return compared(name, "its file, frame by frame", ours, theirs, 3, remark, is_same)


def _noisereduce(source: Path, target: Path) -> None:
    import noisereduce  # only in its own workers, since it brings PyTorch

    samples, rate_hz = soundfile.read(source, dtype="float32")
    soundfile.write(target, noisereduce.reduce_noise(samples, rate_hz), rate_hz)


def _ulunas(source: Path, target: Path) -> None:
    samples, rate_hz = soundfile.read(source, dtype="float32")
    soundfile.write(target, _frame_by_frame(UlUnas)(samples), rate_hz)


@functools.cache
def _frame_by_frame(kind: type[Network]) -> Denoiser:
    """The makers' files as they are, on one thread and with all of ONNX Runtime's optimisations.
    They get our framing, so only the graphs are compared."""
    network = kind()
    sessions = [open_session(onnx.load(path)) for path in network.weight_files()]
    stages = [functools.partial(_each_frame, each, network.time_axis) for each in sessions]

    def denoise(samples: NDArray) -> NDArray:
        gain = gain_to_level(samples, network.level_dbfs)
        return network.stream(samples * gain, *stages) / gain

    return denoise


def _each_frame(session: Any, time_axis: int, frames: NDArray) -> NDArray:
    inputs, outputs = session.get_inputs(), []
    given, taken = ([each.name for each in ends] for ends in (inputs, session.get_outputs()))
    states = [np.zeros(each.shape, np.float32) for each in inputs[1:]]
    for frame in np.stack(np.split(frames, frames.shape[time_axis], time_axis)):
        output, *states = session.run(taken, dict(zip(given, [frame, *states], strict=True)))
        outputs.append(output)
    return np.concatenate(outputs, time_axis)


def _one_thread() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for what is yet to be loaded
    threadpool_limits(1)


def _wall_seconds(side: Callable[[Sequence[Path]], None], files: Sequence[Path]) -> float:
    """Not CPU time, since other processes do the work."""
    started = time.perf_counter()
    side(files)
    return time.perf_counter() - started


def _speeds(paths: Sequence[Path], seconds: Sequence[float]) -> str:
    ours, theirs = (sum(soundfile.info(path).duration for path in paths) / x for x in seconds)
    return f"{ours:.0f}x against {theirs:.0f}x real time"
