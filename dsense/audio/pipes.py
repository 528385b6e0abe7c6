"""Making one file of a recording that comes from shell commands, or a file for each channel."""

import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.audio.encodings import FLOAT_SUBTYPES, Encoding
from dsense.audio.files import AudioFile, probe
from dsense.audio.locations import Location
from dsense.audio.writing import write
from dsense.errors import AudioError
from dsense.fs.content import written_whole
from dsense.tasks.processes import StoppedError, how_it_ended, last_words, run_for

_TIMEOUT_SECONDS = 3_600
_SAMPLES_PER_READ = 1 << 20  # many, since each read opens the file and seeks


def join_pipes(location: Location, scratch: Path, directory: Path) -> AudioFile:
    """Join the channels of `location.pipes` into one WAV file in the folder `scratch`.

    Commands run in `directory`. They run only once, because a second run may give other samples.
    """
    label = f"{location.path}, {' and '.join(repr(str(each)) for each in location.pipes)}"
    with tempfile.TemporaryDirectory(prefix="dsense-") as folder:
        parts = [
            _printed(pipe, Path(folder), directory, label) if isinstance(pipe, str) else probe(pipe)
            for pipe in location.pipes
        ]
        n_samples, rate_hz = parts[0].n_samples, parts[0].rate_hz
        if any((each.n_samples, each.rate_hz) != (n_samples, rate_hz) for each in parts):
            raise AudioError(f"{label}: its channels differ in rate or length. Make them equal.")
        is_deep = any(each.encoding.bits in (20, 24, 32) for each in parts)
        is_float = any(each.encoding.subtype in FLOAT_SUBTYPES for each in parts)
        subtype = "FLOAT" if is_float else "PCM_24" if is_deep else "PCM_16"
        channels = sum(each.n_channels for each in parts)
        encoding, _ = Encoding(rate_hz, channels, "WAV", subtype).for_copy(n_samples)
        starts = range(0, n_samples, _SAMPLES_PER_READ)
        pieces = (np.hstack([x.read(at, at + starts.step) for x in parts]) for at in starts)
        with written_whole(path := scratch / f"{uuid.uuid4().hex}.wav") as partial:
            write(partial, encoding, pieces)
    return replace(probe(path), label=label)


def _printed(command: str, folder: Path, directory: Path, label: str) -> AudioFile:
    path, log = folder / uuid.uuid4().hex, folder / "log"
    with path.open("wb") as output, log.open("wb") as errors:
        # With pipefail, a decoder that dies half-way cannot pass for a shorter recording.
        words = ["bash", "-o", "pipefail", "-c", command]
        try:
            status = run_for(_TIMEOUT_SECONDS, words, cwd=directory, stdout=output, stderr=errors)
        except StoppedError:
            raise AudioError(
                f"{label}: the command took over an hour or too much memory."
            ) from None
    if status:
        raise AudioError(f"{label}: the command {how_it_ended(status)}{last_words(log)}.")
    try:
        return probe(path, is_streamed=True)
    except AudioError as error:
        raise AudioError(f"{label}: its output{str(error).removeprefix(str(path))}") from None
