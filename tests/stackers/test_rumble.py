"""The filter in front of the bundled fusions."""

import numpy as np
import pytest
from helpers import RATE, sentence, snr_db
from scipy import signal

from dsense.stackers.fusion.rumble import RUMBLE_HZ, without_rumble

ARRAYS = {RUMBLE_HZ: np.array(58.0)}


def tone(hz, n_samples):
    return np.sin(2 * np.pi * hz / RATE * np.arange(n_samples) + 1).astype(np.float32)


@pytest.mark.parametrize("hz", [0, 3, 20, 50])
@pytest.mark.parametrize("gain", [1e-12, 1, 1e6])
def test_an_offset_or_a_loud_low_tone_is_removed(hz, gain):
    clean = sentence(0).astype(np.float32)
    noisy = (clean + 3 * clean.std() * tone(hz, len(clean))) * np.float32(gain)
    assert snr_db(clean, without_rumble(noisy, RATE, ARRAYS) / gain) > 15


def test_a_bass_note_stays_while_the_rumble_under_it_goes():
    bass, middle = tone(75, 3 * RATE), slice(RATE // 2, -RATE // 2)
    output = without_rumble(bass + 5 * tone(45, len(bass)), RATE, ARRAYS)
    assert snr_db(bass[middle], output[middle]) > 40


def test_speech_with_a_pop_passes_exactly():
    clean = sentence(1).astype(np.float32)
    clean[RATE : RATE + 800] += 0.5 * tone(40, 800) * np.hanning(800)
    np.testing.assert_array_equal(without_rumble(clean, RATE, ARRAYS), clean)


def test_a_breathy_phrase_with_no_pause_in_it_is_not_taken_for_rumble():
    breath = np.random.default_rng(0).normal(size=4 * RATE)
    breath = signal.lfilter([0.1], [1, -0.9], breath)  # as strong at 30 Hz as at 200
    clean = np.pad(breath - breath.mean(), (0, RATE)).astype(np.float32)
    assert snr_db(clean, without_rumble(clean, RATE, ARRAYS)) > 60


def test_rumble_that_starts_and_stops_is_removed_up_to_its_ends():
    clean = np.concatenate([sentence(x) for x in range(8)])[: 12 * RATE].astype(np.float32)
    rumble = 3 * clean.std() * tone(30, 6 * RATE) * signal.windows.tukey(6 * RATE, 0.1)
    noisy = clean + np.pad(rumble, 3 * RATE).astype(np.float32)
    assert snr_db(clean, without_rumble(noisy, RATE, ARRAYS)) > 15


def test_a_model_without_the_filter_keeps_the_offset():
    assert without_rumble(np.ones(99, np.float32), RATE, {}).all()


@pytest.mark.parametrize("n_samples", [1, 2, 1_599, 1_601])
def test_any_length_will_do(n_samples):
    output = without_rumble(tone(30, n_samples), RATE, ARRAYS)
    assert output.shape == (n_samples,) and output.dtype == np.float32 and np.abs(output).max() < 1
