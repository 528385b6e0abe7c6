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


def gathered(location: Location, scratch: Path, directory: Path) -> AudioFile:
    """A WAV file in `scratch`. Commands run in `directory`, and only once: they may never print the
    same samples twice."""
    title = f"{location.path}, {' and '.join(repr(str(each)) for each in location.pipes)}"
    with tempfile.TemporaryDirectory(prefix="dsense-") as printed:
        parts = [
            probe(each)
            if not isinstance(each, str)
            else _printed(each, Path(printed), directory, title)
            for each in location.pipes
        ]
        first, path = parts[0], scratch / f"{uuid.uuid4().hex}.wav"
        if len({(each.n_samples, each.encoding.rate_hz) for each in parts}) > 1:
            raise AudioError(f"{title}: its channels differ in rate or length. Make them alike.")
        is_deep = any(each.encoding.bits in (20, 24, 32) for each in parts)
        is_float = any(each.encoding.subtype in FLOAT_SUBTYPES for each in parts)
        subtype = "FLOAT" if is_float else "PCM_24" if is_deep else "PCM_16"
        channels = sum(each.encoding.channels for each in parts)
        encoding, _ = Encoding(first.encoding.rate_hz, channels, "WAV", subtype).of_copy(
            first.n_samples
        )
        starts = range(0, first.n_samples, _SAMPLES_PER_READ)
        pieces = (np.hstack([x.read(at, at + starts.step) for x in parts]) for at in starts)
        with written_whole(path) as partial:
            write(partial, encoding, pieces)
    return replace(probe(path), title=title)


def _printed(command: str, folder: Path, directory: Path, title: str) -> AudioFile:
    path, log = folder / uuid.uuid4().hex, folder / "log"
    with path.open("wb") as output, log.open("wb") as errors:
        # With pipefail, a decoder that dies half-way cannot pass for a shorter recording.
        words = ["bash", "-o", "pipefail", "-c", command]
        try:
            status = run_for(_TIMEOUT_SECONDS, words, cwd=directory, stdout=output, stderr=errors)
        except StoppedError:
            raise AudioError(
                f"{title}: the command took over an hour or too much memory."
            ) from None
    if status:
        raise AudioError(f"{title}: the command {how_it_ended(status)}{last_words(log)}.")
    try:
        return probe(path)
    except AudioError as error:
        raise AudioError(f"{title}: its output{str(error).removeprefix(str(path))}") from None
