"""The bundled models and the networks, against noisereduce and the makers' files."""

import functools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnxruntime
import soundfile
from numpy.typing import NDArray
from race import Result
from threadpoolctl import threadpool_limits

import dsense
from dsense.batch.cluster import Cluster
from dsense.enhancers import Segment
from dsense.enhancers.alignment import gain_to_level
from dsense.enhancers.networks import Dtln, Gtcrn, Network, UlUnas

T = TypeVar("T")
Denoiser = Callable[[NDArray], NDArray]

TURNS = 3
FILES_FRAME_BY_FRAME = 24  # the peer is slow
SAME_DB = 60


def races(folder: Path) -> Iterator[Result]:
    paths = sorted((folder / "noisy").glob("*.flac"))
    few = paths[:: -(-len(paths) // FILES_FRAME_BY_FRAME)]
    with threadpool_limits(1):
        for workers in (1, 2):
            peer = f"noisereduce, pool of {workers}"
            yield _files_race("fast", peer, _noisereduce, paths, workers)
        for kind in (Gtcrn, UlUnas, Dtln):
            yield _network_race(kind(), few)
        yield _files_race("best", "ulunas, frame by frame", _ulunas, few, workers=1)


def _files_race(
    model: str, peer: str, clean: Callable[[Path, Path], None], paths: Sequence[Path], workers: int
) -> Result:
    """Files in to files out. Start-up is the workers' and their first files'."""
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
        start_up = _timed(ours, first)[1], _timed(theirs, first)[1]
        turns = [(_timed(ours, paths)[1], _timed(theirs, paths)[1]) for _ in range(TURNS)]
    seconds = [statistics.median(each) for each in zip(*turns, strict=True)]
    work = f"enhance with {model}, {workers} worker{'s' * (workers > 1)}"
    return Result(work, peer, seconds[0], seconds[1], 1, start_up, _speeds(paths, seconds))


def _network_race(network: Network, paths: Sequence[Path]) -> Result:
    """Samples in to samples out, in turns on each file. Start-up is loading the graphs."""
    sides: list[Denoiser] = [
        lambda samples: network.enhance([Segment("", 0, 0, samples)])[0],
        lambda samples: _frame_by_frame(type(network))(samples),
    ]
    ours_start, peer_start = (_timed(side, np.ones(1, np.float32))[1] for side in sides)
    seconds, agreement_db = [0.0, 0.0], np.inf
    for path in paths:
        samples, _ = soundfile.read(path, dtype="float32")
        (ours, ours_seconds), (theirs, peer_seconds) = (_timed(side, samples) for side in sides)
        seconds = [seconds[0] + ours_seconds, seconds[1] + peer_seconds]
        error = np.sum((ours - theirs) ** 2) / np.sum(theirs**2)
        agreement_db = np.minimum(agreement_db, -10 * np.log10(error))
    return Result(
        network.weights[0].network,
        "its file, frame by frame",
        seconds[0],
        seconds[1],
        3,
        (ours_start, peer_start),
        f"{_speeds(paths, seconds)}; the same to {agreement_db:.0f} dB",
        is_same=bool(agreement_db >= SAME_DB),
    )


def _noisereduce(source: Path, target: Path) -> None:
    import noisereduce  # only in its own workers, since it brings PyTorch

    samples, rate_hz = soundfile.read(source, dtype="float32")
    soundfile.write(target, noisereduce.reduce_noise(samples, rate_hz), rate_hz)


def _ulunas(source: Path, target: Path) -> None:
    samples, rate_hz = soundfile.read(source, dtype="float32")
    soundfile.write(target, _frame_by_frame(UlUnas)(samples), rate_hz)


@functools.cache
def _frame_by_frame(kind: type[Network]) -> Denoiser:
    """The makers' files as they are. They get our framing, so only the graphs are compared."""
    network, options = kind(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    sessions = [onnxruntime.InferenceSession(each, options) for each in network.fetched()]
    stages = [functools.partial(_each_frame, each, network.time_axis) for each in sessions]

    def denoise(samples: NDArray) -> NDArray:
        gain = gain_to_level(samples, network.level_dbfs)
        return network.stream(samples * gain, *stages) / gain

    return denoise


def _each_frame(session: onnxruntime.InferenceSession, time_axis: int, frames: NDArray) -> NDArray:
    inputs, outputs = session.get_inputs(), []
    given, taken = ([each.name for each in ends] for ends in (inputs, session.get_outputs()))
    states = [np.zeros(each.shape, np.float32) for each in inputs[1:]]
    for frame in np.stack(np.split(frames, frames.shape[time_axis], time_axis)):
        output, *states = session.run(taken, dict(zip(given, [frame, *states], strict=True)))
        outputs.append(output)
    return np.concatenate(outputs, time_axis)


def _one_thread() -> None:
    threadpool_limits(1)


def _timed(function: Callable[..., T], *args: object) -> tuple[T, float]:
    started = time.perf_counter()
    return function(*args), time.perf_counter() - started


def _speeds(paths: Sequence[Path], seconds: Sequence[float]) -> str:
    ours, theirs = (sum(soundfile.info(path).duration for path in paths) / x for x in seconds)
    return f"{ours:.0f}x against {theirs:.0f}x real time"
