import itertools

import numpy as np
import pytest
import soxr
from helpers import RATE, sentence

import dsense
from dsense.dsp.utterances import SpeechLevels, _cheapest_cover, find_utterances

LOW_RATE = 2_000


def word(seconds, level_db=0, rate=LOW_RATE):
    time = np.arange(round(seconds * rate)) / rate
    return 0.1 * 10 ** (level_db / 20) * np.sin(2 * np.pi * 440 * time)


def pause(seconds, rate=LOW_RATE):
    return np.zeros(round(seconds * rate))


def phrase(n_words, level_db=0):
    return np.tile(np.r_[word(0.3, level_db), pause(0.05)], n_words)


def cut(enhanced, noisy, rate=LOW_RATE):
    """The utterances in seconds. Their lengths and order are checked here."""
    levels = (SpeechLevels.of([each.reshape(len(each), -1)], rate) for each in (enhanced, noisy))
    spans = np.array(find_utterances(*levels)).reshape(-1, 2)
    lengths = spans[:, 1] - spans[:, 0]
    assert np.all((lengths >= min(2 * rate, len(enhanced))) & (lengths <= 30 * rate))
    assert np.all(np.diff(np.r_[0, spans.ravel(), len(enhanced)]) >= 0)
    return spans / rate


def cut_in_noise(*parts, rate=LOW_RATE, left_db=-35):
    """Cut as if an enhancer had lowered some noise by `left_db`. No speech may be left out."""
    clean = np.concatenate(parts)
    noise = 0.002 * np.random.default_rng(0).standard_normal(len(clean))
    spans = cut(clean + noise * 10 ** (left_db / 20), clean + noise, rate)
    assert not clean[~kept(spans, len(clean), rate)].any()
    return spans


def kept(spans, n_samples, rate):
    return np.searchsorted(np.rint(spans.ravel() * rate), np.arange(n_samples), "right") % 2 == 1


@pytest.mark.parametrize("left_db", [-60, -35, -10])
def test_sentences_are_cut_apart_and_long_gaps_left_out(left_db):
    parts = pause(5), phrase(10), pause(1), phrase(20), pause(40), phrase(10), pause(3)
    spans = cut_in_noise(*parts, left_db=left_db)
    assert spans == pytest.approx(np.array([[5, 8.5], [9.5, 16.5], [56.5, 60]]), abs=0.4)


def test_a_lone_short_word_gets_two_seconds_around_it():
    [(start, stop)] = cut_in_noise(pause(10), word(0.08), pause(10))
    assert (start, stop) == pytest.approx((9.04, 11.04), abs=0.1)


@pytest.mark.parametrize("gap", [0.3, 5])
def test_a_quiet_talker_beside_a_loud_one_is_kept(gap):
    spans = cut_in_noise(phrase(10, 15), pause(gap), phrase(10, -25), pause(gap), phrase(10, 15))
    assert spans[:, 1].max() > 10


def test_a_long_run_is_cut_at_its_best_pause():
    [(_, stop), (start, _)] = cut_in_noise(phrase(50), pause(0.1), phrase(64))
    assert 17.45 < stop == start < 17.6


@pytest.mark.parametrize("seconds", [30.004, 31, 40, 95])
def test_a_sound_with_no_pause_is_cut_as_little_as_it_can_be(seconds):
    assert len(cut_in_noise(word(seconds))) == np.ceil(seconds / 30)


@pytest.mark.parametrize("seconds", [0.005, 0.5, 1.999, 2, 2.004, 2.03])
def test_a_short_recording_stays_whole(seconds):
    assert cut_in_noise(word(seconds)).tolist() == [[0, seconds]]


def test_a_recording_without_speech_has_no_utterance():
    assert not len(cut_in_noise(pause(40)))
    assert not len(cut(pause(40), pause(40)))
    assert find_utterances(SpeechLevels(RATE), SpeechLevels(RATE)) == []


def test_a_voice_on_any_channel_counts():
    left, right = np.r_[phrase(10), pause(9)], np.r_[pause(9), phrase(10)]
    stereo = np.c_[left, right - left]
    assert cut(stereo, stereo) == pytest.approx(np.array([[0, 3.5], [9, 12.5]]), abs=0.4)


@pytest.mark.parametrize("seed", range(12))
def test_any_recording_is_covered_within_the_limits(seed):
    rng, rate = np.random.default_rng(seed), [1_000, 1_225, 2_205][seed % 3]
    parts = [
        each
        for _ in range(rng.integers(1, 8))
        for each in (
            word(rng.choice([0.1, 1, 1.9, 14, 29.9]), rng.uniform(-20, 10), rate),
            pause(rng.choice([0, 0.1, 0.7, 4]) * rng.random(), rate),
        )
    ]
    assert len(cut_in_noise(*parts, rate=rate))


def test_the_blocks_sizes_and_the_inputs_rate_do_not_matter():
    samples = np.r_[phrase(10), pause(2), phrase(7), pause(1)][:, None]
    whole = SpeechLevels.of([samples], LOW_RATE)
    split = SpeechLevels.of(np.array_split(samples, 37), LOW_RATE)
    other = SpeechLevels.of([soxr.resample(samples, LOW_RATE, 11_025)[:-200]], 11_025)
    expected = np.array(find_utterances(whole, whole))
    assert np.array(find_utterances(split, other)) == pytest.approx(expected, abs=LOW_RATE / 50)


@pytest.mark.parametrize("seed", range(10))
def test_the_cover_is_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    keeping, cutting, needed = rng.random(9), rng.random(10), rng.random(9) < 0.6

    def covers(first):
        yield []
        for start, length in itertools.product(range(first, 9), (2, 3, 4)):
            if start + length <= 9:
                yield from ([(start, start + length), *rest] for rest in covers(start + length))

    def cost(spans):
        inside = kept(np.array(spans), 9, 1)
        total = keeping[inside].sum() + cutting[np.array(spans, int)].sum()
        return total if inside[needed].all() else np.inf

    assert _cheapest_cover(needed, keeping, cutting, 2, 4) == min(covers(0), key=cost)


@pytest.mark.slow
def test_enhanced_speech_is_cut_between_its_sentences():
    sentences = [sentence(n) * gain for n, gain in enumerate([1, 0.1, 1])]
    clean = np.concatenate([np.r_[each, pause(4, RATE)] for each in sentences])
    noisy = clean + 0.03 * sentences[0].std() * np.random.default_rng(0).standard_normal(len(clean))
    spans = cut(dsense.load("fast").enhance(noisy, RATE), noisy, RATE)
    inside = kept(spans, len(clean), RATE)
    assert len(spans) >= 3 and np.sum(~inside) > 8 * RATE
    assert np.sum(clean[~inside] ** 2) < 1e-4 * np.sum(sentences[1] ** 2)
