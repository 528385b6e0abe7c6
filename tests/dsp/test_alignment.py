import numpy as np
import pytest
from helpers import RATE, sentence, snr_db, with_noise
from members import hiss, scaled, wiener

from dsense.dsp.alignment import Correction, align, calibrate
from dsense.errors import MemberError

NOISY = with_noise(sentence(7), 0)
HONEST = wiener(NOISY, RATE)
NO_HABIT = Correction()


@pytest.mark.parametrize("delay", [0, 1, 384, 7_000])
@pytest.mark.parametrize("gain", [1, -1, 10_000, -0.01])
def test_delay_polarity_and_scale_are_found_and_undone(delay, gain):
    speech = with_noise(sentence(8), 30)
    calibration = calibrate(speech, scaled(wiener(speech, RATE), RATE, gain, delay, delay), RATE)
    output, undone = align(NOISY, scaled(HONEST, RATE, gain, delay, delay), RATE, calibration)
    assert undone.delay_seconds == delay / RATE
    assert undone.gain == pytest.approx(gain, rel=0.02)
    assert snr_db(HONEST, output) > 33


def test_an_early_output_is_put_back():
    output, undone = align(NOISY, HONEST[160:], RATE, NO_HABIT)
    assert undone == Correction(-0.01, 1)
    np.testing.assert_allclose(output[160:], HONEST[160:], atol=1e-6)


def test_one_file_that_is_far_too_loud_is_brought_down():
    output, _ = align(NOISY, 300 * HONEST, RATE, NO_HABIT)
    assert 0.8 < output.std() / HONEST.std() < 1.4


def test_suppression_is_left_alone():
    noise = hiss(NOISY, RATE)
    for output in (0.01 * noise, wiener(noise, RATE), 0 * noise):
        assert align(noise, output, RATE, NO_HABIT)[1] == NO_HABIT


@pytest.mark.parametrize("pitch_hz", [100, 220])
def test_a_steady_pitch_is_not_taken_for_a_delay(pitch_hz):
    time = np.arange(2 * RATE) / RATE
    voice = sum(np.sin(2 * np.pi * pitch_hz * k * time) / k for k in range(1, 9))
    assert align(with_noise(voice, 10), voice, RATE, NO_HABIT)[1] == NO_HABIT


def test_unrelated_output_gets_no_delay_and_no_more_than_the_inputs_level():
    output, undone = align(NOISY, 50 * hiss(NOISY[1:], RATE), RATE, NO_HABIT)
    assert undone.delay_seconds == 0 and output.std() < 2 * NOISY.std()


def test_a_dropped_ending_is_refused_but_a_gated_pause_is_not():
    noisy = with_noise(np.pad(sentence(7), (0, RATE)), 20)
    gated = np.where(np.arange(len(noisy)) < len(sentence(7)), noisy, 0)
    assert align(noisy, gated, RATE, NO_HABIT)[1] == NO_HABIT
    loudest = int(np.abs(noisy).argmax())
    for dropped in (noisy[: -RATE // 2], np.where(np.arange(len(noisy)) < loudest, noisy, 0)):
        with pytest.raises(MemberError, match="dropped"):
            align(noisy, dropped, RATE, NO_HABIT)


@pytest.mark.parametrize("hertz", [440, 1_000])
def test_a_tone_that_comes_back_unchanged_is_not_shifted(hertz):
    tone = np.sin(2 * np.pi * hertz * np.arange(2 * RATE) / RATE).astype(np.float32)
    assert align(tone, np.pad(tone, (0, 1_600), "reflect"), RATE, NO_HABIT)[1] == NO_HABIT


@pytest.mark.parametrize("delay", [8_800, RATE])
def test_a_delay_past_the_limit_is_refused(delay):
    with pytest.raises(MemberError, match="out of step"):
        align(NOISY, scaled(HONEST, RATE, delay=delay), RATE, NO_HABIT)
