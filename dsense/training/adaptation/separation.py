"""Splitting noisy excerpts into speech and noise, given some estimates of the speech."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads ndimage only at first use
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft, power

_LEAST_SPEECH_DB, _LEAST_NOISE_DB = -8, 25  # as SNRs: past these, an excerpt has only the other
_SPEECH_SHARE, _NOISE_SHARE = 1 / 2, 2 / 3
_LEAST_VOTE = 0.03  # of the average, so that one estimate alone cannot silence a voice
_DONOR_SECONDS = (0.18, -0.28, 0.46, -0.62)


class Parts(NamedTuple):
    """An excerpt's float16 (sample,) `speech` and `noise`, each of unit power, and its SNR."""

    recording: str
    speech: NDArray
    noise: NDArray
    snr_db: float


def separate(
    recording: str, noisy: NDArray, estimates: NDArray, weights: NDArray, rate_hz: int
) -> Parts:
    """Split (sample,) audio, given (source, sample) `estimates` of its speech and their `weights`.

    The two parts do not add up to the audio, since each drops what is in doubt. Noise that stayed
    in the speech would teach the fusion to keep noise, and speech in the noise to remove speech.
    """
    stft, level, average = Stft.speech_frames(rate_hz), rms(noisy), weights @ estimates
    residual = noisy - average
    residual -= residual.mean()  # an offset is not noise to learn from
    spectra = np.array([stft.analyse(each / level) for each in estimates])
    speech, noise = np.tensordot(weights, spectra, 1), stft.analyse(residual / level)
    parts = _agreed(speech, spectra, weights), _refilled(noise, speech, stft)
    speech, noise = (stft.synthesise(each, len(noisy)) for each in parts)
    speech, noise = ((each / rms(each)).astype(np.float16) for each in (speech, noise))
    return Parts(recording, speech, noise, float(20 * np.log10(rms(average) / rms(residual))))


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
    """It is never empty, even if a later teacher finds less noise than the first one did."""
    count = int(np.ceil(_NOISE_SHARE * len(with_noise(excerpts))))
    return sorted(excerpts, key=lambda each: each.snr_db)[: max(count, 1)]


def _agreed(average: NDArray, spectra: NDArray, weights: NDArray) -> NDArray:
    """The (frame, frequency) `average`, with the geometric mean of the `spectra`'s magnitudes.

    A plain average keeps a share of any noise that one estimate left. This is as quiet as most are.
    """
    votes = np.maximum(np.abs(spectra) / (np.abs(average) + np.float32(1e-12)), _LEAST_VOTE)
    return average * np.minimum(np.exp(np.tensordot(weights, np.log(votes), 1)), 1)


def _refilled(noise: NDArray, speech: NDArray, stft: Stft) -> NDArray:
    """Where speech was the stronger, take the noise from a nearby moment at which it was not.

    There the residual holds more of the teacher's errors than of the noise.
    """
    voice, rest = (scipy.ndimage.convolve1d(power(x), np.ones(3), axis=1) for x in (speech, noise))
    is_noise = rest / (rest + voice + np.float32(1e-12))
    filled, missing = np.zeros_like(noise), np.ones_like(is_noise)
    for seconds in (0, *_DONOR_SECONDS):
        shift = round(seconds / stft.hop_seconds)
        given = missing * np.roll(is_noise, shift, axis=0)
        filled += np.roll(noise, shift, axis=0) * np.sqrt(given)
        missing -= given
    return filled
