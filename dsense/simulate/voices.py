"""Ways of using the voice that speech corpora lack, made from ordinary speech.

Each maps (sample,) speech, its rate and a generator to a (sample,) signal of any level.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, linalg, signal

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft, power
from dsense.simulate.effects import at_speed, filtered, log_uniform, wandering

_FORMANTS_HZ = np.array([[250, 950], [650, 2700], [2100, 3300], [3200, 4200], [4200, 5500]])
_TABLE_SAMPLES = 8192


def held(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """One vowel on one pitch, from a bass's to a soprano's, with or without vibrato."""
    return _vowel(speech, rate_hz, rng, np.full(len(speech), log_uniform(rng, 70, 720)))


def sung(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """A tune, with a vowel for each phrase and sometimes a consonant or a word between them."""
    key_hz, phrases = log_uniform(rng, 90, 480), list[NDArray]()
    while sum(map(len, phrases)) < len(speech):
        notes = np.cumsum(rng.integers(-4, 5, rng.integers(1, 5))).clip(-7, 9)
        semitones = np.repeat(notes, (rng.uniform(0.2, 0.9, len(notes)) * rate_hz).astype(int))
        glide = np.exp(-1 / (log_uniform(rng, 0.005, 0.05) * rate_hz))
        semitones = notes[0] + signal.lfilter([1 - glide], [1, -glide], semitones - notes[0])
        vowel = _vowel(speech, rate_hz, rng, key_hz * 2 ** (semitones / 12))
        gap = np.roll(speech, rng.integers(len(speech)))[: rng.integers(rate_hz // 5)]
        phrases += [vowel * rms(speech), gap * rng.choice([0, 0.4])]
    return np.concatenate(phrases)[: len(speech)]


def laughed(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """Bouts of short, breathy vowels that fall in pitch and fade."""
    seconds = np.arange(len(speech)) / rate_hz
    bout = seconds / rng.uniform(0.9, 2.5) % 1
    call = (seconds * rng.uniform(3.5, 7) + 0.3 * wandering(rng, len(speech), rate_hz, 2)) % 1
    octaves = -rng.uniform(0, 0.7) * bout - rng.uniform(-0.1, 0.4) * call
    vowel = _vowel(speech, rate_hz, rng, log_uniform(rng, 150, 600) * 2**octaves, breath=0.7)
    pulses = np.sin(np.pi * np.minimum(call / rng.uniform(0.4, 0.9), 1)) ** 2
    return vowel * (pulses + rng.uniform(0, 0.08)) * np.exp(-rng.uniform(0, 2) * bout)


def whispered(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """Noise under the speech's spectral envelope. Most whispers lack the lowest frequencies."""
    hop = round(rng.uniform(0.006, 0.012) * rate_hz / 16) * 16
    stft = Stft(frame_samples=4 * hop, hop_samples=hop, window="hann")
    exponent = rng.uniform(0.05, 0.5)  # a larger one follows the peaks more closely
    cepstra = fft.irfft(power(stft.analyse(speech.astype(np.float32) / rms(speech))) ** exponent)
    order = round(rng.uniform(0.0012, 0.0035) * rate_hz)
    lifter = np.hanning(2 * order + 1)[order:].astype(np.float32) * 2
    lifter[0] = 1
    smooth = fft.rfft(cepstra[:, : order + 1] * lifter, stft.frame_samples).real
    air = stft.analyse(rng.standard_normal(len(speech), np.float32))
    whisper = stft.synthesise(air * np.maximum(smooth, 0) ** (0.5 / exponent), len(speech))
    depth_db = rng.choice([0, rng.uniform(0, 30)])
    return filtered(whisper, rate_hz, np.array([150, rng.uniform(400, 1500)]), np.r_[-depth_db, 0])


def shouted(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """Higher, brighter, and often overloading the microphone."""
    raised = np.resize(at_speed(speech, rng.uniform(1.1, 1.7)), len(speech))
    bright = filtered(raised, rate_hz, np.array([250, 1500]), np.r_[-rng.uniform(3, 20), 0])
    return np.tanh(bright / rms(bright) * log_uniform(rng, 0.1, 2))


def in_any_manner(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """One of the above, at unit power."""
    manners = (held, sung, laughed, whispered, shouted)
    voice = manners[rng.choice(len(manners), p=(0.44, 0.15, 0.09, 0.23, 0.09))](
        speech, rate_hz, rng
    )
    return voice / rms(voice)


def _vowel(
    speech: NDArray, rate_hz: int, rng: Generator, pitch_hz: NDArray, breath: float = 0.15
) -> NDArray:
    """A vowel of unit power that follows the (sample,) `pitch_hz`."""
    n_samples, seconds = len(pitch_hz), np.arange(len(pitch_hz)) / rate_hz
    if rng.random() < 0.5:
        vibrato = np.sin(2 * np.pi * rng.uniform(4, 7.5) * seconds + rng.uniform(0, 7))
        pitch_hz = pitch_hz * (1 + log_uniform(rng, 0.005, 0.08) * vibrato)
    if rng.random() < 0.55:  # the rest are as steady as a machine, or as pitch correction
        for turns_hz, most in ((1.5, 0.04), (60, 0.015)):
            pitch_hz = pitch_hz * (
                1 + most * rng.random() * wandering(rng, n_samples, rate_hz, turns_hz)
            )
    cycles = np.cumsum(pitch_hz / rate_hz)
    top_hz = rate_hz / 2 * rng.choice([1, 1, rng.uniform(0.4, 1)])
    numbers = np.arange(1, max(int(top_hz / pitch_hz.max()), 2) + 1)
    size = fft.next_fast_len(n_samples + rate_hz // 20, real=True)
    hz, tract = _vocal_tract(speech, rate_hz, rng)
    response = np.interp(fft.rfftfreq(size, 1 / rate_hz), hz, tract).astype(np.complex64)

    def through_tract(source: NDArray) -> NDArray:
        sound = fft.irfft(fft.rfft(source.astype(np.float32), size) * response, size)[:n_samples]
        return sound / rms(sound)

    harmonics = np.exp(2j * np.pi * rng.random(len(numbers)) * (rng.random() < 0.3))
    if is_stretched := rng.random() < 0.35:  # the formants move with the pitch
        spoken_hz = rng.choice([pitch_hz.mean(), log_uniform(rng, 80, 300)])
        harmonics *= np.interp(numbers * spoken_hz, hz, tract) * rng.lognormal(0, 0.4, len(numbers))
    period = fft.irfft([0, *harmonics], _TABLE_SAMPLES)
    source = np.interp(cycles % 1 * _TABLE_SAMPLES, np.arange(_TABLE_SAMPLES), period)
    sound = source / rms(source) if is_stretched else through_tract(source)
    if rng.random() < 0.5 + breath:
        air = through_tract(np.diff(rng.standard_normal(n_samples + 1)))
        sound = sound + breath * log_uniform(rng, 0.05, 1.5) * air
    swell = np.exp(rng.choice([0, 0.2, 0.6]) * wandering(rng, n_samples, rate_hz, 1.5))
    edges = np.minimum(seconds, seconds[::-1]) / log_uniform(rng, 0.005, 0.15)
    return sound * swell * np.minimum(edges, 1)


def _vocal_tract(speech: NDArray, rate_hz: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Frequencies and the complex response at them: a real vowel's, or that of drawn formants."""
    hz = np.linspace(0, rate_hz / 2, 1025)
    size = round(0.04 * rate_hz)
    frames = speech[: len(speech) // size * size].reshape(-1, size).astype(np.float64)
    if rng.random() < 0.45 and frames.any():
        voicing = np.sum(frames[:, 2:] * frames[:, :-2], axis=1)
        loud = frames[rng.choice(np.argsort(-voicing)[:8])] * np.hanning(size)
        lags = fft.irfft(power(fft.rfft(loud, 2 * size)))[: rate_hz // 1000 + 5]
        lags[0] = lags[0] * (1 + 1e-6) + 1e-20
        predictor = linalg.solve_toeplitz(lags[:-1], lags[1:])
        return hz, 1 / fft.rfft([1, *-predictor], 2048)
    count = rng.choice([0, 2, 3, 3, 3, 4, 4, 5, 5, 5])
    centres = rng.uniform(*_FORMANTS_HZ[:count].T)[:, None]
    widths = rng.uniform(40, 130, (count, 1)) * (1 + centres / 3000) * rng.choice([1, 1, 2])
    resonances = centres**2 / (centres**2 - hz**2 + 1j * widths * hz)
    if rng.random() < 0.6:  # in series, as in a real tract
        tract = resonances.prod(axis=0)
    else:
        peaks = np.abs(resonances * widths * hz / centres**2) ** rng.uniform(1, 3)
        tract = log_uniform(rng, 0.003, 0.3) + (peaks * rng.uniform(0.2, 1, (count, 1))).sum(axis=0)
    return hz, tract / (1 + 1j * hz / log_uniform(rng, 50, 400)) ** rng.uniform(
        0.2 if count else 0.8, 1.8
    )
