"""Mixtures whose room and speech times are known, to fit and check the survey's estimates."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, signal

from dsense.dsp.levels import rms
from dsense.simulate.augmentation import BABBLE, RECORDED, draw_kind, varied_noise
from dsense.simulate.effects import at_speed, band_limited, coloured, log_uniform, reverberant
from dsense.simulate.mixing import in_room
from dsense.simulate.noise import STEADY, standard_noise
from dsense.simulate.scenes import Scenes
from dsense.simulate.voices import in_any_manner

_EARLY_SECONDS = 0.05
_SPEECH_RANGE_DB, _SHORTEST_PAUSE_SECONDS = 30, 0.2


class Labelled(NamedTuple):
    """`noisy` is `clean` with noise, and `clean` is `dry` in a room. Each is float32 (sample,).
    With no room, `c50_db` is infinite."""

    noisy: NDArray
    clean: NDArray
    dry: NDArray
    c50_db: float


def c50_db(response: NDArray, rate_hz: int) -> float:
    """A (sample,) impulse response's energy in the 50 ms from its peak, over the energy after."""
    energy, end = response**2, np.abs(response).argmax() + round(_EARLY_SECONDS * rate_hz)
    return float(10 * np.log10(energy[:end].sum() / max(energy[end:].sum(), 1e-20)))


def speech_frames(powers: NDArray, hop_seconds: float) -> NDArray:
    """Map the (frame,) powers of dry speech to whether each frame is speech.

    A frame is speech if it is within 30 dB of the loud frames, or in a pause of under 0.2 s.
    """
    is_loud = powers > np.quantile(powers, 0.95) * 10 ** (-_SPEECH_RANGE_DB / 10)
    size = round(_SHORTEST_PAUSE_SECONDS / hop_seconds) | 1
    return ndimage.grey_closing(np.pad(is_loud, size), size)[size:-size]


def draw_labelled(scenes: Scenes, rng: Generator) -> Labelled:
    """A mixture of 0.2 to 10 s, at an SNR from -12 dB up. About one in seven has no speech."""
    rate_hz, has_speech = scenes.rate_hz, rng.random() > 0.15
    lengths = rng.uniform(0.2, 1.5), rng.triangular(1, 4, 10), rng.uniform(8, 10)
    n_samples = int(rate_hz * rng.choice(lengths, p=[0.1, 0.77, 0.13]))
    clean = dry = _speech(scenes, n_samples, rng)
    clarity_db = np.inf
    if has_speech and rng.random() < 0.55:
        response = _room(scenes, rng)
        clean, clarity_db = in_room(dry, response), c50_db(response, rate_hz)
    snr_db = rng.choice([rng.uniform(-12, 35), rng.uniform(35, 60)], p=[0.87, 0.13])
    noise = _noise(scenes, clean, rng)
    if rng.random() < 0.1:
        band_hz = (300, 3400) if rng.random() < 0.5 else (20, log_uniform(rng, 3700, 7000))
        clean, noise = (band_limited(each, rate_hz, *band_hz) for each in (clean, noise))
    noise = noise * rms(clean) / rms(noise) * 10 ** (-snr_db / 20)
    if rng.random() < 0.1:
        low = signal.butter(4, rng.uniform(5, 40), fs=rate_hz, output="sos")
        rumble = signal.sosfilt(low, rng.standard_normal(n_samples))
        noise = noise + rumble * rms(clean + noise) / rms(rumble) * log_uniform(rng, 0.1, 3)
    clean, dry = clean * has_speech, dry * has_speech
    gain = 0.05 / rms(noisy := clean + noise)
    noisy, clean, dry = ((gain * each).astype(np.float32) for each in (noisy, clean, dry))
    return Labelled(noisy, clean, dry, clarity_db)


def _speech(scenes: Scenes, n_samples: int, rng: Generator) -> NDArray:
    """One voice, which may speak for only a part of the time."""
    length = n_samples
    if rng.random() < 0.3:
        length = min(int(rng.uniform(0, n_samples) + 0.3 * scenes.rate_hz), n_samples)
    speed = rng.choice([1, log_uniform(rng, 0.8, 1.25)])
    speech = at_speed(scenes.speech.excerpt(int(length * speed) + 2, rng), speed)[:length]
    if rng.random() < 0.04:
        speech = in_any_manner(speech, scenes.rate_hz, rng)
    if rng.random() < 0.5:
        speech = coloured(speech, scenes.rate_hz, rng, rng.uniform(0, 5))
    start = rng.integers(n_samples - len(speech) + 1)
    return np.pad(speech, (start, n_samples - len(speech) - start))


def _room(scenes: Scenes, rng: Generator) -> NDArray:
    """A (sample,) impulse response: a real room at some size and distance, or a synthetic one."""
    if rng.random() < 0.3:
        impulse = signal.unit_impulse(2 * scenes.rate_hz)
        return reverberant(impulse, scenes.rate_hz, rng, 2.5, (-14, 10))
    response = at_speed(scenes.rooms.draw(rng), log_uniform(rng, 0.7, 1.4))
    response[np.abs(response).argmax() + scenes.rate_hz // 400 :] *= log_uniform(rng, 0.4, 2)
    return response


def _noise(scenes: Scenes, speech: NDArray, rng: Generator) -> NDArray:
    kind, n_samples = draw_kind(rng), len(speech)
    if rng.random() < 0.05:
        return standard_noise(rng.choice(STEADY), speech, scenes.rate_hz, rng)
    if kind == RECORDED and rng.random() < 0.5:
        return scenes.noises.excerpt(n_samples, rng)
    talkers = [scenes.speech.excerpt] * rng.integers(5, 13)
    sounds = talkers if kind == BABBLE else [scenes.noises.excerpt]
    return varied_noise(kind, sounds, n_samples, scenes.rate_hz, rng)
