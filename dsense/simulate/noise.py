"""Synthetic noise: the standard steady noises, and families in which no two draws are alike.

Each family maps a generator, a length and a rate to a (sample,) signal of any level.
"""

import numpy as np
import scipy  # which loads signal only at first use
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from dsense.simulate.effects import coloured, filtered, log_uniform, normalised, wandering

STEADY = ("white", "pink", "speech-shaped")

_TABLE_SAMPLES = 4096
_PINK_FROM_HZ = 20  # or most of the power would be too low to hear
_ENVELOPE_SECONDS = 0.008  # too short to resolve the voice's harmonics


def steady(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Hiss or rumble, from white to brown and beyond."""
    ends_hz = np.array([log_uniform(rng, 20, 400), rate_hz / 2])
    slope = np.array([0, rng.uniform(-45, 5)])
    noise = filtered(rng.standard_normal(n_samples, np.float32), rate_hz, ends_hz, slope)
    return coloured(noise, rate_hz, rng, rng.uniform(0, 10))


def surging(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Layers that swell or throb, each in its own time."""
    total = np.zeros(n_samples)
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            swing = wandering(rng, n_samples, rate_hz, log_uniform(rng, 0.5, 15))
        else:
            swing = np.sin(_phase(rng, n_samples, rate_hz, log_uniform(rng, 0.7, 40), 0.1))
        total += normalised(steady(rng, n_samples, rate_hz)) * np.exp(rng.uniform(0.3, 2) * swing)
    return total


def machine(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """A hum, motor or engine: many harmonics, steady or revving, with rough air."""
    pitch_hz, octaves = log_uniform(rng, 20, 450), rng.choice([0, 0.02, 0.1, 0.5])
    phase = _phase(rng, n_samples, rate_hz, pitch_hz, octaves)
    tone = _harmonics(rng, phase, rate_hz / 2 / pitch_hz / 2**octaves)
    air = normalised(steady(rng, n_samples, rate_hz)) * (1 + rng.random() * np.sin(phase))
    swell = np.exp(rng.random() * wandering(rng, n_samples, rate_hz, 1))
    return swell * (normalised(coloured(tone, rate_hz, rng, 8)) + log_uniform(rng, 0.05, 1.5) * air)


def impacts(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Knocks, clicks and clangs of a few objects, regular or not."""
    total = np.zeros(n_samples)
    for _ in range(rng.integers(1, 4)):
        decay_seconds, gap_seconds = log_uniform(rng, 0.002, 0.2), log_uniform(rng, 0.04, 1.5)
        age = np.arange(int(6 * decay_seconds * rate_hz)) / rate_hz
        modes_hz = np.exp(rng.uniform(np.log(80), np.log(0.48 * rate_hz), (rng.integers(2, 9), 1)))
        ring = rng.choice([0, 1, 3]) * np.sin(2 * np.pi * modes_hz * age).mean(axis=0)
        jitter, layer = rng.choice([0.02, 0.3, 1]), np.zeros(n_samples)
        start = int(rng.integers(min(n_samples, int(gap_seconds * rate_hz))))
        envelope, roughness = np.exp(-age / decay_seconds), log_uniform(rng, 0.05, 1)
        while start < n_samples:
            hit = (ring + roughness * rng.standard_normal(len(age))) * envelope
            _add(layer, start, hit * np.exp(jitter * rng.normal()))
            start += int(gap_seconds * rate_hz * np.exp(jitter * rng.normal())) + 1
        total += normalised(coloured(layer, rate_hz, rng, 12))
    return total


def calls(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Chirps, beeps, wails and sirens: gliding tones above the pitch of talk, in bursts."""
    pitch_hz, octaves = log_uniform(rng, 330, 0.35 * rate_hz), rng.choice([0, 0.1, 0.3, 0.5])
    burst_seconds, total, start = log_uniform(rng, 0.04, 2), np.zeros(n_samples), 0
    trill_hz, trill_depth = log_uniform(rng, 5, 80), rng.choice([0, 0, 0.5, 1])
    while start < n_samples:
        length = int(burst_seconds * rate_hz * rng.uniform(0.6, 1.4))
        phase = _phase(rng, length, rate_hz, pitch_hz, octaves, turns_hz=3 / burst_seconds)
        tone = _harmonics(rng, phase, rate_hz / 2 / pitch_hz / 2**octaves)
        envelope = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** rng.uniform(0.1, 1)
        trill = 1 + trill_depth * np.sin(2 * np.pi * trill_hz / rate_hz * np.arange(length))
        breath = log_uniform(rng, 0.01, 0.3) * rng.standard_normal(length)
        _add(total, start, (tone + breath) * envelope * trill * rng.uniform(0.4, 1))
        start += int(length * rng.uniform(1, 2.5))
    return coloured(total, rate_hz, rng, 10)


def music(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """A few instruments that hold or pluck notes of one scale on a beat."""
    beat, total = int(log_uniform(rng, 0.12, 0.6) * rate_hz), np.zeros(n_samples)
    root_hz = log_uniform(rng, 50, 100)
    for _ in range(rng.integers(2, 5)):
        octave, fading_hz, start = rng.integers(4), log_uniform(rng, 0.3, 10), 0
        while start < n_samples:
            length = beat * int(rng.choice([1, 1, 2, 4]))
            pitch_hz = root_hz * 2 ** (octave + rng.choice([0, 2, 4, 5, 7, 9, 11, 12]) / 12)
            age = np.arange(length + beat // 2) / rate_hz
            note = _harmonics(rng, 2 * np.pi * pitch_hz * age, rate_hz / 2 / pitch_hz, dullest=2.5)
            edges = np.minimum(np.minimum(age / 0.01, age[::-1] / 0.05), 1)
            _add(total, start, note * edges * np.exp(-fading_hz * age))
            start += length
    drums = rng.choice([0, 0.5]) * normalised(impacts(rng, n_samples, rate_hz))
    return normalised(coloured(total, rate_hz, rng, 6)) + drums


FAMILIES = {each.__name__: each for each in (steady, surging, machine, impacts, calls, music)}


def _phase(
    rng: Generator, n_samples: int, rate_hz: int, hz: float, octaves: float, turns_hz: float = 1.5
) -> NDArray:
    """(n_samples,) in radians, of a frequency that strays up to `octaves` from `hz`."""
    stray = octaves * wandering(rng, n_samples, rate_hz, turns_hz * log_uniform(rng, 0.3, 2))
    return np.cumsum(2 * np.pi * hz / rate_hz * 2**stray) + rng.uniform(0, 2 * np.pi)


def _harmonics(rng: Generator, phase: NDArray, count: float, dullest: float = 1.5) -> NDArray:
    """A wave of unit power with `count` harmonics, read from a table of one period."""
    numbers = np.arange(1, max(min(int(count), _TABLE_SAMPLES // 8), 1) + 1)
    weights = rng.normal(size=len(numbers)) + 1j * rng.normal(size=len(numbers))
    period = np.fft.irfft([0, *(weights / numbers ** rng.uniform(0.3, dullest))], _TABLE_SAMPLES)
    return normalised(period)[(phase * (_TABLE_SAMPLES / 2 / np.pi)).astype(int) % _TABLE_SAMPLES]


def _add(total: NDArray, start: int, piece: NDArray) -> None:
    total[start : start + len(piece)] += piece[: len(total) - start]


def standard_noise(kind: str, speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """One of `STEADY`, as long as the (sample,) `speech`.

    Pink noise has the same power in every octave. Speech-shaped noise has the speech's envelope.
    """
    white, hz = rng.standard_normal(len(speech)), fft.rfftfreq(len(speech), 1 / rate_hz)
    if kind == "white":
        return white
    if kind == "pink":
        powers = 1 / np.maximum(hz, _PINK_FROM_HZ)
    else:
        size = min(round(_ENVELOPE_SECONDS * rate_hz), len(speech))
        powers = np.interp(hz, *scipy.signal.welch(speech, rate_hz, nperseg=size, detrend=False))
    return fft.irfft(fft.rfft(white) * np.sqrt(powers), len(white))
