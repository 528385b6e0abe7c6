"""Splitting noisy excerpts into speech and noise, given a teacher's estimate of the speech."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads ndimage only at first use
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft, power

_LEAST_SPEECH_DB, _LEAST_NOISE_DB = -8, 25  # as SNRs: past these, an excerpt has only the other
_SPEECH_SHARE, _NOISE_SHARE = 1 / 2, 2 / 3
_DOUBT = 0.3
_DONOR_SECONDS = (0.18, -0.28, 0.46, -0.62)


class Parts(NamedTuple):
    """An excerpt's float16 (sample,) `speech` and `noise`, each of unit power, and its SNR."""

    recording: str
    speech: NDArray
    noise: NDArray
    snr_db: float


def separate(recording: str, noisy: NDArray, estimate: NDArray, rate_hz: int) -> Parts:
    """Split (sample,) audio. The two parts do not add up to it, since each drops what is in doubt.

    Noise that stayed in the speech would teach the fusion to keep noise, and speech that stayed in
    the noise would teach it to remove speech.
    """
    stft, residual = Stft.speech_frames(rate_hz), noisy - estimate
    residual -= residual.mean()  # an offset is not noise to learn from
    speech, noise = (stft.analyse(each, rms(noisy)) for each in (estimate, residual))
    spectra = speech * _share(speech, _DOUBT**0.5 * noise, (3, 5)), _refilled(noise, speech, stft)
    speech, noise = (stft.synthesise(each, len(noisy)) for each in spectra)
    speech, noise = ((each / rms(each)).astype(np.float16) for each in (speech, noise))
    return Parts(recording, speech, noise, float(20 * np.log10(rms(estimate) / rms(residual))))


def with_speech(excerpts: Sequence[Parts]) -> list[Parts]:
    """Those that have any speech, the cleanest first."""
    return sorted((x for x in excerpts if x.snr_db > _LEAST_SPEECH_DB), key=lambda x: -x.snr_db)


def with_noise(excerpts: Sequence[Parts]) -> list[Parts]:
    """Those that have any noise, the noisiest first."""
    return sorted((x for x in excerpts if x.snr_db < _LEAST_NOISE_DB), key=lambda x: x.snr_db)


def surest_speech(excerpts: Sequence[Parts]) -> list[Parts]:
    found = with_speech(excerpts)
    return found[: int(np.ceil(_SPEECH_SHARE * len(found)))]


def surest_noise(excerpts: Sequence[Parts]) -> list[Parts]:
    found = with_noise(excerpts)
    return found[: int(np.ceil(_NOISE_SHARE * len(found)))]


def _share(own: NDArray, other: NDArray, neighbourhood: tuple[int, int]) -> NDArray:
    """`own`'s share of the two (frame, frequency) spectra's power, around each bin."""
    ours, theirs = (
        np.maximum(scipy.ndimage.uniform_filter(power(x), neighbourhood), 0) for x in (own, other)
    )
    return ours / (ours + theirs + 1e-12)


def _refilled(noise: NDArray, speech: NDArray, stft: Stft) -> NDArray:
    """Where speech was the stronger, take the noise from a nearby moment at which it was not.

    There the residual holds more of the teacher's errors than of the noise.
    """
    is_noise = 1 - _share(speech, noise, (1, 3))
    filled, missing = np.zeros_like(noise), np.ones_like(is_noise)
    for seconds in (0, *_DONOR_SECONDS):
        shift = round(seconds / stft.hop_seconds)
        given = missing * np.roll(is_noise, shift, axis=0)
        filled += np.roll(noise, shift, axis=0) * np.sqrt(given)
        missing -= given
    return filled
