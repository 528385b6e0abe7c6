"""Mixtures varied enough to prepare a model for other voices, microphones, rooms and noises."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dsense.audio.files import AudioFile
from dsense.dsp.levels import rms
from dsense.simulate.effects import (
    at_speed,
    band_limited,
    coloured,
    log_uniform,
    reverberant,
    wandering,
)
from dsense.simulate.mixing import mix_at_snr, noise_excerpt
from dsense.simulate.noise import FAMILIES, STEADY, standard_noise

Excerpts = Callable[[int, Generator], NDArray]
"""Draws a stretch of so many samples from a sound."""

SNRS_DB = (-6, 3, 15, -3, 6, 0, 25, -5, 9, 1, math.inf, -2, 4, 12, -6, 20, -1, 7, 30)
RECORDED, BABBLE = "recorded", "babble"

_SHARES = {RECORDED: 0.58, BABBLE: 0.09, "steady": 0.04, "surging": 0.06, "machine": 0.09}
_SHARES |= {"impacts": 0.05, "calls": 0.05, "music": 0.04}


def draw_kind(rng: Generator) -> str:
    """`RECORDED`, `BABBLE` or the name of a synthetic family."""
    return str(rng.choice(list(_SHARES), p=list(_SHARES.values())))


def augmented_pair(
    speech: NDArray,
    rate_hz: int,
    kind: str,
    sounds: Sequence[AudioFile],
    snr_db: float,
    rng: Generator,
) -> tuple[NDArray, NDArray]:
    """Map (sample,) to (noisy, clean), of another length. `sounds` are summed for the noise.

    The room and the channel stay in the clean side: only the noise is to be removed.
    """
    speech = _varied_speech(speech, rate_hz, rng)
    if kind in STEADY:
        noise = standard_noise(kind, speech, rate_hz, rng)
    else:
        excerpts = [partial(_from_file, each, rate_hz) for each in sounds]
        noise = varied_noise(kind, excerpts, len(speech), rate_hz, rng)
    if (channel := rng.random()) < 0.14:
        band_hz = (300, 3400) if channel < 0.07 else (40, rng.uniform(3700, 7000))
        speech, noise = (band_limited(each, rate_hz, *band_hz) for each in (speech, noise))
    return mix_at_snr(speech * (10 ** (rng.uniform(-50, -18) / 20) / rms(speech)), noise, snr_db)


def _varied_speech(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    if rng.random() < 0.85:
        speech = at_speed(speech, log_uniform(rng, 0.84, 1.2))
    if rng.random() < 0.2:  # the talker moves
        speech = speech * np.exp(0.7 * wandering(rng, len(speech), rate_hz, 0.7))
    if rng.random() < 0.15:  # stretches of noise alone
        speech = np.pad(speech, rng.integers(2 * rate_hz, size=2))
    if rng.random() < 0.2:
        speech = reverberant(speech, rate_hz, rng)
    return coloured(speech, rate_hz, rng, rng.uniform(0, 6))


def varied_noise(
    kind: str, sounds: Sequence[Excerpts], n_samples: int, rate_hz: int, rng: Generator
) -> NDArray:
    """(n_samples,) of a `kind` of noise, at any level. Only some kinds use the `sounds`."""
    if kind in FAMILIES:
        noise = FAMILIES[kind](rng, n_samples, rate_hz)
    elif kind == BABBLE:
        noise = np.sum([_excerpt(each, n_samples, rng, 1.15) for each in sounds], axis=0)
    else:
        noise = _excerpt(sounds[0], n_samples, rng, rng.choice([1.1, 1.5, 2.2]))
        noise = coloured(noise[:: rng.choice([1, 1, 1, -1])], rate_hz, rng, rng.uniform(0, 12))
    if rng.random() < 0.2:
        noise = noise * np.exp(1.2 * wandering(rng, n_samples, rate_hz, log_uniform(rng, 0.3, 3)))
    if rng.random() < (0.15 if kind == RECORDED else 0.5):
        noise = reverberant(noise, rate_hz, rng)
    if rng.random() < (0.25 if kind == RECORDED else 0.5):
        behind = FAMILIES[rng.choice(["steady", *FAMILIES])](rng, n_samples, rate_hz)
        noise = noise / rms(noise) + log_uniform(rng, 0.03, 0.8) * behind / rms(behind)
    return noise


def _from_file(sound: AudioFile, rate_hz: int, n_samples: int, rng: Generator) -> NDArray:
    return noise_excerpt(sound, n_samples, rate_hz, rng)


def _excerpt(sound: Excerpts, n_samples: int, rng: Generator, fastest: float) -> NDArray:
    """(n_samples,) of unit power, sped up or slowed down by at most `fastest` times."""
    speed = log_uniform(rng, 1 / fastest, fastest)
    excerpt = sound(math.ceil(n_samples * speed), rng)
    excerpt = np.resize(at_speed(excerpt, speed), n_samples)
    return excerpt / rms(excerpt)
