"""New mixtures of a corpus's own speech and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft, power
from dsense.simulate.effects import at_speed, coloured, filtered, log_uniform
from dsense.simulate.mixing import mix_at_snr
from dsense.simulate.scenes import Pool
from dsense.training.adaptation.separation import (
    Parts,
    surest_noise,
    surest_speech,
    with_noise,
    with_speech,
)

MIXTURE_SECONDS = 6

_LEVEL = 0.05
_SNR_SHIFTS_DB = (-7, 3)  # from the corpus's own; harder mixtures hide the teacher's errors
_SHARE_WITHOUT_NOISE, _SHARE_UNEVEN = 0.05, 0.2
_FASTEST, _DEEPEST_COLOUR_DB = 1.1, 3
_MOST_BOOST_DB = 12


@dataclass(frozen=True)
class Remixer:
    """The corpus's `speech` and `noise`, and `known` speech, which is truly clean.

    `snrs_db` are those of the corpus. `known_share` of the mixtures use the known speech.
    """

    speech: Pool
    known: Pool
    noise: Pool
    snrs_db: Sequence[float]
    known_share: float
    rate_hz: int

    @classmethod
    def of(
        cls, excerpts: Sequence[Parts], known: Sequence[NDArray], known_share: float, rate_hz: int
    ) -> Self:
        """The `known` speech gets the corpus's long-term spectrum, such as a telephone's band."""
        clean = np.concatenate([each / rms(each) for each in known])
        speech = np.concatenate([each.speech for each in surest_speech(excerpts)] or [clean])
        noise = np.concatenate([each.noise for each in surest_noise(excerpts)])
        snrs_db = [each.snr_db for each in with_noise(with_speech(excerpts))] or [0, 10, 20]
        sounds = speech, _equalised(clean, speech, rate_hz), noise
        speech_pool, known_pool, noise_pool = map(_pool, sounds)
        return cls(speech_pool, known_pool, noise_pool, snrs_db, known_share, rate_hz)

    def __sizeof__(self) -> int:  # so that workers know when to spill
        return sum(each.sounds[0].nbytes for each in (self.speech, self.known, self.noise))

    def for_training(self, rng: Generator) -> tuple[NDArray, NDArray]:
        """Float32 (noisy, clean), each (sample,). Both parts are varied a little."""
        voices = self.known if rng.random() < self.known_share else self.speech
        speech, noise = self._varied(voices, rng), self._varied(self.noise, rng)
        if rng.random() < _SHARE_UNEVEN:
            return _uneven(speech, noise, self.rate_hz, rng)
        snr_db = rng.choice(self.snrs_db) + rng.uniform(*_SNR_SHIFTS_DB)
        return _mixed(speech, noise, np.inf if rng.random() < _SHARE_WITHOUT_NOISE else snr_db)

    def for_checking(self, voices: Pool, noise: NDArray, rng: Generator) -> tuple[NDArray, NDArray]:
        """The same from one (sample,) `noise`, unvaried and at one of the corpus's SNRs."""
        n_samples = MIXTURE_SECONDS * self.rate_hz
        speech, noise = (each.excerpt(n_samples, rng) for each in (voices, _pool(noise)))
        return _mixed(speech, noise, rng.choice(self.snrs_db))

    def _varied(self, pool: Pool, rng: Generator) -> NDArray:
        n_samples = MIXTURE_SECONDS * self.rate_hz
        speed = log_uniform(rng, 1 / _FASTEST, _FASTEST) if rng.random() < 0.5 else 1
        sound = pool.excerpt(int(n_samples * speed) + 2, rng).astype(np.float32)
        sound = np.resize(sound if speed == 1 else at_speed(sound, speed), n_samples)
        return coloured(sound, self.rate_hz, rng, rng.uniform(0, _DEEPEST_COLOUR_DB))


def _pool(sound: NDArray) -> Pool:
    return Pool([sound.astype(np.float16)], np.ones(1))


def _mixed(speech: NDArray, noise: NDArray, snr_db: float) -> tuple[NDArray, NDArray]:
    speech, noise = speech.astype(np.float32), noise.astype(np.float32)
    noisy, clean = mix_at_snr(speech * (_LEVEL / rms(speech)), noise, float(snr_db))
    return noisy.astype(np.float32), clean.astype(np.float32)


def _uneven(
    speech: NDArray, noise: NDArray, rate_hz: int, rng: Generator
) -> tuple[NDArray, NDArray]:
    """A mixture with a quiet talker or a jump in level, often in hiss instead of the `noise`.

    The surest speech of a corpus is loud and even, so a model would forget to keep any other.
    """
    if rng.random() < 0.5:
        noise = coloured(rng.standard_normal(len(noise)), rate_hz, rng, rng.choice([0, 6]))
    start, depth_db = rng.integers(len(speech) * 2 // 3), rng.uniform(10, 40)
    gains = np.ones(len(speech), np.float32)
    gains[start : start + rng.integers(len(speech) // 3, len(speech))] = 10 ** (-depth_db / 20)
    gains = gains[:: rng.choice([-1, 1])]
    if rng.random() < 0.7:
        return _mixed(speech * gains, noise, depth_db + rng.uniform(0, 30))
    return _mixed(speech * gains**0.6, noise * gains**0.6, rng.uniform(0, 20))


def _equalised(speech: NDArray, like: NDArray, rate_hz: int) -> NDArray:
    """Map (sample,) to the same, with the long-term spectrum of the (sample,) `like`."""
    stft = Stft.speech_frames(rate_hz)
    # In steps of 100 Hz, which leave out the harmonics of one voice.
    ours, theirs = (
        np.convolve(power(stft.analyse(x.astype(np.float32))).mean(axis=0), np.hanning(9), "same")
        for x in (speech, like)
    )
    gains_db = np.minimum(10 * np.log10((theirs + 1e-9) / (ours + 1e-9)), _MOST_BOOST_DB)
    return filtered(speech, rate_hz, stft.frequencies_hz[1:], gains_db[1:])
