"""The survey's measures of arrays. The demo's voices are in none of the fitted data."""

import numpy as np
import pyloudnorm
import pytest
from helpers import RATE, sentence, with_noise
from scipy import signal

import dsense
from dsense.audio.arrays import AudioArray
from dsense.audio.blocks import blocks_of
from dsense.corpus.conditions import Condition
from dsense.evaluation import triage
from dsense.evaluation.survey import Measures, Totals, block_totals
from dsense.simulate.labelled import c50_db
from dsense.simulate.noise import FAMILIES

FAST = dsense.load("fast")


def measured(samples, rate_hz=RATE):
    totals = (block_totals(each, FAST.model) for each in blocks_of(AudioArray(samples, rate_hz)))
    return sum(totals, Totals()).measures(rate_hz)


@pytest.mark.parametrize("snr_db", [-5, 5, 15, 25])
def test_the_snr_and_the_quality_after_cleaning(snr_db):
    clean = sentence(snr_db + 5)
    found, output = measured(noisy := with_noise(clean, snr_db)), FAST.enhance(noisy, RATE)
    target = clean * (clean @ output) / (clean @ clean)
    assert found.snr_db == pytest.approx(snr_db, abs=1.5)
    si_sdr_db = 20 * np.log10(target.std() / (output - target).std())
    assert found.expected_si_sdr_db == pytest.approx(si_sdr_db, abs=3)


def test_noise_above_the_models_band_counts():
    noisy = with_noise(signal.resample_poly(sentence(3), 3, 1), 10)
    assert measured(noisy, 48_000).snr_db == pytest.approx(10, abs=1.5)


def test_level_and_offset_change_only_the_loudness():
    noisy = with_noise(sentence(4), 10)
    loud, quiet, faint = measured(noisy), measured(noisy / 10 + 0.2), measured(noisy * 1e-25)
    assert loud.loudness_lufs == pytest.approx(
        pyloudnorm.Meter(RATE).integrated_loudness(noisy), abs=0.2
    )
    assert quiet.loudness_lufs == pytest.approx(loud.loudness_lufs - 20, abs=0.5)
    for other in quiet, faint:
        assert [*other._replace(loudness_lufs=0)] == pytest.approx(
            [*loud._replace(loudness_lufs=0)], abs=0.2
        )


@pytest.mark.parametrize("family", ["steady", "machine", "impacts", "music"])
def test_noise_alone_has_no_speech_and_no_room(family):
    found = measured(FAMILIES[family](np.random.default_rng(0), 4 * RATE, RATE))
    assert found.speech_share < 0.05
    assert (found.snr_db, found.c50_db) == (-20, None)


def test_c50_follows_the_room():
    rng, found = np.random.default_rng(0), []
    speech = np.concatenate([sentence(5), sentence(6)])
    for rt60_seconds in 0.3, 0.7, 2:
        response = rng.standard_normal(2 * RATE) * 1e-3 ** (
            np.arange(2 * RATE) / RATE / rt60_seconds
        )
        response[0] = 4.5
        closed_form = 10 * np.log10(1e6 ** (0.05 / rt60_seconds) - 1)
        assert c50_db(response, RATE) == pytest.approx(closed_form, abs=1)
        found.append(measured(with_noise(signal.fftconvolve(speech, response), 25)).c50_db)
        assert found[-1] == pytest.approx(closed_form, abs=5)
    assert measured(speech).c50_db > found[0] > found[1] > found[2]


def test_channels_that_take_turns_add_their_speech():
    speech = sentence(7)
    call = np.zeros((2 * len(speech), 3), np.float32)
    call[: len(speech), 0] = call[len(speech) :, 1] = speech
    call[:, :2] = with_noise(call[:, :2], 15)
    both, one = measured(call), measured(call[:, 0])
    assert both.speech_share == pytest.approx(2 * one.speech_share, abs=0.05)
    assert one.speech_share == pytest.approx(measured(speech).speech_share / 2, abs=0.05)
    assert both.snr_db == pytest.approx(15, abs=1.5)


@pytest.mark.parametrize("rate_hz", [1_000, 1_013, 16_000, 44_100])
@pytest.mark.parametrize("n_samples", [1, 2, 100, 3_000])
def test_any_length_at_any_rate(n_samples, rate_hz):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        found = measured(np.random.default_rng(0).normal(0, 0.1, (n_samples, 2)), rate_hz)
    assert found.seconds == pytest.approx(n_samples / rate_hz, abs=0.001)
    assert found.speech_share < 0.05
    assert np.isfinite([each for each in found if each is not None]).all()


def test_the_suggested_condition_keeps_what_it_says():
    rng, surveyed = np.random.default_rng(0), {"empty": Measures(0)}
    for number in range(200):
        values = [(1, 9), (5, 35), (0, 0.05, 0.8), (6_500, 8_000, 3_400), (0, 0.001, 0.1), (-23,)]
        surveyed[str(number)] = Measures(*map(rng.choice, [*values, (3, 10, 25), (2, 10, 20)]))
    census = census_of(surveyed)
    kept, groups = census.suggestion(), census.conditions()
    condition = Condition.parse(kept.rule)
    meeting = [
        x
        for x in surveyed.values()
        if condition.holds(dict(zip(x._fields, map(str, x), strict=True)))
    ]
    assert len(condition.columns) == 5
    assert kept[2:] == (len(meeting), sum(each.seconds for each in meeting))
    assert kept.n_files == groups[-2].n_files + groups[-1].n_files
    for parts in groups, *census.histograms().values():
        assert triage.Subset().plus(parts)[2:] == (201, sum(x.seconds for x in surveyed.values()))


def census_of(surveyed):
    census = triage.Census()
    for id, measures in surveyed.items():
        census.add(id, measures)
    return census


def test_telephone_calls_are_not_dropped_for_their_band():
    call = Measures(60, 15, 0.5, 3_400, 0, -23, 25, 20)
    assert census_of({"a": call, "b": call}).suggestion().n_files == 2


def test_the_examples_of_a_large_corpus_are_still_its_quantiles():
    snrs_db = np.linspace(0, 20, 9_000)
    census = census_of({str(x): Measures(1, x, 0.5, 8_000, 0, -23, 25, 20) for x in snrs_db})
    found = [each.measures.snr_db for each in census.examples(3).values()]
    assert found == pytest.approx([10, 5, 15], abs=0.1)
