import numpy as np
import pytest
import soxr
from helpers import RATE, sentence, snr_db, with_noise
from members import hiss, scaled, wiener
from scipy import signal

from dsense.dsp.alignment import Correction, align, calibrate, matched_pair
from dsense.errors import AudioError, MemberError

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


def without_phase(samples):
    """As a vocoder would make it: the same short spectra, with another phase."""
    transform = signal.ShortTimeFFT(signal.windows.hann(512, sym=False), 128, RATE)
    magnitudes, samples = np.abs(transform.stft(samples)), hiss(samples, RATE)
    for _ in range(5):
        phases = np.exp(1j * np.angle(transform.stft(samples)))
        samples = transform.istft(magnitudes * phases, k1=len(samples))
    return samples


@pytest.mark.parametrize("snr", [-6, 10, 40])
@pytest.mark.parametrize("seconds", [0.5, 1, 9])
@pytest.mark.parametrize("style", [np.copy, without_phase])
def test_other_words_in_an_output_are_refused(snr, seconds, style):
    noisy = with_noise(sentence(7), snr)
    output = style(wiener(noisy, RATE))
    align(noisy, output, RATE, NO_HABIT)
    stretch = slice(0 if seconds == 9 else RATE, round((1 + seconds) * RATE))
    output[stretch] = np.resize(sentence(9)[RATE // 2 :], len(output[stretch]))
    with pytest.raises(MemberError, match="the input cannot explain"):
        align(noisy, output, RATE, NO_HABIT)


def test_a_filter_that_turns_the_phase_invents_nothing():
    telephone = signal.butter(6, [300, 3_400], "bandpass", fs=RATE, output="sos")
    output, _ = align(NOISY, signal.sosfilt(telephone, HONEST), RATE, NO_HABIT)
    assert output.std() > HONEST.std() / 3


def pairs_with(change):
    return [
        (with_noise(change(sentence(x)), snr), sentence(x)) for x, snr in enumerate([-6, 0, 30])
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: 0.6 * x,
        lambda x: signal.lfilter(np.r_[1, 0.05 * np.random.default_rng(0).normal(size=999)], 1, x),
    ],
    ids=["plain", "quieter", "room"],
)
def test_a_true_pair_does_not_change(change):
    for noisy, clean in pairs_with(change):
        matched, correction = matched_pair(noisy, clean, RATE)
        assert correction == NO_HABIT and matched.tobytes() == clean.tobytes()


@pytest.mark.parametrize("thirds", [0, 1, 3, -6, 22, 210])
@pytest.mark.parametrize("gain", [1, -1, 0.25, 30])
def test_a_pair_is_aligned_and_matched_in_level(thirds, gain):
    def change(x):
        return gain * soxr.resample(np.roll(soxr.resample(x, 1, 3), thirds), 3, 1)

    # At -6 dB, a third of a sample cannot be told from chance in one sentence.
    for noisy, clean in pairs_with(change)[thirds == 1 :]:
        matched, correction = matched_pair(noisy, clean, RATE)
        assert correction.delay_seconds * RATE == pytest.approx(thirds / 3, abs=0.15)
        assert snr_db(change(clean), matched) > 25


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda x: np.roll(x, 384), "24.00 ms late"),
        (lambda x: np.roll(x, -9_000), "562.50 ms early"),
        (lambda x: np.resize(sentence(9), len(x)), "not in the noisy side"),
    ],
)
def test_a_pair_is_the_same_speech_at_about_the_same_time(change, fault):
    for noisy, clean in pairs_with(change):
        with pytest.raises(AudioError, match=fault):
            matched_pair(noisy, clean, RATE)
