import numpy as np
import pytest
from helpers import RATE, sentence, with_noise
from scipy import signal

from dsense.dsp.clipping import count_clipped
from dsense.dsp.levels import quantise


def clipped(share, number=0):
    """The samples at full scale, and how many of them were clipped."""
    speech = with_noise(sentence(number), 30)
    speech /= np.quantile(abs(speech), 1 - share)
    return speech.clip(-1, 1), np.count_nonzero(abs(speech) >= 1)


@pytest.mark.parametrize("gain", [1, 0.7, -0.03])
@pytest.mark.parametrize("share", [0.003, 0.03, 0.3])
def test_clipping_is_counted_after_a_gain_and_dither(share, gain):
    samples, count = clipped(share)
    dither = np.random.default_rng(0).triangular(-1, 0, 1, len(samples)) / 2**15
    assert count_clipped(quantise(gain * samples + dither, 16)) == pytest.approx(count, rel=0.05)


def test_one_polarity_may_clip_alone():
    limit = np.quantile(speech := sentence(1), 0.01)
    count = np.count_nonzero(speech <= limit)
    assert count_clipped(np.maximum(speech, limit)) == pytest.approx(count, rel=0.05)


def test_heavy_clipping_is_found_after_resampling():
    samples, count = clipped(0.1)
    assert count_clipped(signal.resample_poly(samples, 3, 1)) == pytest.approx(3 * count, rel=0.3)


def test_unclipped_speech_has_none_even_at_full_scale():
    for speech in map(sentence, range(6)):
        assert count_clipped(quantise(speech / abs(speech).max(), 16)) == 0


@pytest.mark.parametrize("hiss", [0, 0.03])
@pytest.mark.parametrize("hz", [0, 50, 440, 1_000, 4_000])
def test_a_tone_an_offset_and_silence_have_none(hz, hiss):
    tone = np.cos(2 * np.pi * hz * np.arange(RATE) / RATE) / 2
    noise = np.random.default_rng(0).normal(0, hiss, RATE)
    assert count_clipped(quantise(tone + noise, 16)) == count_clipped(0 * tone) == 0
