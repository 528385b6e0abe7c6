"""The bundled models and the networks, on arrays, against DeepFilterNet3 and the makers' files."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import soundfile
from numpy.typing import NDArray
from race import Result, compared, in_turns

import dsense
from dsense.dsp.levels import gain_to_level
from dsense.dsp.onnx_graph import open_session
from dsense.dsp.resampling import resample
from dsense.enhancers import Segment
from dsense.enhancers.networks import Dtln, Gtcrn, Network, UlUnas
from dsense.enhancers.networks.deepfilternet import DeepFilterNet3

Denoiser = Callable[[NDArray], NDArray]

FULL_BAND_HZ = 48_000
FILES_FRAME_BY_FRAME = 24  # the peer is slow
SAME_DB = 60


def races(folder: Path) -> Iterator[Result]:
    paths = sorted((folder / "noisy").glob("*.flac"))
    few = paths[:: -(-len(paths) // FILES_FRAME_BY_FRAME)]
    yield _full_band_race("fast", paths, 4)
    yield _full_band_race("best", paths, 1.3)
    for kind in (Gtcrn, UlUnas, Dtln):
        yield _network_race(kind(), few)


def _full_band_race(name: str, paths: Sequence[Path], target: float) -> Result:
    """The peer is the makers' graphs and their STFT, with none of dsense's runner around them."""
    model, peer, rng = dsense.load(name), DeepFilterNet3(), np.random.default_rng(0)
    clips = (resample(*soundfile.read(path, dtype="float32"), FULL_BAND_HZ) for path in paths)
    ours, theirs = in_turns(
        lambda samples: model.enhance(samples, FULL_BAND_HZ),
        lambda samples: peer.stream(samples, *peer.stages()),
        [each + 1e-3 * rng.standard_normal(len(each), np.float32) for each in clips],
    )
    remark = _speeds(paths, [ours.seconds, theirs.seconds])
    return compared(f"{name} at 48 kHz", "DeepFilterNet3", ours, theirs, target, remark)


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


def _speeds(paths: Sequence[Path], seconds: Sequence[float]) -> str:
    ours, theirs = (sum(soundfile.info(path).duration for path in paths) / x for x in seconds)
    return f"{ours:.0f}x against {theirs:.0f}x real time"
