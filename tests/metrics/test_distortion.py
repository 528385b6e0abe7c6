import numpy as np
import pytest
import soxr
from helpers import sentence, with_noise
from mir_eval.separation import bss_eval_sources
from scipy import signal

from dsense.metrics.base import UndefinedError
from dsense.metrics.distortion import BOUND_DB, Distortion, sdr

SPEECH = sentence(0).astype(float)
ESTIMATES = np.array(
    [
        with_noise(SPEECH, -10),
        with_noise(SPEECH, 45),
        with_noise(np.roll(SPEECH, 40), 20),
        np.roll(SPEECH, -40),
        signal.lfilter([1, -0.5], [1, 0.3], with_noise(SPEECH, 10)) + 0.01,
    ]
)


def peer_sdr(reference, estimate):
    return bss_eval_sources(reference[None], estimate[None])[0][0]


def test_sdr_matches_mir_eval():
    expected = [peer_sdr(SPEECH, estimate) for estimate in ESTIMATES]
    np.testing.assert_allclose(sdr(SPEECH, ESTIMATES), expected, atol=1e-3)


def test_a_band_limited_reference_can_be_scored():
    reference = soxr.resample(SPEECH[:16_000], 16_000, 48_000, "VHQ")
    assert sdr(reference, with_noise(reference, 10)[None])[0] == pytest.approx(10, abs=0.1)


def test_a_tone_can_be_scored_though_its_equations_are_all_but_singular():
    tone = np.sin(0.1 * np.arange(48_000)) * np.hanning(48_000)
    estimates = np.array([with_noise(tone, snr_db) for snr_db in (10, 40, 70)])
    np.testing.assert_allclose(sdr(tone, estimates), [10, 40, 70], atol=0.05)


def test_si_sdr_is_the_projection_on_the_reference():
    sums = Distortion(len(ESTIMATES))
    sums.add(SPEECH, ESTIMATES)
    correlations = np.corrcoef(SPEECH, ESTIMATES)[0, 1:]
    expected = 10 * np.log10(correlations**2 / (1 - correlations**2))
    np.testing.assert_allclose(sums.si_sdr(), expected, atol=1e-6)


def test_pieces_of_any_size_score_as_the_whole():
    sums = Distortion(len(ESTIMATES))
    for piece in np.split(np.arange(len(SPEECH)), [5_000, 5_001, 5_200, 20_000]):
        sums.add(SPEECH[piece], ESTIMATES[:, piece])
    np.testing.assert_allclose(sums.sdr(), sdr(SPEECH, ESTIMATES), atol=1e-6)


def test_scores_are_bounded_and_muting_is_worst():
    muted, perfect = sdr(SPEECH, np.array([0 * SPEECH, SPEECH]))
    assert muted == -BOUND_DB
    assert 90 < perfect <= BOUND_DB
    with pytest.raises(UndefinedError, match="silent"):
        sdr(0 * SPEECH, ESTIMATES)


@pytest.mark.parametrize("padding", [0, 16_000])
@pytest.mark.parametrize("length", [1, 100, 513, 2_000])
def test_a_reference_so_short_that_the_filter_explains_noise_is_not_scored(length, padding):
    rng = np.random.default_rng(length)
    reference, unrelated = np.pad(rng.normal(size=(2, length)), ((0, 0), (padding, padding + 1)))
    reference += rng.normal(0, 1e-6, len(reference))
    with pytest.raises(UndefinedError, match="too short"):
        sdr(reference, unrelated[None])


def test_unrelated_noise_scores_below_zero_at_the_shortest_length_that_is_scored():
    reference, *unrelated = np.random.default_rng(0).normal(size=(21, 2_100))
    assert sdr(reference, np.array(unrelated)).max() < -3
