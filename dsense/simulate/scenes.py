"""Mixing scenes on the fly, to train a model that keeps every voice.

A scene has turns of different voices and levels, overlaps, rooms, telephone lines, bangs and
rumble. All that the voices make, with their room and their line, is in the clean side.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import signal

from dsense.dsp.levels import rms
from dsense.dsp.resampling import resample
from dsense.simulate.augmentation import BABBLE, draw_kind, varied_noise
from dsense.simulate.effects import (
    at_speed,
    band_limited,
    coloured,
    log_uniform,
    normalised,
    reverberant,
    wandering,
)
from dsense.simulate.mixing import in_room
from dsense.simulate.noise import STEADY, standard_noise
from dsense.simulate.voices import in_any_manner

_SNR_RANGES_DB = ((-9, 10), (5, 24), (20, 50), (120, 120))
_CODECS = ("ULAW", "ALAW", "GSM610", "G721_32")
_TELEPHONE_HZ = 8_000


@dataclass(frozen=True)
class Pool:
    """(sample,) `sounds`, and the chance of drawing each."""

    sounds: Sequence[NDArray]
    chances: NDArray

    def draw(self, rng: Generator) -> NDArray:
        return self.sounds[rng.choice(len(self.sounds), p=self.chances)]

    def excerpt(self, n_samples: int, rng: Generator) -> NDArray:
        """(n_samples,) of one sound, which is looped if it is short."""
        sound = self.draw(rng)
        start = rng.integers(len(sound))
        return sound.take(np.arange(start, start + n_samples), mode="wrap")


@dataclass(frozen=True)
class Scenes:
    """All the pools are at `rate_hz`."""

    speech: Pool
    noises: Pool
    rooms: Pool
    rate_hz: int

    def draw(self, n_samples: int, rng: Generator) -> tuple[NDArray, NDArray]:
        """Float32 (noisy, clean), each (n_samples,), at any level."""
        rate_hz, is_ordinary = self.rate_hz, rng.random() < 0.65
        if is_ordinary:
            clean, level = self._talk(n_samples, rng), 1.0
        else:
            clean, level = self._conversation(n_samples, rng)
        if (room := rng.random()) < 0.1:
            clean = in_room(clean, self.rooms.draw(rng))
        elif room < 0.17:
            clean = rms(clean) * normalised(reverberant(clean, rate_hz, rng, 2.5, (-12, 12)))
        shares = (0.62, 0.27, 0.05, 0.06) if is_ordinary and room > 0.17 else (0.2, 0.4, 0.22, 0.18)
        snr_db = rng.uniform(*_SNR_RANGES_DB[rng.choice(len(shares), p=shares)])
        noise = self._noise(clean, rng) * (level * 10 ** (-snr_db / 20))
        if rng.random() < 0.06:
            noise = noise + rms(clean) * _bang(n_samples, rate_hz, rng)
        if rng.random() < 0.015:
            clean = 0 * clean
        noisy, clean = _recorded(clean + noise, clean, rate_hz, rng)
        if rng.random() < 0.18:
            noisy = noisy + rms(clean) * _rumble(n_samples, rate_hz, rng)
        if rng.random() < 0.06:
            noisy = noisy + rms(noisy) * log_uniform(rng, 0.1, 30) * rng.choice([-1, 1])
        if rng.random() < 0.06:  # a short file, or one that is padded with silence
            is_kept = np.abs(np.arange(n_samples) - n_samples // 2) < rng.uniform(0.3, 2) * rate_hz
            noisy, clean = noisy * is_kept, clean * is_kept
        return noisy.astype(np.float32), clean.astype(np.float32)

    def _talk(self, n_samples: int, rng: Generator) -> NDArray:
        """One voice, of unit power."""
        speed = rng.choice(
            [1, log_uniform(rng, 0.85, 1.18), log_uniform(rng, 0.65, 1.45)], p=[0.3, 0.55, 0.15]
        )
        speech = self.speech.excerpt(int(n_samples * speed) + 2, rng)
        speech = np.resize(at_speed(speech, speed), n_samples)
        if rng.random() < 0.15:  # the talker moves
            speech = speech * np.exp(0.7 * wandering(rng, n_samples, self.rate_hz, 0.7))
        if rng.random() < 0.7:
            speech = coloured(speech, self.rate_hz, rng, rng.uniform(0, 6))
        return normalised(speech)

    def _conversation(self, n_samples: int, rng: Generator) -> tuple[NDArray, float]:
        """Turns that differ in voice, manner and level, and the RMS that the SNR refers to."""
        rate_hz, plot = (
            self.rate_hz,
            rng.choice(["manner", "level", "overlap"], p=[0.48, 0.28, 0.24]),
        )
        speech = self._talk(n_samples, rng)
        length = int(n_samples * rng.choice([rng.uniform(0.2, 0.9), 1], p=[0.75, 0.25]))
        start = np.clip(
            rng.integers(-length // 3, n_samples - 2 * length // 3), 0, n_samples - length
        )
        turn, other = slice(start, start + length), self._talk(length, rng)
        if plot == "manner" or rng.random() < 0.08:
            other = in_any_manner(other, rate_hz, rng)
        if plot == "overlap":
            speech[turn] += other * 10 ** (rng.uniform(-18, 0) / 20)
            if rng.random() < 0.25:
                speech += self._talk(n_samples, rng) * 10 ** (rng.uniform(-16, -2) / 20)
            return speech, rng.choice([1, 0.3])
        gain = 10 ** (rng.uniform(*((-42, -8) if plot == "level" else (-14, 9))) / 20)
        pause = int(rng.uniform(0, 0.5) * rate_hz)
        distance = np.abs(np.arange(n_samples) - (start + length / 2)) - length / 2 - pause
        speech *= np.clip(distance / (0.02 * rate_hz), 0, 1)
        speech[turn] += gain * other
        return speech, min(gain, 1)

    def _noise(self, clean: NDArray, rng: Generator) -> NDArray:
        if rng.random() < 0.06:
            return normalised(standard_noise(rng.choice(STEADY), clean, self.rate_hz, rng))
        kind = draw_kind(rng)
        sounds = (
            [self.speech.excerpt] * rng.integers(5, 13) if kind == BABBLE else [self.noises.excerpt]
        )
        noise = normalised(varied_noise(kind, sounds, len(clean), self.rate_hz, rng))
        if rng.random() < 0.15:
            noise = noise + log_uniform(rng, 0.1, 1) * normalised(
                self.noises.excerpt(len(clean), rng)
            )
        return normalised(noise)


def _recorded(
    noisy: NDArray, clean: NDArray, rate_hz: int, rng: Generator
) -> tuple[NDArray, NDArray]:
    """Both sides after a line, a change of gain or an overload."""
    if (line := rng.random()) < 0.1:
        band_hz = (300, 3400) if line < 0.05 else (40, log_uniform(rng, 3700, 0.45 * rate_hz))
        noisy, clean = (band_limited(each, rate_hz, *band_hz) for each in (noisy, clean))
        if line < 0.025:
            noise, clean = noisy - clean, _coded(clean, rate_hz, rng)
            noisy = clean + noise
    if rng.random() < 0.07:
        has_jumped = np.searchsorted(
            np.sort(rng.integers(len(noisy), size=2)), np.arange(len(noisy))
        )
        gains = 10 ** (rng.uniform(-18, 18, 3) / 20)[has_jumped]
        noisy, clean = noisy * gains, clean * gains
    if rng.random() < 0.04:
        limit = rms(noisy) * rng.uniform(0.7, 4)
        gains = limit / np.maximum(np.abs(noisy), limit)
        noisy, clean = noisy * gains, clean * gains
    return noisy, clean


def _coded(samples: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """Through a telephone codec."""
    narrow, file = resample(samples, rate_hz, _TELEPHONE_HZ), io.BytesIO()
    scale = np.abs(narrow).max() * rng.uniform(1.1, 5) + 1e-9
    soundfile.write(file, narrow / scale, _TELEPHONE_HZ, rng.choice(_CODECS), format="WAV")
    decoded, _ = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
    return scale * resample(decoded, _TELEPHONE_HZ, rate_hz, len(samples))


def _bang(n_samples: int, rate_hz: int, rng: Generator) -> NDArray:
    """One burst, 10 to 40 dB over unit power."""
    age = (np.arange(n_samples) - rng.integers(n_samples)) / (log_uniform(rng, 0.01, 0.3) * rate_hz)
    envelope = np.exp(-np.abs(age)) if rng.random() < 0.75 else age < 2
    burst = coloured(rng.standard_normal(n_samples), rate_hz, rng, rng.choice([0, 8, 15]))
    return normalised(burst) * envelope * (age >= 0) * 10 ** (rng.uniform(10, 40) / 20)


def _rumble(n_samples: int, rate_hz: int, rng: Generator) -> NDArray:
    """Noise or an engine's tone below about 60 Hz, from 25 dB under to 20 dB over unit power."""
    if rng.random() < 0.2:
        hz = rng.uniform(10, 60) * (
            1 + rng.choice([0, 0.05]) * wandering(rng, n_samples, rate_hz, 1)
        )
        rumble = np.sin(np.cumsum(2 * np.pi * hz / rate_hz))
    else:
        low = signal.butter(rng.choice([2, 4, 4, 8]), rng.uniform(5, 65), fs=rate_hz, output="sos")
        rumble = signal.sosfilt(low, rng.standard_normal(n_samples + rate_hz))[rate_hz:]
    return normalised(rumble) * 10 ** (rng.uniform(-25, 20) / 20)
