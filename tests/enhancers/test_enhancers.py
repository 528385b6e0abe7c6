"""What every classical enhancer must do."""

import numpy as np
import pytest
from helpers import CLASSICAL, RATE, sentence, snr_db, with_noise

from dsense.enhancers import ENHANCERS, Segment

pytestmark = pytest.mark.parametrize("name", CLASSICAL)


def enhance(name, samples):
    return ENHANCERS[name]().enhance(Segment(samples))


def test_removes_noise_with_no_leading_silence(name):
    speech = sentence(1)
    speech = speech[np.argmax(np.abs(speech) > 0.2) :]
    noisy = with_noise(speech, 0)
    output = enhance(name, noisy)
    assert snr_db(speech, output) > 5
    opening = slice(RATE // 2)
    assert snr_db(speech[opening], output[opening]) > snr_db(speech[opening], noisy[opening]) + 2


@pytest.mark.parametrize("gain", [1e-6, 0.03, 30_000])
def test_level_does_not_matter(name, gain):
    noisy = with_noise(sentence(2))
    assert snr_db(enhance(name, noisy), enhance(name, noisy * gain) / gain) > 60


def test_digital_silence_stays_silent_and_does_not_upset_what_follows(name):
    speech, gap = sentence(3), np.zeros(2 * RATE, np.float32)
    noisy = with_noise(speech)
    output = enhance(name, np.concatenate([gap, noisy, gap]))
    assert not output[:RATE].any() and not output[-RATE:].any()
    assert snr_db(speech, output[len(gap) : -len(gap)]) > snr_db(speech, enhance(name, noisy)) - 0.5


@pytest.mark.parametrize(
    "samples",
    [
        *(np.random.default_rng(0).standard_normal(n) for n in (0, 1, 100, 800)),
        np.zeros(RATE),
        np.ones(RATE),
        np.eye(1, RATE, 5_000)[0],
        np.sin(np.arange(RATE) * np.pi / 8),
        np.concatenate([np.full(RATE, 1e-30), np.ones(100)]),
    ],
    ids=["0", "1", "100", "800", "zeros", "constant", "click", "tone", "leap"],
)
def test_odd_input_gives_bounded_output_of_the_same_length(name, samples):
    output = enhance(name, samples.astype(np.float32))
    assert output.shape == samples.shape
    assert np.all(np.abs(output) <= 3 * np.abs(samples).max(initial=0))


def test_sharing_a_segment_with_the_others_changes_nothing(name):
    noisy = with_noise(sentence(4))
    segment = Segment(noisy)
    together = {other: ENHANCERS[other]().enhance(segment) for other in CLASSICAL}
    np.testing.assert_array_equal(together[name], enhance(name, noisy))
