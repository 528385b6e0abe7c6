"""Encoding excerpts as the audio and spectrograms of the report."""

import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from dsense.dsp.resampling import fix_length, resample
from dsense.dsp.stft import Stft
from dsense.evaluation.excerpts import Excerpt
from dsense.report.drawing import RANGE_DB, levels_db

_MOST_BYTES = 10_000_000  # and a third more in the page
_LOWEST_RATE_HZ, _HIGHEST_RATE_HZ = 8_000, 48_000  # that every browser plays
_PEAK = 0.9
_FRAMES, _BINS = 500, 256  # at most, in a spectrogram
_COLOURS = np.array([(0, 0, 4), (81, 18, 124), (183, 55, 121), (252, 137, 97), (252, 253, 191)])


class Player(NamedTuple):
    system: str
    flac: bytes
    jpeg: bytes


class Clip(NamedTuple):
    excerpt: Excerpt
    seconds: float
    top_hz: float
    players: Sequence[Player]


def clips_within_budget(excerpts: Iterable[Excerpt]) -> list[Clip]:
    """Encode the excerpts in order, until the page's size limit is reached."""
    clips, n_bytes = [], 0
    for clip in map(_clip, excerpts):
        n_bytes += sum(len(each.flac) + len(each.jpeg) for each in clip.players)
        if n_bytes > _MOST_BYTES:
            break
        clips.append(clip)
    return clips


def _clip(excerpt: Excerpt) -> Clip:
    """All get one gain and one colour scale, so that they can be compared. The audio is lossless,
    since a codec's faults would pass for an enhancer's."""
    rates = (each.rate_hz for each in excerpt.sounds)
    rate_hz = min(max(*rates, _LOWEST_RATE_HZ), _HIGHEST_RATE_HZ)
    signals = [resample(each.samples, each.rate_hz, rate_hz) for each in excerpt.sounds]
    gain = _PEAK / (max(float(np.abs(each).max(initial=0)) for each in signals) or 1)
    length = max(map(len, signals))
    signals = [fix_length(each, length) * gain for each in signals]
    stft = Stft(
        sample_rate_hz=rate_hz, frame_samples=2 * _BINS, hop_samples=_BINS // 2, window="hann"
    )
    pictures = map(_jpeg, levels_db([stft.analyse(each) for each in signals]))
    players = [
        Player(sound.system, _flac(signal, rate_hz), picture)
        for sound, signal, picture in zip(excerpt.sounds, signals, pictures, strict=True)
    ]
    return Clip(excerpt, length / rate_hz, rate_hz / 2, players)


def _flac(samples: NDArray, rate_hz: int) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, rate_hz, "PCM_16", format="FLAC")
    return file.getvalue()


def _jpeg(levels: NDArray) -> bytes:
    """Draw (frame, frequency) levels in dB as a spectrogram."""
    from PIL import Image  # far quicker to import than matplotlib

    columns = np.maximum.reduceat(levels, np.arange(0, len(levels), -(-len(levels) // _FRAMES)))
    anchors_db = np.linspace(-RANGE_DB, 0, len(_COLOURS))
    pixels = np.dstack([np.interp(columns.T[::-1], anchors_db, each) for each in _COLOURS.T])
    Image.fromarray(pixels.astype(np.uint8)).save(image := io.BytesIO(), "jpeg")
    return image.getvalue()
