"""How much of the input `enhance --for asr` keeps."""

import numpy as np
import pytest
import soxr
from helpers import RATE, read, sentence, with_noise, write

import dsense
from dsense.inference.add_back import AddBack


@pytest.fixture(scope="module")
def fast():
    return dsense.load("fast")


def share_of(model, noisy, rate=RATE, **options):
    """By least squares, for each channel: the weight of what the default output lacks."""
    usual = model.enhance(noisy, rate)
    added = model.enhance(noisy, rate, purpose="asr", **options) - usual
    return (added * (noisy - usual)).sum(axis=0) / np.square(noisy - usual).sum(axis=0)


@pytest.mark.parametrize("rate", [8_000, 44_100])
def test_the_share_rises_with_the_snr_until_the_input_is_left_as_it_is(fast, rate):
    speech = soxr.resample(sentence(2)[: 2 * RATE], RATE, rate) / 4
    low, middle = (share_of(fast, with_noise(speech, snr), rate) for snr in (-6, 6))
    assert 0.1 < low < 0.25 < middle < 0.8
    for clean in with_noise(speech, 30), speech + 0.05, np.zeros(rate), np.zeros(1):
        np.testing.assert_array_equal(fast.enhance(clean, rate, purpose="asr"), clean)


def test_the_level_does_not_matter_and_the_limit_on_attenuation_is_a_floor(fast):
    noisy = with_noise(sentence(2)[: 2 * RATE] / 4, 0)
    usual = share_of(fast, noisy)
    assert share_of(fast, noisy * 1e-6) == pytest.approx(usual, abs=0.01)
    assert share_of(fast, noisy, max_attenuation_db=40) == usual
    assert share_of(fast, noisy, max_attenuation_db=6) == pytest.approx(0.501, abs=0.001)


def test_each_side_of_a_call_has_its_own_share_and_a_stereo_pair_has_one(fast):
    one, other = (sentence(number)[: 2 * RATE] / 4 for number in (2, 3))
    call = share_of(fast, np.stack([with_noise(one, 30), with_noise(other, 0, 1) / 10], axis=1))
    assert call[0] == pytest.approx(1) and call[1] < 0.3
    pair = share_of(fast, np.stack([with_noise(one, 12), with_noise(one, 0, 1)], axis=1))
    assert pair[0] == pytest.approx(pair[1], abs=1e-4)


def test_another_purpose_makes_the_files_again(tmp_path, fast, on):
    given = write(tmp_path / "in/a.wav", with_noise(sentence(2)[:RATE] / 4, 0), RATE, "FLOAT")
    for purpose, done in ("listening", 1), ("asr", 1), ("ASR", 0):
        assert dsense.enhance(given.parent, tmp_path / "out", purpose=purpose, **on).done == done
    expected = fast.enhance(read(given), RATE, purpose="asr")
    np.testing.assert_allclose(read(tmp_path / "out/a.wav"), expected, atol=1e-6)
    assert [AddBack.of(x).key for x in (None, 20)] == [0.0, 0.1]  # as in existing output folders


def test_an_unknown_purpose_is_refused(fast):
    with pytest.raises(dsense.DsenseError, match="Choose from: listening, asr"):
        fast.enhance(np.zeros(100), RATE, purpose="whisper")
