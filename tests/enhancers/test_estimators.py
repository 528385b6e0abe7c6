"""The MMSE family and its noise trackers, against closed forms and frame-by-frame NumPy."""

import numpy as np
import pytest
from helpers import RATE, sentence, with_noise
from scipy import special, stats

from dsense.dsp import compiling, fast_math
from dsense.dsp.stft import Stft, power
from dsense.enhancers import Segment, gains
from dsense.enhancers.mmse import LogMmse, Mmse
from dsense.enhancers.noise import starting_noise, track_noise
from dsense.enhancers.omlsa import OmLsa

NO_SEGMENT = Segment(np.zeros(0))


def lsa(prior, posterior):
    wiener = prior / (1 + prior)
    return wiener * np.exp(special.exp1(wiener * posterior) / 2)


def decibels(ratio):
    return 10 * np.log10(ratio)


def stepped_white_noise(stft):
    """Power of 6 s of noise and 6 s of it 10 dB louder, in units of the first part's."""
    noise = np.random.default_rng(0).standard_normal(12 * RATE).astype(np.float32)
    noise[6 * RATE :] *= np.sqrt(10)
    powers = power(stft.analyse(noise))[:, 5:-5]
    times = stft.times_seconds(len(powers))
    return powers / powers[(times > 1) & (times < 5)].mean(), times


@pytest.mark.parametrize("prior", [0.003, 0.1, 1, 10, 300])
@pytest.mark.parametrize("posterior", [0.01, 1, 2, 20, 200])
def test_gains_are_the_means_of_the_rice_posterior(prior, posterior):
    v = prior * posterior / (1 + prior)
    amplitude = stats.rice(np.sqrt(2 * v), scale=np.sqrt(prior / (2 * posterior * (1 + prior))))
    grid = np.linspace(1e-9, amplitude.ppf(1 - 1e-12), 200_001)
    mean, log_mean = (np.trapezoid(f * amplitude.pdf(grid), grid) for f in (grid, np.log(grid)))
    ours = [
        gains.estimator_gain(curve, np.float32(prior), np.float32(posterior))
        for curve in map(gains.curve_of, (False, True))
    ]
    np.testing.assert_allclose(ours, [mean, np.exp(log_mean)], rtol=3e-5)


def test_vectorisable_log_and_exp_match_numpy():
    wide, small = np.float32(np.logspace(-20, 20, 500)), np.float32(np.linspace(0, 50, 500))
    np.testing.assert_allclose(list(map(fast_math.log, wide)), np.log(wide), atol=1e-5)
    np.testing.assert_allclose(list(map(fast_math.decay, small)), np.exp(-small), rtol=1e-5)


def test_the_tracker_finds_white_noise_and_follows_a_step():
    stft = Stft(frame_samples=512, hop_samples=256)
    powers, times = stepped_white_noise(stft)
    level = decibels(track_noise(powers, stft.hop_seconds).mean(axis=1))
    assert np.abs(level[times < 5.9]).max() < 2
    assert abs(level[(times > 3) & (times < 5.9)].mean()) < 0.7
    assert np.abs(level[times > 7.5] - 10).max() < 3


def plain_logmmse(posteriors):
    previous = 1.0
    for posterior in posteriors:
        prior = np.maximum(0.98 * previous + 0.02 * np.maximum(posterior - 1, 0), 10**-2.5)
        yield (gain := lsa(prior, posterior))
        previous = gain**2 * posterior


@pytest.mark.parametrize("bidirectional", [False, True])
def test_logmmse_is_the_decision_directed_recursion(bidirectional):
    enhancer = LogMmse(bidirectional=bidirectional)
    powers = power(enhancer.stft.analyse(with_noise(sentence(0))))
    posteriors = np.minimum(powers / track_noise(powers, 0.01), 40).astype(float)
    ways = [list(plain_logmmse(posteriors)), list(plain_logmmse(posteriors[::-1]))[::-1]]
    expected = np.mean(ways[: 1 + bidirectional], axis=0)
    np.testing.assert_allclose(enhancer.gain(powers, NO_SEGMENT), expected, rtol=1e-3)


@pytest.mark.parametrize("enhancer", [LogMmse(), Mmse(smoothing=0.8, bidirectional=False)])
def test_the_recursions_give_the_same_bits_uncompiled(enhancer):
    noisy = with_noise(sentence(0))
    noisy[RATE:] *= 1_000  # which makes every bin seem to hold speech, until it is freed
    with compiling.uncompiled():
        plain = enhancer.enhance(Segment(noisy))
    np.testing.assert_array_equal(enhancer.enhance(Segment(noisy)), plain)


def test_imcra_finds_white_noise_and_follows_a_step():
    enhancer = OmLsa()
    powers, times = stepped_white_noise(enhancer.stft)
    level = decibels(enhancer.track(powers)[0].mean(axis=1))
    steady = (times > 3) & (times < 5.9)
    assert abs(level[steady].mean()) < 0.5
    assert np.abs(level[(times > 8.6) & (times < 11.9)] - 10).max() < 1.5
    kept = enhancer.gain(powers, NO_SEGMENT) ** 2 * powers
    assert -18.1 < decibels(kept[steady].mean()) < -15


class Minimum:
    def __init__(self, start):
        self.running, self.current, self.past, self.frames = start, start, [start] * 8, 0

    def update(self, value):
        self.running = result = np.minimum(self.running, value)
        self.current, self.frames = np.minimum(self.current, value), self.frames + 1
        if self.frames % 15 == 0:
            self.past = [*self.past[1:], self.current]
            self.running, self.current = np.min(self.past, axis=0), value
        return result


def plain_omlsa(powers, alpha):
    def hann(values, half):
        taps = 1 - np.cos(2 * np.pi * np.arange(1, 2 * half + 2) / (2 * half + 2))
        return np.convolve(np.pad(values, half, "edge"), taps / taps.sum(), "valid")

    def snrs(frame):
        posterior = frame / (1.47 * average)
        prior = alpha * previous + (1 - alpha) * np.maximum(posterior - 1, 0)
        return np.maximum(prior, 10**-1.8), posterior

    def presence(q, prior, posterior):
        v = np.minimum(posterior * prior / (1 + prior), 500)
        return (1 - q) / (1 - q + q * (1 + prior) * np.exp(-v))

    def ramp(u):
        return np.clip((decibels(u) + 10) / 5, 0, 1)

    rough = fine = start = starting_noise(powers, 0.008)
    rough_minimum, fine_minimum = Minimum(start), Minimum(start)
    average, previous, zeta, level, peak = start / 1.47, 1.0, 0.0, 0.0, 1.0
    for frame in powers:
        prior, posterior = snrs(frame)
        rough = 0.9 * rough + 0.1 * hann(frame, 1)
        floor = 1.66 * rough_minimum.update(rough)
        quiet = (frame < 4.6 * floor) * (rough < 1.67 * floor) * 1.0
        share = hann(quiet, 1)
        fine = 0.9 * fine + 0.1 * np.divide(
            hann(quiet * frame, 1), share, fine * 1, where=share > 0
        )
        floor = 1.66 * fine_minimum.update(fine)
        q = np.clip((3 - frame / floor) / 2, 0, 1) * (rough < 1.67 * floor)
        memory = 0.85 + 0.15 * presence(q, prior, posterior)
        average = memory * average + (1 - memory) * frame

        zeta = 0.7 * zeta + 0.3 * prior
        rose, level = zeta.mean() > level, zeta.mean()
        if level <= 0.1:
            whole = 0
        elif rose:
            whole, peak = 1, np.clip(level, 1, 10)
        else:
            whole = ramp(level / peak)
        q = np.minimum(1 - ramp(hann(zeta, 1)) * ramp(hann(zeta, 15)) * whole, 0.95)
        prior, posterior = snrs(frame)
        p, gain = presence(q, prior, posterior), lsa(prior, posterior)
        previous = gain**2 * posterior
        yield gain**p * (10**-0.9) ** (1 - p)


def test_omlsa_survives_a_leap_out_of_near_silence():
    leaping = np.float32(np.r_[np.full(3 * RATE, 1e-15), np.sin(0.3 * np.arange(3 * RATE))])
    output = OmLsa().enhance(Segment(leaping))
    assert np.all(np.abs(output) < 2)


def test_omlsa_is_its_equations_taken_frame_by_frame():
    enhancer = OmLsa(smoothing=0.92)
    powers = power(enhancer.stft.analyse(with_noise(sentence(0)).astype(float)))
    ours = enhancer.gain(powers, NO_SEGMENT)
    np.testing.assert_allclose(ours, list(plain_omlsa(powers, 0.92)), rtol=2e-3)
